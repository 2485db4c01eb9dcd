// Matches the job ids in a site's own ledger against those of the running jobs.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpualloc::grid_engine {

/// Returns true if `imported_id` starts with a job number, and can denote none of `running_ids` (1234, or
/// 1234.7 in an array). Site scripts write 1234, 1234.1 or 1234.undefined whether or not the job is an array,
/// so task numbers are compared only if both ids have one.
bool is_finished_job(std::string_view imported_id, const std::vector<std::string>& running_ids);

}  // namespace gpualloc::grid_engine
