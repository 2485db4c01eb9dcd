// Sleeps between two attempts at an allocation, until an event that may change the result.
#include "gpualloc/alloc/allocation_waiter.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include <fmt/format.h>

#include "gpualloc/alloc/rejection_message.hpp"
#include "gpualloc/base/escaping.hpp"
#include "gpualloc/os/pidfd.hpp"

namespace gpualloc::alloc {

namespace {

// No event signals that a waiter was stopped, a GPU recovered, or a liveness file was removed. These
// intervals bound how long that goes unnoticed.
constexpr std::chrono::milliseconds front_poll_interval{2000};
constexpr std::chrono::milliseconds poll_interval_per_position{400};
constexpr std::chrono::milliseconds max_poll_interval{60000};
constexpr std::chrono::milliseconds poll_interval_without_pidfd{100};
constexpr std::size_t max_pidfd_count = 512;

/// The status line is shown only in the foreground. Steps that a script starts show none, because they would
/// overwrite each other and the output of running tasks.
bool should_show_status_line(const Waiter& waiter) {
    return ::tcgetpgrp(STDERR_FILENO) == ::getpgrp() &&
           (waiter.parent_id.empty() || ::getpgrp() == ::getpid());
}

std::string format_status_line(const Ledger& ledger, const Waiter& waiter, int queue_position) {
    const std::string cause =
        waiter.is_parked
            ? "too few GPUs are in service"
            : describe_blocking_grants(find_blocking_grants(ledger, waiter.parent_id, waiter.candidate_gpus));
    return fmt::format("gpualloc: waiting, number {} in the queue; {}", queue_position, cause);
}

}  // namespace

WakeConditions make_wake_conditions(const Ledger& ledger, ProcessId process, const RuntimeState& runtime) {
    WakeConditions conditions;
    const Waiter* own_entry = ledger.find_waiter(process);
    // Only queued requests receive notifications.
    conditions.needs_polling = !own_entry || own_entry->is_parked;
    if (own_entry) {
        conditions.queue_position = get_queue_position(*own_entry, ledger);
        if (should_show_status_line(*own_entry)) {
            conditions.status_line = format_status_line(ledger, *own_entry, conditions.queue_position);
        }
        if (const Waiter* blocker = find_blocking_waiter(*own_entry, ledger, runtime.stopped_waiters)) {
            conditions.blocking_waiter = blocker->process;
            conditions.processes = {blocker->process};
            return conditions;
        }
    }

    const std::string parent_id = own_entry ? own_entry->parent_id : "";
    for (const Waiter* earlier : get_front_waiters(ledger, runtime.stopped_waiters)) {
        if (earlier->process == process) break;
        if (earlier->parent_id == parent_id) conditions.processes.push_back(earlier->process);
    }
    for (const Grant& grant : ledger.grants) {
        if (grant.parent_id != parent_id || grant.gpus.empty()) continue;
        for (const Holder& holder : grant.holders) conditions.processes.push_back(holder.process);
        conditions.needs_polling |= !grant.liveness_file.empty();
    }
    for (const GpuProcess& stray : runtime.strays) {
        conditions.needs_polling = true;
        if (!stray.ancestry.empty()) conditions.processes.push_back(stray.ancestry.front());
    }
    return conditions;
}

AllocationWaiter::~AllocationWaiter() {
    show_status_line("");
}

void AllocationWaiter::show_status_line(const std::string& line) {
    if (line.empty() && !is_line_visible_) return;
    is_line_visible_ = !line.empty();
    constexpr std::size_t default_width = 79;
    winsize window{};
    ::ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    const std::size_t width = window.ws_col > 1 ? window.ws_col - 1 : default_width;
    os::write_all(STDERR_FILENO,
                  "\r" + text::truncate_to_width(text::escape_unprintable(line), width) + "\033[K");
}

std::chrono::milliseconds AllocationWaiter::get_next_poll_interval(const WakeConditions& conditions) {
    // The interval grows with the position, so that a long queue uses almost no CPU.
    if (conditions.blocking_waiter) {
        return std::min(poll_interval_per_position * conditions.queue_position, max_poll_interval);
    }
    if (!conditions.needs_polling) return front_poll_interval;
    backoff_ = std::min(backoff_ * 2, front_poll_interval);
    return backoff_;
}

void AllocationWaiter::wait_for_change(const WakeConditions& conditions) {
    show_status_line(conditions.status_line);
    std::chrono::milliseconds interval = get_next_poll_interval(conditions);

    std::vector<os::FileDescriptor> pidfds;
    std::vector<int> polled_fds{socket_.get_fd()};
    for (const ProcessId process : conditions.processes) {
        if (known_dead_.contains(process)) continue;
        os::FileDescriptor pidfd =
            pidfds.size() < max_pidfd_count ? os::open_pidfd(process.pid) : os::FileDescriptor();
        // Checking the start time after opening proves that the pidfd does not refer to a reused PID.
        if (processes_->get_process_state(process) == os::ProcessState::dead ||
            (pidfd && os::wait_until_readable({pidfd.get()}, {}))) {
            known_dead_.insert(process);
            return;
        }
        if (pidfd) {
            polled_fds.push_back(pidfds.emplace_back(std::move(pidfd)).get());
        } else if (!conditions.blocking_waiter) {
            interval = std::min(interval, poll_interval_without_pidfd);
        }
    }

    // Behind the second position, a timeout needs no new attempt while the blocking waiter runs, unless the
    // status line must be refreshed.
    const bool can_skip_attempts =
        conditions.blocking_waiter && conditions.queue_position > 2 && !is_line_visible_;
    for (auto now = Clock::now(); now < deadline_; now = Clock::now()) {
        const auto remaining = std::chrono::ceil<std::chrono::milliseconds>(deadline_ - now);
        if (os::wait_until_readable(polled_fds, std::min(interval, remaining))) break;
        if (!can_skip_attempts ||
            processes_->get_process_state(*conditions.blocking_waiter) != os::ProcessState::running)
            break;
    }
    socket_.discard_notifications();
}

}  // namespace gpualloc::alloc
