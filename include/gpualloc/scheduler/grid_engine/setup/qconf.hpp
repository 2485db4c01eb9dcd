// Reads and modifies the cell's configuration through qconf. Only --setup and --check use this.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/scheduler/grid_engine/client_commands.hpp"
#include "gpualloc/scheduler/grid_engine/setup/cell_config.hpp"

namespace gpualloc::grid_engine {

// Each function throws ErrorCode::temporarily_unavailable if qconf fails or times out. `args` starts with
// "qconf".

/// Returns the output, or nullopt if qconf fails with a message that contains one of `expected_errors`.
std::optional<std::string> query_qconf(const ClientCommands& commands, const std::vector<std::string>& args,
                                       std::initializer_list<std::string_view> expected_errors);
std::string query_qconf(const ClientCommands& commands, const std::vector<std::string>& args);

void modify_with_qconf(const ClientCommands& commands, const std::vector<std::string>& args);
/// Runs `qconf option FILE` on a temporary file. For -Aconf and -Mconf, `file_name` selects the host.
void load_file_with_qconf(const ClientCommands& commands, const std::string& option,
                          const std::string& file_name, std::string_view contents);

/// Returns nullopt if no execd runs here and the qmaster does not show this host as an execution host. If an
/// execd does run, throws ErrorCode::permission_denied instead.
std::optional<CellConfig> read_cell_config(const ClientCommands& commands);

}  // namespace gpualloc::grid_engine
