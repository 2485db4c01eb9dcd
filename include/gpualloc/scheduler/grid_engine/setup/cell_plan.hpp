// Plans the steps that make an execution host run gpualloc's hooks and offer its GPUs.
#pragma once

#include <string>
#include <vector>

#include "gpualloc/scheduler/grid_engine/client_commands.hpp"
#include "gpualloc/scheduler/grid_engine/setup/cell_config.hpp"
#include "gpualloc/setup/host_state.hpp"
#include "gpualloc/setup/setup_step.hpp"

namespace gpualloc::grid_engine {

struct CellPlan {
    /// The order is safe wherever it is interrupted: a file precedes the setting that names it, and the
    /// capacity that attracts GPU jobs follows the hooks.
    setup::SetupSteps steps;
    std::vector<std::string> notes;  ///< about the site's settings that are left unchanged
};

/// Returns the pending steps. Throws ErrorCode::config if a resource's complex cannot count GPUs.
CellPlan plan_cell_setup(const setup::HostState& host, const CellConfig& cell,
                         const ClientCommands& commands);

}  // namespace gpualloc::grid_engine
