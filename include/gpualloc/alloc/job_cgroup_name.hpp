// The names of jobs' device cgroups. A name identifies its job's controller, so no ledger is needed to
// attribute a process or to remove a stale cgroup.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace gpualloc::alloc {

std::string make_job_cgroup_name(std::string_view job_id, int controller_pid);
/// Returns the controller's PID if `name` is that of a job's cgroup in this PID namespace.
std::optional<int> parse_job_cgroup_name(std::string_view name);
/// Returns the controller's PID if a path in `cgroups`, the contents of /proc/PID/cgroup, has such a
/// component.
std::optional<int> find_job_cgroup_controller(std::string_view cgroups);

}  // namespace gpualloc::alloc
