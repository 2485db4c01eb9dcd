// The probability, the timing and the effect of each injected fault.
#include "fault_injector.hpp"

#include <fcntl.h>

#include <csignal>
#include <utility>

namespace stress {
namespace {

constexpr std::array filler_paths{"/run/gpualloc/filler", "/var/lib/gpualloc/filler"};

/// Only a supervisor is a gpualloc process whose parent is one too. An orphaned supervisor is not recognised.
bool is_supervisor_with_proxy(const ProcessStatus& status) {
    return status.is_gpualloc && read_process_status(status.parent_pid).is_gpualloc;
}

/// Appends to `path` until its file system is full.
void fill_file_system(const char* path) {
    static const std::array<char, 1 << 16> zeros{};
    const int fd = ::open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    while (::write(fd, zeros.data(), zeros.size()) > 0) continue;
    ::close(fd);
}

}  // namespace

void FaultInjector::schedule_fault(FaultType type, int target, int max_delay_us) {
    const std::chrono::microseconds delay(rng_.draw_between(0, max_delay_us));
    scheduled_faults_.insert({Clock::now() + delay, {type, target}});
}

void FaultInjector::schedule_faults(const Event& event) {
    if (event.type != Event::call_started && event.type != Event::granted) return;
    // The duration of a call depends on the machine's load, so the maximum delay varies from 1 to 16 ms.
    const int max_delay_us = 1000 << rng_.draw_between(0, 4);
    if (rng_.draw_one_in(15)) schedule_fault(FaultType::kill_process, event.pid, max_delay_us);
    if (rng_.draw_one_in(15)) schedule_fault(FaultType::stop_process, event.pid, max_delay_us);
    if (event.type == Event::call_started && event.grant.id != 0 && rng_.draw_one_in(8))
        schedule_fault(FaultType::signal_child, event.pid, max_delay_us);
    const pid_t supervisor_pid = event.grant.supervisor_pid;
    supervisor_pids_.insert(supervisor_pid);
    if (supervisor_pid != 0 && supervisor_pid != ::getpid() && rng_.draw_one_in(8)) {
        schedule_fault(rng_.draw_one_in(2) ? FaultType::kill_process : FaultType::stop_process,
                       supervisor_pid, max_delay_us);
    }
    if (rng_.draw_one_in(250))
        schedule_fault(FaultType::fill_disk, rng_.draw_one_in(4) ? 1 : 0, max_delay_us);
}

void FaultInjector::count_signal(const std::string& signal_name, pid_t pid, const ProcessStatus& status) {
    ++(*counters_)[signal_name];
    if (checker_->is_proxy(pid)) {
        ++(*counters_)[signal_name + " to a proxy"];
    } else if (supervisor_pids_.contains(pid) || is_supervisor_with_proxy(status)) {
        ++(*counters_)[signal_name + " to a supervisor"];
    }
}

void FaultInjector::kill_process(pid_t pid) {
    const ProcessStatus status = read_process_status(pid);
    if (!status.is_alive()) return;
    count_signal("SIGKILL", pid, status);
    if (const ProcessStatus parent = read_process_status(status.parent_pid); parent.is_gpualloc) {
        checker_->permit_killed_status(status.parent_pid);
        if (!checker_->is_proxy(pid)) checker_->permit_killed_status(parent.parent_pid);
    }
    checker_->mark_killed(pid);
    ::kill(pid, SIGKILL);
}

void FaultInjector::stop_process(pid_t pid) {
    const ProcessStatus status = read_process_status(pid);
    if (!status.is_alive()) return;
    ::kill(pid, SIGSTOP);
    count_signal("SIGSTOP", pid, status);
    // Some stops are long enough that other calls must recover from a stalled lock holder.
    schedule_fault(FaultType::continue_process, pid, rng_.draw_one_in(50) ? 500'000 : 10'000);
}

void FaultInjector::inject_fault(Fault fault) {
    const int target = fault.target;
    switch (fault.type) {
        case FaultType::kill_process: kill_process(target); break;
        case FaultType::stop_process: stop_process(target); break;
        case FaultType::signal_child:
            // Reaches a supervisor before its command has reported it.
            if (const auto children = list_children(target); !children.empty())
                rng_.draw_one_in(2) ? kill_process(children.front()) : stop_process(children.front());
            break;
        case FaultType::continue_process: ::kill(target, SIGCONT); break;
        case FaultType::fill_disk:
            fill_file_system(filler_paths.at(target));
            ++(*counters_)["disk filled"];
            schedule_fault(FaultType::free_disk, target, 30'000);
            break;
        case FaultType::free_disk: ::unlink(filler_paths.at(target));
    }
}

Clock::duration FaultInjector::inject_pending_faults() {
    while (!scheduled_faults_.empty() && scheduled_faults_.begin()->first <= Clock::now())
        inject_fault(scheduled_faults_.extract(scheduled_faults_.begin()).mapped());
    return scheduled_faults_.empty() ? Clock::duration::max()
                                     : scheduled_faults_.begin()->first - Clock::now();
}

void FaultInjector::clear_faults() {
    for (const auto& [time, fault] : std::exchange(scheduled_faults_, {})) {
        if (fault.type == FaultType::continue_process || fault.type == FaultType::free_disk)
            inject_fault(fault);
    }
}

}  // namespace stress
