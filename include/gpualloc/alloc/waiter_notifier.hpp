// Wakes the waiters that a change may concern, skipping those that are stopped.
#pragma once

#include <set>

#include "gpualloc/core/ledger.hpp"
#include "gpualloc/core/wait_queue.hpp"
#include "gpualloc/os/process_source.hpp"

namespace gpualloc::alloc {

/// Reads the state of each waiter at most once.
class WaiterNotifier {
public:
    explicit WaiterNotifier(const os::ProcessSource& processes) : processes_(&processes) {}

    /// Returns the stopped waiters among those that affect the front of the queue or block `own_process`.
    const StoppedWaiters& find_stopped_waiters(const Ledger& ledger, ProcessId own_process = {});
    void notify_waiters(const Ledger& ledger);

private:
    const os::ProcessSource* processes_;
    std::set<ProcessId> examined_;
    StoppedWaiters stopped_;
};

}  // namespace gpualloc::alloc
