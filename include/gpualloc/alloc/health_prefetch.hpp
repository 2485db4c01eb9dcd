// Lets waiters that become eligible together probe together.
//
// Waiters are served one after another, and one user's probe does not serve another user. With a driver that
// takes seconds to start, each would otherwise wait for the probes of all earlier users.
#pragma once

#include "gpualloc/alloc/node_context.hpp"
#include "gpualloc/core/ledger.hpp"

namespace gpualloc::alloc {

/// For a waiter that is about to probe: wakes the waiters of other users for which enough GPUs are free.
void wake_eligible_waiters(const Ledger& ledger, const Waiter& own_entry);

/// For a blocked waiter: if enough GPUs are free for it and all earlier waiters, fills its user's health
/// cache.
void prefetch_health(NodeContext& context, const Ledger& ledger, const Waiter& own_entry);

}  // namespace gpualloc::alloc
