// Creates the grant of a batch job, or joins the one that the job has.
#pragma once

#include <ctime>

#include "gpualloc/core/allocation_request.hpp"
#include "gpualloc/core/decision.hpp"
#include "gpualloc/core/ledger.hpp"

namespace gpualloc {

/// Returns a grant without GPUs for `job`, held by its controller. `kind` is hook or job.
Grant make_job_grant(const BatchJob& job, GrantKind kind, std::time_t now);

/// Returns the grant that a hook has already created for this run of `job`, if the job may use it.
const Grant* find_joinable_grant(const Ledger& ledger, const BatchJob& job);

/// Decides a hook's request. It ignores the queue, because the scheduler has already started the job. The
/// grant may have no GPUs. Requires request.job and request.job_gpus.
Decision decide_hook_request(Ledger& ledger, const Node& node, const AllocationRequest& request,
                             const RuntimeState& runtime);

/// Creates the grant of request.job with the GPUs in request.job_gpus, for a hook or for the job's own
/// script.
Decision create_job_grant(Ledger& ledger, const Node& node, const AllocationRequest& request,
                          const RuntimeState& runtime);

}  // namespace gpualloc
