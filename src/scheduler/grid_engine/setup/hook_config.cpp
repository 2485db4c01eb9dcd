// Interprets the hook settings of an execution host: which of them run gpualloc, and which global ones they
// hide.
#include "gpualloc/scheduler/grid_engine/setup/hook_config.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "gpualloc/base/shell_quote.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/scheduler/grid_engine/hooks/hook_command.hpp"

namespace gpualloc::grid_engine {
namespace {

/// Stored in launchers and matched as data. Do not reword it.
constexpr std::string_view follows_global_marker = "# This host follows the global configuration.\n";

constexpr std::string_view forwarded_args = " \"$@\"";

/// Returns PATH from a prolog or epilog setting, "[USER@]PATH ARGUMENTS".
std::string parse_hook_program(std::string_view command) {
    const std::string_view token = text::consume_token(command);
    return std::string(token.starts_with('/') ? token : token.substr(token.find('@') + 1));
}

/// True if `path` is a script that mentions gpualloc, and has `option` outside a comment.
bool is_script_with_option(const setup::HostState& host, const std::string& path, std::string_view option) {
    const std::string script = host.get_contents(path);
    if (!script.starts_with("#!") || script.find("gpualloc") == std::string::npos) return false;
    return std::ranges::any_of(text::split(script, "\n"), [&](std::string_view line) {
        return line.substr(0, line.find('#')).find(option) != std::string_view::npos;
    });
}

bool is_our_sensor(const setup::HostState& host, const std::string& path) {
    return path == sensor_launcher_path || is_script_with_option(host, path, "--load-sensor");
}

std::vector<std::string> find_hidden_sensors(const setup::HostState& host, const CellConfig& cell) {
    const auto running_sensors = parse_sensor_list(cell.get_effective_setting("load_sensor"));
    const auto is_running = [&](const std::string& path) {
        return std::ranges::count(running_sensors, path) > 0;
    };
    if (!is_running(sensor_launcher_path) || !follows_global_config(host, sensor_launcher_path)) return {};
    auto hidden_sensors = parse_sensor_list(get_setting(cell.global, "load_sensor"));
    std::erase_if(hidden_sensors,
                  [&](const std::string& path) { return is_running(path) || is_our_sensor(host, path); });
    return hidden_sensors;
}

bool is_global_wrapper_hidden(const setup::HostState& host, const CellConfig& cell) {
    const std::string global_wrapper = get_setting(cell.global, "shepherd_cmd");
    const std::string effective_wrapper = cell.get_effective_setting("shepherd_cmd");
    if (is_our_wrapper(host, global_wrapper)) return false;
    if (effective_wrapper != shepherd_launcher_path) return is_shepherd_link(effective_wrapper);
    return follows_global_config(host, shepherd_launcher_path) &&
           find_chained_wrapper(host, cell) != global_wrapper;
}

}  // namespace

std::string format_launcher(std::string_view interpreter, bool follows_global,
                            const std::vector<std::string>& args) {
    return fmt::format("#!{}\n# Written by gpualloc --setup.\n{}exec {}\n", interpreter,
                       follows_global ? follows_global_marker : "", shell::format_command(args));
}

std::string add_argument_forwarding(const std::string& launcher) {
    return fmt::format("{}{}\n", text::trim(launcher), forwarded_args);
}

bool follows_global_config(const setup::HostState& host, const std::string& path) {
    return host.get_contents(path).find(text::trim(follows_global_marker)) != std::string::npos;
}

std::vector<std::string> list_hook_programs(const CellConfig& cell) {
    const auto sensors = parse_sensor_list(cell.get_effective_setting("load_sensor"));
    std::set<std::string> programs(sensors.begin(), sensors.end());
    programs.insert(cell.get_effective_setting("shepherd_cmd"));
    for (const std::string hook_name : {"prolog", "epilog"}) {
        programs.insert(parse_hook_program(cell.get_effective_setting(hook_name)));
        for (const Settings& queue : cell.queues)
            programs.insert(parse_hook_program(get_setting(queue, hook_name)));
    }
    // Grid Engine expands variables such as $host only when it runs the hook.
    std::erase_if(programs, [](const std::string& path) {
        return !path.starts_with('/') || path.find('$') != std::string::npos;
    });
    return {programs.begin(), programs.end()};
}

std::vector<std::string> parse_sensor_list(std::string_view value) {
    const auto paths = text::split(value, ", \t");
    return {paths.begin(), paths.end()};
}

bool is_shepherd_link(std::string_view path) {
    return path.ends_with(fmt::format("/{}", shepherd_link_name));
}

bool is_our_wrapper(const setup::HostState& host, const std::string& path) {
    return path == shepherd_launcher_path || is_shepherd_link(path) ||
           is_script_with_option(host, path, "--shepherd");
}

bool has_our_sensor(const setup::HostState& host, const CellConfig& cell) {
    return std::ranges::any_of(parse_sensor_list(cell.get_effective_setting("load_sensor")),
                               [&](const std::string& path) { return is_our_sensor(host, path); });
}

std::string find_chained_wrapper(const setup::HostState& host, const CellConfig& cell) {
    if (cell.get_effective_setting("shepherd_cmd") != shepherd_launcher_path) return "";
    constexpr std::string_view preceding_args = " --shepherd -- ";
    const std::string script = host.get_contents(shepherd_launcher_path);
    const std::size_t offset = script.find(preceding_args);
    if (offset == std::string::npos) return "";
    std::string_view wrapper = text::trim(std::string_view(script).substr(offset + preceding_args.size()));
    if (wrapper.ends_with(forwarded_args)) wrapper.remove_suffix(forwarded_args.size());
    return shell::unquote(wrapper);
}

std::vector<std::string> find_hidden_global_values(const setup::HostState& host, const CellConfig& cell,
                                                   const std::string& key) {
    const std::string global_value = get_setting(cell.global, key);
    const std::string effective_value = cell.get_effective_setting(key);
    if (global_value.empty() || global_value == effective_value) return {};
    if (key == "load_sensor") return find_hidden_sensors(host, cell);
    const bool is_hidden = key == "shepherd_cmd"
                               ? is_global_wrapper_hidden(host, cell)
                               : is_our_hook(effective_value, key) && !is_our_hook(global_value, key);
    return is_hidden ? std::vector{global_value} : std::vector<std::string>();
}

}  // namespace gpualloc::grid_engine
