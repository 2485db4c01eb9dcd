// Reads the state of this host together with the configuration of its cell, for --setup and --check.
#include "gpualloc/scheduler/grid_engine/setup/cell_inspection.hpp"

#include <fmt/format.h>

#include "gpualloc/alloc/node_context.hpp"
#include "gpualloc/os/procfs.hpp"
#include "gpualloc/scheduler/grid_engine/grid_engine_scheduler.hpp"
#include "gpualloc/scheduler/grid_engine/setup/hook_config.hpp"
#include "gpualloc/scheduler/grid_engine/setup/qconf.hpp"
#include "gpualloc/setup/host_inspection.hpp"

namespace gpualloc::grid_engine {
namespace {

void inspect_cell(Inspection& inspection) {
    const auto commands = find_host_commands();
    if (!commands) return;
    inspection.commands = *commands;
    if (commands->admin_uid && !commands->directory.empty()) {
        const auto trust_error = setup::capture_error(
            [&] { require_trusted_program(commands->directory + "/qconf", *commands->admin_uid); });
        inspection.is_qconf_untrusted = trust_error.has_value();
        if (trust_error) throw Error(*trust_error);
    }
    inspection.cell = read_cell_config(*commands);
    if (!inspection.cell) return;
    for (const std::string& path : list_hook_programs(*inspection.cell))
        setup::inspect_text_file(inspection.host, path);
}

}  // namespace

Inspection inspect_host_and_cell(const std::string& directory) {
    GridEngineScheduler scheduler;
    auto context =
        alloc::NodeContext::open({.directory = directory, .is_read_only = true}, scheduler, os::get_procfs());
    const setup::SchedulerFiles scheduler_files{
        .link_names = {shepherd_link_name}, .launcher_paths = {sensor_launcher_path, shepherd_launcher_path}};
    Inspection inspection{.host = setup::inspect_host(context, scheduler_files)};
    inspection.cell_error = setup::capture_error([&] { inspect_cell(inspection); });
    if (inspection.cell || inspection.host.config.hooks_enabled) setup::inspect_isolation(inspection.host);
    return inspection;
}

std::string describe_host(const Inspection& inspection) {
    const std::size_t gpu_count = get_allocatable_gpus(inspection.host.node).size();
    return fmt::format(
        "{} with {} GPU{}",
        inspection.cell ? "a Grid Engine execution host" : "a machine without Grid Engine's execd,",
        gpu_count, gpu_count == 1 ? "" : "s");
}

}  // namespace gpualloc::grid_engine
