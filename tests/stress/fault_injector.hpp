// Injects faults at random times: it kills and stops calls, supervisors and holders, and fills the state file
// systems.
#pragma once

#include <chrono>
#include <map>

#include "invariant_checker.hpp"
#include "process_status.hpp"
#include "random_generator.hpp"

namespace stress {

using Clock = std::chrono::steady_clock;

class FaultInjector {
public:
    FaultInjector(RandomGenerator rng, InvariantChecker& checker, Counters& counters)
        : rng_(rng), checker_(&checker), counters_(&counters) {}

    /// May schedule faults in response to `event`. Their delays are milliseconds, too short for event.pid to
    /// be reused.
    void schedule_faults(const Event& event);

    /// Injects the faults whose time has come. Returns the time until the next one.
    Clock::duration inject_pending_faults();

    /// Cancels the scheduled faults, continues the stopped processes and frees the disk space.
    void clear_faults();

private:
    enum class FaultType { kill_process, stop_process, signal_child, continue_process, fill_disk, free_disk };
    struct Fault {
        FaultType type;
        int target;  ///< a PID, or for a disk fault the index of a state directory
    };

    void schedule_fault(FaultType type, int target, int max_delay_us);
    void inject_fault(Fault fault);
    void kill_process(pid_t pid);
    void stop_process(pid_t pid);
    void count_signal(const std::string& signal_name, pid_t pid, const ProcessStatus& status);

    RandomGenerator rng_;
    InvariantChecker* checker_;
    Counters* counters_;
    std::set<pid_t> supervisor_pids_;  ///< as reported by commands
    std::multimap<Clock::time_point, Fault> scheduled_faults_;
};

}  // namespace stress
