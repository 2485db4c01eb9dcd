// Plans the steps that every host needs, with or without a scheduler.
#pragma once

#include "gpualloc/setup/host_state.hpp"
#include "gpualloc/setup/setup_step.hpp"

namespace gpualloc::setup {

/// Returns the pending steps for the group, the binary, its links, the state directories and their tmpfiles.d
/// entry.
SetupSteps plan_install(const HostState& host);

/// Appends a step for each profile script that is installed but not linked into its directory.
void plan_profile_scripts(const HostState& host, SetupSteps& steps);

/// Throws if the host has a problem that no step corrects: an invalid data file or drains file, or an
/// untrusted path other than a launcher.
void require_installable(const HostState& host);

/// Throws if hooks could not start jobs with GPUs on the host.
void require_hooks_supported(const HostState& host);

}  // namespace gpualloc::setup
