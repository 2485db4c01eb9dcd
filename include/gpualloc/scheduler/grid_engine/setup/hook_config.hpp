// Interprets the hook settings of an execution host: which of them run gpualloc, and which global ones they
// hide. Also defines the launchers: scripts that supply arguments, which execd does not pass to a load sensor
// or to shepherd_cmd.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/scheduler/grid_engine/setup/cell_config.hpp"
#include "gpualloc/setup/host_state.hpp"

namespace gpualloc::grid_engine {

constexpr const char* sensor_launcher_path = "/etc/gpualloc/load-sensor";
constexpr const char* shepherd_launcher_path = "/etc/gpualloc/shepherd";
/// The link to the binary that acts as shepherd_cmd if there is no site wrapper to chain.
constexpr const char* shepherd_link_name = "gpualloc-shepherd";

/// Returns the launcher that executes `args`. --setup recognises an existing launcher by comparing it with
/// this text, so it is a stored format. `follows_global` records that the host had no setting of its own, so
/// that the chained programs must follow the global configuration.
std::string format_launcher(std::string_view interpreter, bool follows_global,
                            const std::vector<std::string>& args);
/// Returns `launcher`, changed so that it also passes on its own arguments.
std::string add_argument_forwarding(const std::string& launcher);
/// True if the launcher at `path` was written with `follows_global`.
bool follows_global_config(const setup::HostState& host, const std::string& path);

/// Returns the absolute paths that execd runs on the host as a hook, wrapper or sensor, sorted.
std::vector<std::string> list_hook_programs(const CellConfig& cell);
/// Splits the value of load_sensor into paths.
std::vector<std::string> parse_sensor_list(std::string_view value);

bool is_shepherd_link(std::string_view path);
/// True for the link, the launcher, and a site's script that runs gpualloc --shepherd.
bool is_our_wrapper(const setup::HostState& host, const std::string& path);
/// True if the host runs the launcher, or a site's script that runs gpualloc --load-sensor.
bool has_our_sensor(const setup::HostState& host, const CellConfig& cell);

/// Returns the site's wrapper that the shepherd launcher runs, or an empty string.
std::string find_chained_wrapper(const setup::HostState& host, const CellConfig& cell);
/// Returns the global values of `key` that do not run on the host because --setup overrode `key` there.
std::vector<std::string> find_hidden_global_values(const setup::HostState& host, const CellConfig& cell,
                                                   const std::string& key);

}  // namespace gpualloc::grid_engine
