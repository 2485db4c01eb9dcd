// The --check command.
#include "gpualloc/cli/commands/check.hpp"

#include <fmt/format.h>

#include <vector>

#include "gpualloc/base/error.hpp"
#include "gpualloc/cli/output/stdout_writer.hpp"
#include "gpualloc/scheduler/grid_engine/setup/cell_diagnostics.hpp"
#include "gpualloc/scheduler/grid_engine/setup/cell_inspection.hpp"
#include "gpualloc/setup/diagnostics.hpp"

namespace gpualloc::cli {
namespace {

std::vector<std::string> format_diagnostics(const setup::Diagnostics& diagnostics) {
    std::vector<std::string> lines;
    for (const setup::Problem& problem : diagnostics.problems) {
        lines.push_back("problem: " + problem.description);
        lines.push_back("    fix: " + problem.fix);
    }
    for (const std::string& note : diagnostics.notes) lines.push_back("note: " + note);
    for (const std::string& check : diagnostics.skipped_checks) lines.push_back("not checked: " + check);
    return lines;
}

}  // namespace

void run_check(const std::string& directory) {
    const grid_engine::Inspection inspection = grid_engine::inspect_host_and_cell(directory);
    const setup::HostState& host = inspection.host;
    setup::Diagnostics diagnostics = setup::diagnose_host(host, grid_engine::expects_hooks(inspection));
    if (!host.config_error) grid_engine::diagnose_cell(inspection, diagnostics);
    print_lines(format_diagnostics(diagnostics));

    if (const std::size_t problem_count = diagnostics.problems.size(); problem_count > 0) {
        throw Error(ErrorCode::config, fmt::format("{} problem{} on {}", problem_count,
                                                   problem_count == 1 ? "" : "s", host.node_name));
    }
    print_lines({fmt::format(
        "No problem found on {}, {}.", host.node_name,
        inspection.cell_error ? "as far as it was checked" : grid_engine::describe_host(inspection))});
}

}  // namespace gpualloc::cli
