// Decides a request against a ledger: reuse a grant, replace it, create one, queue the request, or reject it.
#pragma once

#include <cstddef>
#include <ctime>

#include "gpualloc/core/allocation_request.hpp"
#include "gpualloc/core/decision.hpp"
#include "gpualloc/core/ledger.hpp"

namespace gpualloc {

/// The limit on one user's grants, steps and waiters. It keeps the ledger small.
constexpr std::size_t max_entries_per_user = 1024;

/// Returns the grant that the same shell received earlier, which a new request reuses or replaces.
const Grant* find_previous_grant(const Ledger& ledger, const AllocationRequest& request);

/// Returns the existing grant that satisfies a shell's or command's request, so that no GPU must be selected.
const Grant* find_reusable_grant(const Ledger& ledger, const AllocationRequest& request,
                                 const RuntimeState& runtime);

/// Returns a grant without GPUs or parent for a shell's or command's request.
Grant make_user_grant(const AllocationRequest& request, std::time_t now);

/// Applies `request` to `ledger`, which must be aligned with `node`. A rejected request that is not queued
/// keeps its previous grant.
Decision decide_request(Ledger& ledger, const Node& node, const AllocationRequest& request,
                        const RuntimeState& runtime);

}  // namespace gpualloc
