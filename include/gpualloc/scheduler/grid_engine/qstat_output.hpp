// Parses the output of `qstat -f -r -xml`.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "gpualloc/scheduler/grid_engine/job_resources.hpp"

namespace gpualloc::grid_engine {

struct QstatJob {
    std::vector<QueueSlots> queue_slots;    ///< empty if the job is in none of the listed queue instances
    std::vector<ResourceRequest> requests;  ///< all hard requests; qstat does not give their consumable_type
};

/// Returns nullopt if `xml` is truncated. Relies on qstat escaping every '<' in a submitter's text.
std::optional<QstatJob> parse_qstat_output(std::string_view xml, std::uint32_t job_number,
                                           std::uint32_t task_number);

}  // namespace gpualloc::grid_engine
