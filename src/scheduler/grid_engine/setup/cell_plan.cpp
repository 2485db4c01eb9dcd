// Plans the steps that make an execution host run gpualloc's hooks and offer its GPUs.
#include "gpualloc/scheduler/grid_engine/setup/cell_plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/shell_quote.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/scheduler/grid_engine/hooks/hook_command.hpp"
#include "gpualloc/scheduler/grid_engine/setup/cell_steps.hpp"
#include "gpualloc/scheduler/grid_engine/setup/hook_config.hpp"
#include "gpualloc/scheduler/grid_engine/setup/resource_config.hpp"
#include "gpualloc/setup/cgroup_delegation.hpp"
#include "gpualloc/setup/file_steps.hpp"
#include "gpualloc/setup/install_plan.hpp"
#include "gpualloc/store/data_file.hpp"
#include "gpualloc/store/state_directory.hpp"

namespace gpualloc::grid_engine {
namespace {

constexpr mode_t launcher_mode = 0755;

/// False if the data file already has a different value for the key.
bool can_add_data_key(const std::string& contents, const std::string& assignment) {
    try {
        store::parse_data_file(contents + "\n" + assignment, "");
        return true;
    } catch (const Error&) {
        return false;
    }
}

class CellPlanner {
public:
    CellPlanner(const setup::HostState& host, const CellConfig& cell, const ClientCommands& commands)
        : host_(host),
          cell_(cell),
          qconf_(QconfLocation::from_commands(commands)),
          is_execd_running_(commands.is_execd_running) {}

    CellPlan make_plan() && {
        if (const auto problem = diagnose_resource_choice(host_, cell_))
            throw Error(ErrorCode::config, problem->description + "; " + problem->fix);
        const std::vector<Resource> resources = select_resources(host_.config, cell_);
        const auto consumables = host_.config.uses_ratio_rule() ? std::vector<Resource>() : resources;
        setup::plan_profile_scripts(host_, plan_.steps);
        setup::plan_cgroup_delegation(host_, plan_.steps, plan_.notes);
        plan_data_keys();
        for (const Resource& resource : consumables) plan_complex(resource.name);
        plan_hook("prolog", "gpualloc");
        plan_hook("epilog", "gpufree");
        plan_wrapper();
        const bool starts_sensor = plan_sensor();
        plan_host_configuration();
        if (starts_sensor && is_execd_running_) plan_load_report_wait(resources.front().name);
        for (const Resource& resource : consumables) plan_capacity(resource);
        return std::move(plan_);
    }

private:
    void plan_data_keys() {
        std::vector<std::string> missing_keys = find_missing_data_keys(host_.config, cell_);
        if (!host_.config.hooks_enabled) missing_keys.emplace_back("HOOKS=yes");
        const std::string contents = host_.get_contents(host_.data_path);
        std::vector<std::string> keys;
        for (const std::string& key : missing_keys) {
            if (can_add_data_key(contents, key)) {
                keys.push_back(key);
            } else {
                plan_.notes.push_back(fmt::format("{} keeps its own value, although the cell requires {}",
                                                  host_.data_path, key));
            }
        }
        if (keys.empty()) return;

        const std::string path =
            fmt::format("{}/{}.data", store::installed_config_directory, host_.node_name);
        const bool is_new_file = host_.data_path != path;
        setup::add_step<setup::AddDataKeysStep>(
            plan_.steps, {path, keys, is_new_file, is_new_file ? host_.data_path : ""});
    }

    void plan_complex(const std::string& name) {
        const Complex* complex = cell_.find_complex(name);
        if (!complex) return setup::add_step<AddComplexStep>(plan_.steps, {qconf_, name});
        if (complex->can_count_gpus() && complex->name == name) return;
        throw Error(
            ErrorCode::config,
            fmt::format(
                "the cell's complex {} is {}; set RESOURCE= in the data file to the full name of "
                "a consumable, or to a new name",
                name,
                complex->can_count_gpus() ? "a shortcut for " + complex->name : "not a numeric consumable"));
    }

    /// A hook setting overrides the less specific ones, so ours is set only where the site has none.
    void plan_hook(const std::string& hook_name, std::string_view program_name) {
        const auto is_site_hook = [&](const std::string& command) {
            return !command.empty() && !is_our_hook(command, hook_name);
        };
        const auto note_site_hook = [&](const std::string& owner, const std::string& command) {
            plan_.notes.push_back(
                fmt::format("{}'s {} {} stays, and must no longer assign GPUs", owner, hook_name, command));
        };
        const std::string effective_command = cell_.get_effective_setting(hook_name);
        const std::string global_command = get_setting(cell_.global, hook_name);
        const std::string our_command =
            fmt::format("root@{} --{}", host_.get_program_path(program_name), hook_name);
        if (!find_hidden_global_values(host_, cell_, hook_name).empty()) {
            host_changes_[hook_name] = "";
            note_site_hook("the site", global_command);
        } else if (is_site_hook(effective_command)) {
            note_site_hook("the site", effective_command);
        } else if (!is_site_hook(global_command) && effective_command != our_command) {
            host_changes_[hook_name] = our_command;
        }
        for (const Settings& queue : cell_.queues) {
            const std::string queue_command = get_setting(queue, hook_name);
            if (is_site_hook(queue_command)) note_site_hook(get_setting(queue, "qname"), queue_command);
        }
    }

    /// Uses the launcher if there is a site wrapper to chain, and otherwise the link.
    void plan_wrapper() {
        const std::string key = "shepherd_cmd";
        const std::string effective_wrapper = cell_.get_effective_setting(key);
        const bool uses_launcher = effective_wrapper == shepherd_launcher_path;
        const bool hides_global = !find_hidden_global_values(host_, cell_, key).empty();
        const bool follows_global =
            hides_global || (uses_launcher ? follows_global_config(host_, shepherd_launcher_path)
                                           : !cell_.local.contains(key));

        std::string site_wrapper =
            is_our_wrapper(host_, effective_wrapper) ? find_chained_wrapper(host_, cell_) : effective_wrapper;
        if (hides_global || (uses_launcher && follows_global)) site_wrapper = get_setting(cell_.global, key);
        if (is_our_wrapper(host_, site_wrapper)) site_wrapper.clear();

        if (!site_wrapper.empty()) {
            // Without -p, bash would drop the effective uid that the shepherd expects.
            plan_launcher(shepherd_launcher_path, "/bin/bash -p", follows_global,
                          {host_.binary_path, "--shepherd", "--", site_wrapper});
            if (!uses_launcher) host_changes_[key] = shepherd_launcher_path;
            return;
        }
        const std::string link_path = host_.get_program_path(shepherd_link_name);
        const bool is_other_installation =
            effective_wrapper != link_path && is_shepherd_link(effective_wrapper);
        if (effective_wrapper.empty() || uses_launcher || is_other_installation)
            host_changes_[key] = link_path;
    }

    /// Returns true if the plan makes execd start the sensor.
    bool plan_sensor() {
        const std::string key = "load_sensor";
        std::vector<std::string> sensors = parse_sensor_list(cell_.get_effective_setting(key));
        const bool uses_launcher = std::ranges::count(sensors, sensor_launcher_path) > 0;
        if (!uses_launcher && (has_our_sensor(host_, cell_) || !needs_load_sensor(host_.config, cell_)))
            return false;

        const bool follows_global = uses_launcher && host_.has_file(sensor_launcher_path)
                                        ? follows_global_config(host_, sensor_launcher_path)
                                        : !cell_.local.contains(key);
        // execd starts the sensor through sh -c, which makes its real uid, root, the effective one too.
        plan_launcher(sensor_launcher_path, "/bin/sh", follows_global, {host_.binary_path, "--load-sensor"});

        std::vector<std::string> added_sensors = find_hidden_global_values(host_, cell_, key);
        if (!uses_launcher) added_sensors.emplace_back(sensor_launcher_path);
        sensors.insert(sensors.end(), added_sensors.begin(), added_sensors.end());
        if (!added_sensors.empty()) host_changes_[key] = text::join(sensors, ",");
        return !uses_launcher;
    }

    void plan_launcher(const std::string& path, std::string_view interpreter, bool follows_global,
                       const std::vector<std::string>& args) {
        // A launcher from version 0.1.0 drops execd's arguments, which only makes the shepherd more verbose.
        const std::string plain_contents = format_launcher(interpreter, follows_global, args);
        setup::WriteFileParameters parameters{
            .path = path,
            .contents =
                path == shepherd_launcher_path ? add_argument_forwarding(plain_contents) : plain_contents,
            .mode = launcher_mode,
            .description = fmt::format("write {}, which runs {}", path, shell::format_command(args))};
        if (const setup::FileInfo* file = host_.find_file(path)) {
            const bool is_trusted =
                std::ranges::count(host_.untrusted_paths, path, &setup::UntrustedPath::path) == 0;
            const bool is_current = file->contents == parameters.contents || file->contents == plain_contents;
            if (is_trusted && is_current && file->attributes.mode == launcher_mode) return;
            parameters.previous_attributes = file->attributes;
            parameters.previous_contents = file->contents;
        }
        setup::add_step<setup::WriteFileStep>(plan_.steps, std::move(parameters));
    }

    void plan_host_configuration() {
        if (host_changes_.empty()) return;
        RecordedSettings previous;
        for (const auto& [key, value] : host_changes_)
            previous.values[key] = cell_.local.contains(key) ? cell_.local.at(key) : "";
        // execd gets a new configuration within three load reports.
        const auto undo_wait_seconds = static_cast<unsigned>(3 * cell_.get_load_report_interval().count());
        setup::add_step<ConfigureHostStep>(
            plan_.steps, {qconf_, cell_.host_name, host_changes_, previous, undo_wait_seconds});
    }

    void plan_load_report_wait(const std::string& resource_name) {
        const auto timeout = 5 * cell_.get_load_report_interval() + std::chrono::seconds(20);
        setup::add_step<WaitForLoadReportStep>(plan_.steps,
                                               {qconf_, cell_.host_name, resource_name, timeout});
    }

    void plan_capacity(const Resource& resource) {
        if (const auto problem = diagnose_rsmap_ids(resource, host_.node, cell_))
            throw Error(ErrorCode::config, problem->description + "; run " + problem->fix);
        const std::string value = compute_capacity_correction(resource, host_.node, cell_);
        if (value.empty()) return;
        setup::add_step<SetCapacityStep>(plan_.steps, {qconf_, cell_.host_name, resource.name, value,
                                                       get_setting(cell_.capacities, resource.name)});
    }

    const setup::HostState& host_;
    const CellConfig& cell_;
    QconfLocation qconf_;
    bool is_execd_running_;
    CellPlan plan_;
    Settings host_changes_;  ///< to the host's own configuration; an empty value removes the key
};

}  // namespace

CellPlan plan_cell_setup(const setup::HostState& host, const CellConfig& cell,
                         const ClientCommands& commands) {
    return CellPlanner(host, cell, commands).make_plan();
}

}  // namespace gpualloc::grid_engine
