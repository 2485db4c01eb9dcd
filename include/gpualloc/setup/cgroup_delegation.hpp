// Delegate=yes for the systemd service that runs the scheduler's daemon. Without it, systemd owns the cgroups
// below the service, and may move a job's processes out of their device cgroup when it reloads.
#pragma once

#include <string>
#include <vector>

#include "gpualloc/setup/host_state.hpp"
#include "gpualloc/setup/setup_step.hpp"

namespace gpualloc::setup {

std::string get_delegation_drop_in_path(const std::string& unit);

/// Sets host.undelegated_unit from the cgroup of `daemon_pid`. Call it after inspect_isolation.
void inspect_cgroup_delegation(HostState& host, int daemon_pid);

/// Adds the steps that write the drop-in file, and a note on how to activate it.
void plan_cgroup_delegation(const HostState& host, SetupSteps& steps, std::vector<std::string>& notes);

}  // namespace gpualloc::setup
