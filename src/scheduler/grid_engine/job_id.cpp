// Matches the job ids in a site's own ledger against those of the running jobs.
#include "gpualloc/scheduler/grid_engine/job_id.hpp"

#include <algorithm>

namespace gpualloc::grid_engine {
namespace {

/// Returns the leading digits of `job_id`.
std::string_view get_job_number_prefix(std::string_view job_id) {
    return job_id.substr(0, job_id.find_first_not_of("0123456789"));
}

bool has_task_number(std::string_view job_id) {
    return job_id != get_job_number_prefix(job_id) &&
           job_id.find_first_not_of("0123456789.") == std::string_view::npos;
}

}  // namespace

bool is_finished_job(std::string_view imported_id, const std::vector<std::string>& running_ids) {
    const std::string_view job_number = get_job_number_prefix(imported_id);
    if (job_number.empty()) return false;
    return std::ranges::none_of(running_ids, [&](std::string_view running_id) {
        if (has_task_number(imported_id) && has_task_number(running_id)) return running_id == imported_id;
        return get_job_number_prefix(running_id) == job_number;
    });
}

}  // namespace gpualloc::grid_engine
