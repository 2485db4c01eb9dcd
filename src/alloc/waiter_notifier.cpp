// Wakes the waiters that a change may concern, skipping those that are stopped.
#include "gpualloc/alloc/waiter_notifier.hpp"

#include <string>
#include <vector>

#include "gpualloc/os/wake_socket.hpp"

namespace gpualloc::alloc {

const StoppedWaiters& WaiterNotifier::find_stopped_waiters(const Ledger& ledger, ProcessId own_process) {
    // Skipping a stopped waiter moves the next one to the front, so repeat until the front is stable.
    for (bool has_changed = !ledger.waiters.empty(); has_changed;) {
        has_changed = false;
        std::vector<const Waiter*> relevant_waiters = get_waiters_to_notify(ledger, stopped_);
        if (const Waiter* own_entry = ledger.find_waiter(own_process)) {
            if (const Waiter* blocker = find_blocking_waiter(*own_entry, ledger, stopped_))
                relevant_waiters.push_back(blocker);
        }
        for (const Waiter* waiter : relevant_waiters) {
            if (waiter->process.pid == processes_->get_own_pid() || !examined_.insert(waiter->process).second)
                continue;
            if (processes_->get_process_state(waiter->process) == os::ProcessState::running) continue;
            stopped_.insert(waiter->process);
            has_changed = true;
        }
    }
    return stopped_;
}

void WaiterNotifier::notify_waiters(const Ledger& ledger) {
    std::vector<std::string> addresses;
    for (const Waiter* waiter : get_waiters_to_notify(ledger, find_stopped_waiters(ledger))) {
        if (waiter->process.pid != processes_->get_own_pid()) addresses.push_back(waiter->wake_address);
    }
    os::send_wake_notifications(addresses);
}

}  // namespace gpualloc::alloc
