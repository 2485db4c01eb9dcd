// The --status and --history commands.
#include "gpualloc/cli/commands/status.hpp"

#include <unistd.h>

#include <cstdlib>
#include <ctime>

#include "gpualloc/alloc/node_report.hpp"
#include "gpualloc/cli/commands/local_context.hpp"
#include "gpualloc/cli/output/history_table.hpp"
#include "gpualloc/cli/output/json.hpp"
#include "gpualloc/cli/output/status_metrics.hpp"
#include "gpualloc/cli/output/status_table.hpp"
#include "gpualloc/cli/output/stdout_writer.hpp"
#include "gpualloc/scheduler/grid_engine/grid_engine_scheduler.hpp"

namespace gpualloc::cli {
namespace {

TableStyle detect_table_style() {
    const auto get_variable = [](const char* name) {
        const char* value = std::getenv(name);
        return std::string_view(value ? value : "");
    };
    const bool is_terminal = ::isatty(STDOUT_FILENO) != 0;
    const bool allows_colour = get_variable("NO_COLOR").empty() && get_variable("TERM") != "dumb";
    return {.has_utilisation_bars = is_terminal, .has_colour = is_terminal && allows_colour};
}

}  // namespace

void run_status(const Options& options) {
    grid_engine::GridEngineScheduler grid_engine_scheduler;
    alloc::NodeContext context = open_local_context(options.directory, grid_engine_scheduler);
    // Metrics replace a file only if the command succeeds, so a failure would leave stale values in it.
    const bool report_errors = options.invocation.format == OutputFormat::prometheus;
    const std::vector<alloc::NodeReport> reports =
        alloc::read_status_reports(context, options.all_nodes, report_errors);
    if (options.invocation.format == OutputFormat::json) {
        print_status_json(reports);
    } else if (options.invocation.format == OutputFormat::prometheus) {
        print_text(format_status_metrics(reports));
    } else {
        print_text(format_status_table(reports, detect_table_style(), std::time(nullptr)));
    }
}

void run_history(const Options& options) {
    grid_engine::GridEngineScheduler grid_engine_scheduler;
    alloc::NodeContext context = open_local_context(options.directory, grid_engine_scheduler);
    const HistoryReader read_entries = [&](const HistoryVisitor& visitor) {
        alloc::read_grant_history(context, visitor);
    };
    if (options.invocation.format == OutputFormat::json) {
        print_history_json(read_entries);
    } else {
        print_history_table(read_entries);
    }
}

}  // namespace gpualloc::cli
