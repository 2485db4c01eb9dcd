// Device isolation (FENCE): a cgroup per job that denies the device files of all other GPUs.
//
// Each cgroup is created below the one that the job's controller process is in, so the site's limits still
// apply.
#pragma once

#include <optional>
#include <string>

#include "gpualloc/base/process_id.hpp"
#include "gpualloc/core/node.hpp"
#include "gpualloc/core/node_config.hpp"

namespace gpualloc::isolation {

/// Returns FENCE= if it is set; otherwise true if this process is root and the GPUs have device files.
bool is_isolation_enabled(const Config& config, const Node& node);
/// True if NVIDIA's driver is loaded but no device file is known, as after a probe that hung, and FENCE= does
/// not disable isolation. A job without GPUs can still be isolated then.
bool has_unidentified_devices(const Config& config, const Node& node);
/// True if this process's /dev has the device files of all of the node's GPUs.
bool has_all_device_files(const Node& node);
/// Moves `controller` to a new cgroup that allows only `granted_gpus`. Throws ErrorCode::state on failure.
void create_job_cgroup(const std::string& job_id, ProcessId controller, const Node& node,
                       const GpuList& granted_gpus);
/// Kills the job's remaining processes, and removes its cgroup asynchronously. Does nothing if it has none.
void remove_job_cgroup(ProcessId controller);
/// Does the same for the sibling cgroups whose controllers exited without an epilog. Does not throw.
void remove_stale_cgroups();
/// Creates and removes an empty cgroup. Returns the error message if that fails.
std::optional<std::string> test_cgroup_support();

}  // namespace gpualloc::isolation
