// --repair: rebuilds the ledger and reports the grants that it contains.
#include "gpualloc/cli/commands/repair.hpp"

#include <fmt/format.h>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/cli/commands/local_context.hpp"
#include "gpualloc/cli/output/owner_name.hpp"
#include "gpualloc/cli/output/stdout_writer.hpp"
#include "gpualloc/scheduler/grid_engine/grid_engine_scheduler.hpp"

namespace gpualloc::cli {

std::vector<std::string> format_repair_result(const alloc::RepairResult& result) {
    std::vector<std::string> lines;
    if (!result.backup_path.empty()) lines.push_back("kept the old ledger as " + result.backup_path);
    for (const Grant& grant : result.ledger.grants) {
        if (grant.parent_id.empty() && !grant.gpus.empty()) {
            lines.push_back(fmt::format("{} has GPU {}", grant.id, text::format_ranges(grant.gpus)));
        }
    }
    for (const alloc::UnknownHolder& holder : result.unknown_holders) {
        lines.push_back(fmt::format("unknown holder: PID {} ({}, {}) had a grant, but its GPUs are unknown",
                                    holder.pid, format_owner_cell(holder.uid), holder.command));
    }
    const std::string usage = fmt::format("{} of {} GPUs in use", result.ledger.get_granted_gpus().size(),
                                          result.allocatable_gpu_count);
    if (result.unknown_holders.empty()) {
        lines.push_back(fmt::format("{} is valid, with {}", result.ledger_path, usage));
    } else {
        lines.push_back(
            fmt::format("{} may be incomplete, with {}; end each unknown holder, or run gpualloc --pid PID "
                        "--devices LIST for it",
                        result.ledger_path, usage));
    }
    return lines;
}

void run_repair(const std::string& directory) {
    grid_engine::GridEngineScheduler grid_engine_scheduler;
    alloc::NodeContext context = open_local_context(directory, grid_engine_scheduler);
    print_lines(format_repair_result(alloc::repair_ledger(context, /*adopt_if_absent=*/true)));
}

}  // namespace gpualloc::cli
