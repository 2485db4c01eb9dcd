// The order of waiters, and which of them must be notified of a change.
//
// A waiter is blocked if an earlier waiter under the same parent can use all its candidate GPUs. It then
// polls only that waiter's pidfd. The others are front waiters: only they monitor the holders and the driver.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "gpualloc/base/process_id.hpp"
#include "gpualloc/core/gpu_pool.hpp"
#include "gpualloc/core/ledger.hpp"

namespace gpualloc {

/// Waiters that are stopped by a signal. The queue skips them.
using StoppedWaiters = std::set<ProcessId>;

/// Reserves in `pool` what the waiters under `parent_id` need, for those that precede `requester`, or for all
/// if `requester` is not queued. Returns the first waiter for which it reserved anything, or null.
const Waiter* reserve_for_earlier_waiters(GpuPool& pool, const Ledger& ledger, const std::string& parent_id,
                                          ProcessId requester, const StoppedWaiters& stopped);

std::vector<const Waiter*> get_front_waiters(const Ledger& ledger, const StoppedWaiters& stopped);
/// Returns the front waiters, and the first waiter that each blocks, which must detect if that one stops.
std::vector<const Waiter*> get_waiters_to_notify(const Ledger& ledger, const StoppedWaiters& stopped);
/// Returns the nearest waiter that blocks `waiter`, an element of ledger.waiters. Null for a front waiter.
const Waiter* find_blocking_waiter(const Waiter& waiter, const Ledger& ledger, const StoppedWaiters& stopped);
/// Returns the position of `waiter`, an element of ledger.waiters, among those with its parent, from 1.
int get_queue_position(const Waiter& waiter, const Ledger& ledger);

}  // namespace gpualloc
