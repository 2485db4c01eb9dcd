// The --drain and --resume commands.
#include "gpualloc/cli/commands/drain.hpp"

#include <fmt/format.h>

#include "gpualloc/alloc/drain.hpp"
#include "gpualloc/base/log.hpp"
#include "gpualloc/cli/commands/local_context.hpp"
#include "gpualloc/cli/output/stdout_writer.hpp"
#include "gpualloc/scheduler/grid_engine/capacity.hpp"
#include "gpualloc/scheduler/grid_engine/grid_engine_scheduler.hpp"

namespace gpualloc::cli {
namespace {

std::vector<std::string> format_drain_result(const alloc::DrainResult& result, const Options& options) {
    const std::string& gpu_name = options.gpu_name;
    if (result.card_remains_drained) return {fmt::format("GPU {} stays drained with its card", gpu_name)};
    if (!options.drain_reason) return {fmt::format("GPU {} is no longer drained", gpu_name)};
    std::vector<std::string> lines{fmt::format("GPU {} is drained", gpu_name)};
    for (const std::string& grant_id : result.grant_ids) {
        lines.push_back(fmt::format("{} keeps GPU {} until its grant ends", grant_id, gpu_name));
    }
    return lines;
}

/// Records the change in syslog.
void log_drain_change(const Options& options) {
    log::info(options.drain_reason
                  ? fmt::format("GPU {} is drained: {}", options.gpu_name, *options.drain_reason)
                  : fmt::format("GPU {} is no longer drained", options.gpu_name));
}

}  // namespace

void run_drain_or_resume(const Options& options) {
    grid_engine::GridEngineScheduler grid_engine_scheduler;
    alloc::NodeContext context = open_local_context(options.directory, grid_engine_scheduler);
    const alloc::DrainResult result = alloc::set_drain(context, options.gpu_name, options.drain_reason);
    log_drain_change(options);
    print_lines(format_drain_result(result, options));
    print_lines(grid_engine::list_capacity_hints(context.get_config(), result.node,
                                                 context.get_state().get_node_name()));
}

}  // namespace gpualloc::cli
