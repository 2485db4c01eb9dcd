// Checks gpualloc's guarantees against the workers' events and against the ledger's documented records.
#pragma once

#include <map>
#include <set>
#include <stdexcept>
#include <string>

#include "event.hpp"

namespace stress {

/// The message begins with a category: "double allocation", "leak", "corrupt ledger", "invalid output",
/// "unexpected failure" or "timeout".
struct Violation : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// The statistics of a run, by the label under which they are printed.
using Counters = std::map<std::string, long>;

/// Tracks the grants of one round. It assumes that no PID is reused within a round.
class InvariantChecker {
public:
    explicit InvariantChecker(Counters& counters) : counters_(&counters) {}

    /// Throws Violation if `event` contradicts a guarantee.
    void handle_event(const Event& event);

    /// Removes `pid` from the holders, and also its command if it is a proxy. Call it before sending SIGKILL.
    void mark_killed(pid_t pid);

    /// Permits the call `pid` to end with SIGKILL, as a proxy does when its command or supervisor is killed.
    void permit_killed_status(pid_t pid) { pids_with_killed_descendant_.insert(pid); }

    [[nodiscard]] bool is_proxy(pid_t pid) const { return grant_ids_by_proxy_.contains(pid); }

    /// Returns the supervisors of the idle workers. They run until those workers are killed.
    [[nodiscard]] std::set<pid_t> get_idle_supervisor_pids() const;

    [[nodiscard]] GpuMask get_held_gpus() const;

    /// Returns the idle workers that have not been killed.
    [[nodiscard]] const std::set<pid_t>& get_idle_pids() const { return idle_pids_; }

private:
    struct LiveGrant {
        Grant grant;
        std::map<pid_t, HolderType> holders;  ///< never empty

        [[nodiscard]] std::string format_holder_pid() const { return std::to_string(holders.begin()->first); }
    };

    void add_holder(const Event& event);
    void remove_holder(std::uint64_t grant_id, pid_t pid);
    [[nodiscard]] bool is_holder_killed(std::uint64_t grant_id, pid_t pid, HolderType type) const;

    /// Returns the nearest live ancestor of `grant` that holds GPU `gpu_index`, or null if there is none.
    [[nodiscard]] const LiveGrant* find_enclosing_grant(const Grant& grant, int gpu_index) const;

    /// Checks that the shares of GPU `gpu_index` fit in their enclosing grant or, without one, in the GPU.
    void check_gpu_capacity(int gpu_index) const;

    /// Checks that a call either succeeded or failed for a reason that the workload or a fault explains.
    void check_exit_status(const Event& event);

    Counters* counters_;
    std::map<std::uint64_t, LiveGrant> live_grants_;  ///< by Grant::id
    std::set<std::uint64_t> counted_grant_ids_;
    std::map<pid_t, std::uint64_t> grant_ids_by_proxy_;
    std::set<std::uint64_t> grant_ids_with_killed_proxy_;
    std::set<pid_t> killed_pids_;
    std::set<pid_t> pids_with_killed_descendant_;
    std::set<pid_t> idle_pids_;
};

/// Returns the GPUs of the ALLOC record. Throws Violation if the ledger is truncated or inconsistent.
GpuMask check_ledger(const std::string& text);

}  // namespace stress
