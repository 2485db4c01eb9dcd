// The load sensor (--load-sensor): reports the host's GPU resources to execd.
#include "gpualloc/scheduler/grid_engine/hooks/load_sensor.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <vector>

#include "gpualloc/alloc/node_report.hpp"
#include "gpualloc/base/log.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/file_descriptor.hpp"
#include "gpualloc/os/system_info.hpp"
#include "gpualloc/scheduler/grid_engine/grid_engine_scheduler.hpp"
#include "gpualloc/scheduler/grid_engine/hooks/job_start.hpp"
#include "gpualloc/scheduler/grid_engine/load_value.hpp"

namespace gpualloc::grid_engine {
namespace {

/// Returns the load value of each resource. Updates `resources` from the data file first, so that they are
/// current even if a later operation throws.
std::vector<std::int64_t> measure_load_values(const std::string& directory,
                                              std::vector<Resource>& resources) {
    // execd starts its sensors in its spool directory. Anywhere else, a lost ledger cannot be rebuilt.
    const bool is_in_spool = ::access("active_jobs", F_OK) == 0;
    GridEngineScheduler scheduler(".");
    alloc::NodeContext context = open_hook_context(directory, scheduler);
    resources = context.get_config().resources;
    // No epilog runs on a slave host or after an interactive job.
    scheduler.clean_up_finished_jobs(context.get_config());

    const auto policy =
        is_in_spool ? alloc::MissingLedgerPolicy::rebuild_if_lost : alloc::MissingLedgerPolicy::reject;
    const alloc::NodeReport report = alloc::read_node_report(context, gpu::ProbeLevel::health, policy);
    std::vector<std::int64_t> values;
    values.reserve(resources.size());
    for (const Resource& resource : resources)
        values.push_back(compute_load_value(resource, report.node, report.ledger, report.strays));
    return values;
}

std::string format_load_report(const std::vector<Resource>& resources,
                               const std::vector<std::int64_t>& values) {
    const std::string host = os::get_host_name();
    std::string report = "begin\n";
    for (std::size_t index = 0; index < resources.size(); ++index)
        report += fmt::format("{}:{}:{}\n", host, resources[index].name, format_shares(values[index]));
    return report + "end\n";
}

}  // namespace

void run_load_sensor(const std::string& directory) {
    std::vector<Resource> resources = Config{}.resources;
    std::string previous_error;
    std::array<char, 256> line{};
    while (std::fgets(line.data(), line.size(), stdin) && text::trim(line.data()) != "quit") {
        std::vector<std::int64_t> values;
        try {
            values = measure_load_values(directory, resources);
            previous_error.clear();
        } catch (const std::exception& error) {
            values.assign(resources.size(), 0);
            if (previous_error != error.what()) log::info(error.what());
            previous_error = error.what();
        }
        if (!os::write_all(STDOUT_FILENO, format_load_report(resources, values))) return;
    }
}

}  // namespace gpualloc::grid_engine
