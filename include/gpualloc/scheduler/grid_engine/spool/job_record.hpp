// Parses execd's binary record of a job, such as jobs/00/0000/0001.1. In Son of Grid Engine 8.1:
//
//   record      the word 0, the version word, and one element
//   element     a status word, a descriptor if the status is 1, a field count, one bit per field, the fields
//   descriptor  a field count, and a name word and a type word for each field
//   list        a word that is 0 if there is no list, then its length, name, flag, descriptor and elements
//
// Words have 32 bits and are big-endian. Strings end in NUL.
//
// Open Cluster Scheduler 9.0 has the same version word, but omits the field count, the bits and the flag. 9.1
// adds a string after the version word, and replaces a list's length with the word 1 before each element and
// the word 0 after the last.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/scheduler/grid_engine/job_resources.hpp"

namespace gpualloc::grid_engine {

struct JobRecord {
    std::uint32_t job_number = 0;
    std::uint32_t task_number = 0;  ///< 1 outside an array
    bool is_array = false;
    bool is_interactive = false;
    std::string name;
    std::string owner;
    std::vector<ResourceRequest> requests;  ///< all hard requests
    std::vector<QueueSlots> queue_slots;    ///< all on the master host; on a slave host, its own first queue
    std::vector<GrantedResource> granted_resources;  ///< of all hosts; only Open Cluster Scheduler has them
};

/// Returns nullopt unless `bytes` begin with a record in one of those formats. Accepts any input, in linear
/// time. The record contains the submitter's text, so it is parsed by structure and never searched for a
/// pattern.
std::optional<JobRecord> parse_job_record(std::string_view bytes);

/// For a record in an unknown format: returns true if it cannot have a request for any of `resource_names`,
/// because it stores strings as plain text, as its `owner` shows, and has none of those names.
bool lacks_resource_names(std::string_view bytes, const std::string& owner,
                          const std::vector<std::string>& resource_names);

}  // namespace gpualloc::grid_engine
