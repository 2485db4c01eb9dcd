// Reads the state of this host together with the configuration of its cell, for --setup and --check.
#pragma once

#include <optional>
#include <string>

#include "gpualloc/base/error.hpp"
#include "gpualloc/scheduler/grid_engine/client_commands.hpp"
#include "gpualloc/scheduler/grid_engine/setup/cell_config.hpp"
#include "gpualloc/setup/host_state.hpp"

namespace gpualloc::grid_engine {

struct Inspection {
    setup::HostState host;           ///< its files include the programs of list_hook_programs
    std::optional<CellConfig> cell;  ///< nullopt if this is not an execution host, or if there is an error
    ClientCommands commands;         ///< valid if there is a `cell`
    std::optional<Error> cell_error;
    bool is_qconf_untrusted = false;           ///< `cell_error` is a failed trust check
    std::optional<std::string> wrapper_error;  ///< why the configured shepherd wrapper does not start
};

/// `directory` is the value of --dir, or empty. Throws only if it cannot be opened.
Inspection inspect_host_and_cell(const std::string& directory);

/// Example: "a Grid Engine execution host with 4 GPUs".
std::string describe_host(const Inspection& inspection);

}  // namespace gpualloc::grid_engine
