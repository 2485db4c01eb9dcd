// The checks of --check that concern Grid Engine: the hooks, the load sensor, the resources and the queues.
#include "gpualloc/scheduler/grid_engine/setup/cell_diagnostics.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/scheduler/grid_engine/capacity.hpp"
#include "gpualloc/scheduler/grid_engine/hooks/hook_command.hpp"
#include "gpualloc/scheduler/grid_engine/setup/hook_config.hpp"
#include "gpualloc/scheduler/grid_engine/setup/resource_config.hpp"

namespace gpualloc::grid_engine {
namespace {

void diagnose_hook(const CellConfig& cell, const std::string& hook_name, setup::Diagnostics& diagnostics) {
    bool is_missing = false;
    for (const Settings& queue : cell.queues) {
        const std::string queue_command = get_setting(queue, hook_name);
        const std::string command =
            queue_command.empty() ? cell.get_effective_setting(hook_name) : queue_command;
        is_missing |= command.empty() && get_setting(cell.global, hook_name).empty();
        const bool has_user_prefix = !command.starts_with('/');
        if (has_user_prefix || !is_our_hook(command, hook_name)) continue;
        const std::string queue_name = get_setting(queue, "qname");
        diagnostics.add_problem(
            fmt::format("in {} the {} runs as the job's owner, and is refused", queue_name, hook_name),
            queue_command.empty() ? setup::setup_command
                                  : "put root@ before it, with qconf -mq " + queue_name);
    }
    if (is_missing) diagnostics.add_problem("this host has no " + hook_name, setup::setup_command);
}

void diagnose_hook_settings(const setup::HostState& host, const CellConfig& cell,
                            setup::Diagnostics& diagnostics) {
    diagnose_hook(cell, "prolog", diagnostics);
    diagnose_hook(cell, "epilog", diagnostics);
    if (!is_our_wrapper(host, cell.get_effective_setting("shepherd_cmd"))) {
        diagnostics.add_problem(
            "shepherd_cmd does not run gpualloc, so parallel tasks, interactive jobs and jobs under another "
            "prolog get no GPUs of their own",
            setup::setup_command);
    }
    for (const std::string key : {"prolog", "epilog", "shepherd_cmd", "load_sensor"}) {
        for (const std::string& value : find_hidden_global_values(host, cell, key)) {
            diagnostics.add_problem(fmt::format("this host's {} hides the global one, {}", key, value),
                                    setup::setup_command);
        }
    }
}

void diagnose_hook_files(const setup::HostState& host, const CellConfig& cell,
                         setup::Diagnostics& diagnostics) {
    for (const std::string& path : list_hook_programs(cell)) {
        const setup::FileInfo* file = host.find_file(path);
        if (file && (file->attributes.mode & 0111) != 0) continue;
        if (!file && !host.is_caller_root) {
            diagnostics.skipped_checks.push_back(path + ": it is missing, or only root can see it");
        } else {
            diagnostics.add_problem(
                fmt::format("execd is configured to run {}, which is missing or not executable", path),
                "restore it, or remove it from the configuration");
        }
    }
    if (!host.config.hooks_enabled) {
        diagnostics.add_problem("the data file lacks HOOKS=yes, so users outside any job can take GPUs",
                                "set that key, as gpualloc --setup does");
    }
    for (const setup::ProfileScript& script : host.get_profile_scripts()) {
        if (host.has_file(script.get_path())) continue;
        diagnostics.add_problem(fmt::format("{} lacks {}, so a qlogin shell does not get its GPU variables",
                                            script.directory, script.name),
                                host.has_file(script.source_path)
                                    ? setup::setup_command
                                    : fmt::format("copy share/{} there from the source", script.name));
    }
}

/// A site's prolog runs after the wrapper, so its lines in the job's `environment` file take precedence.
void diagnose_site_prologs(const setup::HostState& host, const CellConfig& cell,
                           setup::Diagnostics& diagnostics) {
    CellConfig prologs{.global = {{"prolog", cell.get_effective_setting("prolog")}}};
    for (const Settings& queue : cell.queues)
        prologs.queues.push_back({{"prolog", get_setting(queue, "prolog")}});
    for (const std::string& path : list_hook_programs(prologs)) {
        const std::string script = host.get_contents(path);
        if (!script.starts_with("#!") || script.find("/environment") == std::string::npos) continue;
        const bool sets_devices = std::ranges::any_of(text::split(script, "\n"), [](std::string_view line) {
            const std::string_view code = line.substr(0, line.find('#'));
            return code.find("_VISIBLE_DEVICES=") != std::string_view::npos ||
                   code.find("SGE_GPU=") != std::string_view::npos;
        });
        if (!sets_devices) continue;
        diagnostics.add_problem(fmt::format("the prolog {} overwrites the job's GPU variables", path),
                                "remove the lines that assign GPUs from it");
    }
}

/// Only Open Cluster Scheduler 9.1 and later have binding_params, and they use systemd by default.
void diagnose_systemd_scopes(const setup::HostState& host, const CellConfig& cell,
                             setup::Diagnostics& diagnostics) {
    if (!host.is_isolation_tested || !host.is_booted_with_systemd || !cell.global.contains("binding_params"))
        return;
    const std::string parameters = text::to_lower(cell.get_effective_setting("execd_params"));
    for (const std::string_view parameter : text::split(parameters, ", ")) {
        if (parameter == "enable_systemd=false" || parameter == "enable_systemd=0") return;
    }
    diagnostics.add_problem(
        "the scheduler can move jobs to systemd scopes, where device isolation (FENCE) does not apply",
        "add ENABLE_SYSTEMD=false to execd_params, or put FENCE=no in the data file");
}

void diagnose_sensor(const setup::HostState& host, const CellConfig& cell, bool is_execd_running,
                     setup::Diagnostics& diagnostics) {
    const bool has_sensor = has_our_sensor(host, cell);
    if (!has_sensor && needs_load_sensor(host.config, cell)) {
        diagnostics.add_problem(
            "no load sensor tells the scheduler about GPUs that are drained, faulty or used outside jobs",
            setup::setup_command);
    } else if (has_sensor && is_execd_running &&
               !cell.load_values.contains(host.config.resources.front().name)) {
        diagnostics.add_problem(
            "the load sensor has not reported, so execd may not have its configuration yet",
            "wait three load reports; then see execd's messages file, and restart execd");
    }
}

bool is_resource_offered(const CellConfig& cell, const std::string& name) {
    const auto is_offered_by_queue = [&](const Settings& queue) {
        return parse_assignments(get_setting(queue, "complex_values")).contains(name);
    };
    return cell.capacities.contains(name) || cell.load_values.contains(name) ||
           std::ranges::any_of(cell.queues, is_offered_by_queue);
}

void diagnose_ratio_rule(const setup::HostState& host, const CellConfig& cell,
                         setup::Diagnostics& diagnostics) {
    const std::string& name = host.config.resources.front().name;
    const Complex* complex = cell.find_complex(name);
    if (complex && complex->consumable_type && is_resource_offered(cell, name)) {
        diagnostics.add_problem(
            fmt::format("the ratio rule (CPU=) is mixed with the consumable {}: jobs get GPUs that the "
                        "scheduler counts as free",
                        name),
            fmt::format("put RESOURCE={0} in {1}, or offer no {0} on this host", name, host.data_path));
    }
    const int configured_slot_count = *host.config.slot_count;
    if (cell.count_slots() > configured_slot_count) {
        diagnostics.add_problem(
            fmt::format(
                "the queues have {} slots here, but CPU={}, so a job can start with no GPU left for it",
                cell.count_slots(), configured_slot_count),
            "correct CPU=, or " +
                format_capacity_command("slots", std::to_string(configured_slot_count), cell.host_name));
    }
}

void diagnose_resource(const Resource& resource, const Node& node, const CellConfig& cell,
                       setup::Diagnostics& diagnostics) {
    const Complex* complex = cell.find_complex(resource.name);
    if (!complex) {
        diagnostics.add_problem("the cell has no complex " + resource.name, setup::setup_command);
    } else if (complex->name != resource.name) {
        diagnostics.add_problem(
            fmt::format("{} is only a shortcut, and job records contain the full name", resource.name),
            fmt::format("name it {} in RESOURCE=", complex->name));
    } else if (!complex->can_count_gpus()) {
        diagnostics.add_problem(fmt::format("the complex {} is not a numeric consumable", resource.name),
                                "make it one with qconf -mc, or give RESOURCE= another name");
    } else if (const auto problem = diagnose_rsmap_ids(resource, node, cell)) {
        diagnostics.problems.push_back(*problem);
    } else if (const std::string value = compute_capacity_correction(resource, node, cell); !value.empty()) {
        const std::string capacity = get_setting(cell.capacities, resource.name);
        diagnostics.add_problem(
            fmt::format("this host's capacity of {} is {}, but it has {} such GPUs", resource.name,
                        capacity.empty() ? "not set" : capacity, get_resource_gpus(resource, node).size()),
            format_capacity_command(resource.name, value, cell.host_name));
    }
}

void diagnose_subordinate_queues(const Config& config, const CellConfig& cell,
                                 setup::Diagnostics& diagnostics) {
    for (const Settings& queue : cell.queues) {
        const std::string subordinates = get_setting(queue, "subordinate_list");
        if (subordinates.empty()) continue;
        const std::string description =
            fmt::format("{} suspends its subordinate {}, whose jobs keep their GPUs",
                        get_setting(queue, "qname"), subordinates);
        if (config.uses_ratio_rule()) {
            diagnostics.add_problem(
                description + ", so under the ratio rule its own jobs are requeued",
                "count GPUs with a consumable (RESOURCE=gpu), or clear subordinate_list here");
        } else {
            diagnostics.notes.push_back(description + "; a job that needs those GPUs waits");
        }
    }
}

void diagnose_missing_cell(const Inspection& inspection, setup::Diagnostics& diagnostics) {
    const setup::HostState& host = inspection.host;
    if (const auto& error = inspection.cell_error) {
        diagnostics.skipped_checks.push_back(fmt::format("Grid Engine: {}", error->what()));
        // A host need not be an administrative host, except during --setup.
        const bool is_expected = error->get_code() == ErrorCode::permission_denied;
        if (inspection.is_qconf_untrusted) {
            diagnostics.add_problem(error->what(),
                                    "make qconf and its directories writable only by root and "
                                    "Grid Engine's admin user");
        } else if (host.is_caller_root && !is_expected) {
            diagnostics.add_problem("the cell's configuration cannot be read", "make qconf -sconf work here");
        }
    } else if (host.config.hooks_enabled && (host.is_caller_root || !host.has_hidepid)) {
        diagnostics.add_problem("HOOKS=yes, but no sge_execd runs here, so only root can get a GPU",
                                "start execd, or remove that key from " + host.data_path);
    }
}

}  // namespace

bool expects_hooks(const Inspection& inspection) {
    return inspection.host.config.hooks_enabled || (inspection.cell && inspection.host.directory.empty());
}

void diagnose_cell(const Inspection& inspection, setup::Diagnostics& diagnostics) {
    if (!inspection.cell) return diagnose_missing_cell(inspection, diagnostics);
    const setup::HostState& host = inspection.host;
    const CellConfig& cell = *inspection.cell;
    if (expects_hooks(inspection)) {
        diagnose_hook_settings(host, cell, diagnostics);
        diagnose_hook_files(host, cell, diagnostics);
        if (inspection.wrapper_error)
            diagnostics.add_problem(*inspection.wrapper_error,
                                    "reinstall gpualloc, then run gpualloc --setup");
        diagnose_site_prologs(host, cell, diagnostics);
        diagnose_systemd_scopes(host, cell, diagnostics);
        diagnose_sensor(host, cell, inspection.commands.is_execd_running, diagnostics);
    }
    if (host.config.uses_ratio_rule()) {
        diagnose_ratio_rule(host, cell, diagnostics);
    } else if (const auto problem = diagnose_resource_choice(host, cell)) {
        diagnostics.problems.push_back(*problem);
    } else {
        for (const Resource& resource : select_resources(host.config, cell))
            diagnose_resource(resource, host.node, cell, diagnostics);
    }
    for (const std::string& key : find_missing_data_keys(host.config, cell))
        diagnostics.add_problem("the data file disagrees with the cell's complex", "set " + key + " there");
    diagnose_subordinate_queues(host.config, cell, diagnostics);
}

}  // namespace gpualloc::grid_engine
