// The rules that convert a job's slots and resource requests to the GPUs that it gets on this host.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "gpualloc/core/allocation_request.hpp"
#include "gpualloc/core/node.hpp"
#include "gpualloc/core/node_config.hpp"
#include "gpualloc/scheduler/grid_engine/job_resources.hpp"

namespace gpualloc::grid_engine {

/// By resource name: the instance ids that the scheduler selected under RSMAP=yes.
using RsmapIds = std::map<std::string, std::vector<std::string>>;

/// Returns the amount that the scheduler debited on this host for each resource of `config`. If the job
/// requested none, applies the ratio rule where `config` has it. Leaves JobGpuRequests::is_isolated unset.
/// Under RSMAP=yes, throws ErrorCode::unsatisfiable if `rsmap_ids` are missing, unknown or too many.
JobGpuRequests compute_job_requests(const Config& config, const Node& node, const JobResources& resources,
                                    const RsmapIds& rsmap_ids);

/// Extends each request for RSMAP ids to all GPUs of the same models. The scheduler does not know that a GPU
/// is drained or faulty, and would book it for the job again after every requeue.
void allow_rsmap_substitutes(const Node& node, JobGpuRequests& job_gpus);

/// Tells a user how to submit a job that gets GPUs: "submit with qsub -l gpu=N".
std::string format_qsub_hint(const Config& config, const Node& node);

}  // namespace gpualloc::grid_engine
