// Compute processes on GPUs, and their attribution to grants.
#pragma once

#include <string>
#include <vector>

#include "gpualloc/base/process_id.hpp"
#include "gpualloc/core/ledger.hpp"

namespace gpualloc {

/// A compute process that the probe reported.
struct GpuProcess {
    int gpu_index = 0;
    int pid = 0;
    // These are empty if the process is hidden from the caller.
    std::string user_name;
    std::string command;
    std::vector<ProcessId>
        ancestry;  ///< the process, its ancestors, and those of its group and session leader
    ProcessMarker marker = no_marker;
    int job_controller_pid = 0;  ///< of the job whose device cgroup contains it
    bool is_in_container = false;
};

/// Returns the strays: processes that belong to no grant of the GPU that they use.
std::vector<GpuProcess> find_strays(const std::vector<GpuProcess>& processes, const Ledger& ledger);

}  // namespace gpualloc
