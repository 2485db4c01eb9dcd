// Sleeps between two attempts at an allocation, until an event that may change the result.
#pragma once

#include <chrono>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpualloc/core/gpu_selection.hpp"
#include "gpualloc/core/ledger.hpp"
#include "gpualloc/os/process_source.hpp"
#include "gpualloc/os/wake_socket.hpp"

namespace gpualloc::alloc {

/// The events to wait for. Kept small, because thousands of waiters may each hold one.
struct WakeConditions {
    std::vector<ProcessId> processes;          ///< wake when one exits
    std::optional<ProcessId> blocking_waiter;  ///< nullopt for a front waiter
    int queue_position = 0;                    ///< 0 if the request is not queued
    bool needs_polling = false;                ///< a GPU may become available without any event
    std::string status_line;                   ///< to show on the terminal; empty for none
};

/// Returns the conditions for the rejected request of `process`, whether or not it is queued.
WakeConditions make_wake_conditions(const Ledger& ledger, ProcessId process, const RuntimeState& runtime);

class AllocationWaiter {
public:
    using Clock = std::chrono::steady_clock;

    AllocationWaiter(const os::ProcessSource& processes, Clock::time_point deadline)
        : processes_(&processes), deadline_(deadline) {}
    /// Erases the status line.
    ~AllocationWaiter();
    AllocationWaiter(const AllocationWaiter&) = delete;
    AllocationWaiter& operator=(const AllocationWaiter&) = delete;

    [[nodiscard]] const std::string& get_wake_address() const { return socket_.get_address(); }
    /// Returns when the next attempt is due, or at the deadline.
    void wait_for_change(const WakeConditions& conditions);

private:
    std::chrono::milliseconds get_next_poll_interval(const WakeConditions& conditions);
    void show_status_line(const std::string& line);

    const os::ProcessSource* processes_;
    Clock::time_point deadline_;
    os::WakeSocket socket_;
    std::set<ProcessId> known_dead_;  ///< a dead holder that cannot be reaped must not cause a busy loop
    std::chrono::milliseconds backoff_{25};
    bool is_line_visible_ = false;
};

}  // namespace gpualloc::alloc
