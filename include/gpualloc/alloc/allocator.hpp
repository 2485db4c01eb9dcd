// The allocation loop for shells, commands and hooks: read the state, decide, commit, and wait if allowed.
#pragma once

#include <chrono>
#include <optional>
#include <variant>

#include "gpualloc/alloc/assignment.hpp"
#include "gpualloc/alloc/node_context.hpp"
#include "gpualloc/core/allocation_request.hpp"
#include "gpualloc/core/rejection.hpp"

namespace gpualloc::alloc {

/// The time until which a request may wait for GPUs. nullopt: do not wait.
using Deadline = std::optional<std::chrono::steady_clock::time_point>;

using AllocationResult = std::variant<Assignment, Rejection>;

/// Grants `request`, or returns why it cannot be granted by `deadline`. Throws on errors of the state, the
/// configuration or the scheduler.
///
/// A hook's request bypasses the queue, rebuilds a missing ledger from the running jobs, and may yield an
/// assignment without GPUs.
AllocationResult allocate(NodeContext& context, AllocationRequest request, Deadline deadline);

}  // namespace gpualloc::alloc
