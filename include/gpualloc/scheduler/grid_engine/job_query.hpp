// Reads a running job's slots and requests on this host: from execd's record, or else from the qmaster.
#pragma once

#include <string>
#include <vector>

#include "gpualloc/scheduler/grid_engine/job_resources.hpp"
#include "gpualloc/scheduler/grid_engine/spool/spooled_job.hpp"

namespace gpualloc::grid_engine {

/// Returns the job's slots and its hard requests for `resource_names`. Calls query_job_resources if execd's
/// record has an unknown format.
///
/// If a job has slots in several queues of a slave host, execd there knows only the first queue, and limits
/// the job's tasks by it. The slot count is then that of the first queue, but a granted amount is complete.
JobResources read_job_resources(const SpooledJob& job, const std::vector<std::string>& resource_names);

/// True if execd's record has an unknown format, but shows that the job requests none of `resource_names`.
bool is_known_to_lack_requests(const SpooledJob& job, const std::vector<std::string>& resource_names);

/// Gets the same from qstat and qconf. Throws ErrorCode::temporarily_unavailable if they fail.
JobResources query_job_resources(const SpooledJob& job, const std::vector<std::string>& resource_names);

}  // namespace gpualloc::grid_engine
