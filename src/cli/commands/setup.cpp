// The --setup command, and --setup --undo, which the undo script runs.
#include "gpualloc/cli/commands/setup.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <exception>
#include <utility>
#include <vector>

#include "gpualloc/alloc/node_context.hpp"
#include "gpualloc/alloc/recovery.hpp"
#include "gpualloc/base/error.hpp"
#include "gpualloc/base/log.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/cli/commands/repair.hpp"
#include "gpualloc/cli/output/stdout_writer.hpp"
#include "gpualloc/os/file_descriptor.hpp"
#include "gpualloc/os/procfs.hpp"
#include "gpualloc/scheduler/grid_engine/grid_engine_scheduler.hpp"
#include "gpualloc/scheduler/grid_engine/setup/cell_inspection.hpp"
#include "gpualloc/scheduler/grid_engine/setup/cell_plan.hpp"
#include "gpualloc/scheduler/grid_engine/setup/cell_steps.hpp"
#include "gpualloc/setup/diagnostics.hpp"
#include "gpualloc/setup/install_plan.hpp"
#include "gpualloc/setup/permission_steps.hpp"
#include "gpualloc/setup/undo_script.hpp"

namespace gpualloc::cli {
namespace {

constexpr std::size_t max_undo_records_bytes = std::size_t{16} << 20;

struct SetupPlan {
    setup::SetupSteps install_steps;
    grid_engine::CellPlan cell;

    [[nodiscard]] bool is_empty() const { return install_steps.empty() && cell.steps.empty(); }
};

/// Throws if the result would not work on this host.
SetupPlan make_setup_plan(const grid_engine::Inspection& inspection) {
    setup::require_installable(inspection.host);
    if (inspection.cell_error) throw Error(*inspection.cell_error);
    SetupPlan plan{setup::plan_install(inspection.host)};
    if (inspection.cell) {
        setup::require_hooks_supported(inspection.host);
        plan.cell = grid_engine::plan_cell_setup(inspection.host, *inspection.cell, inspection.commands);
    }
    return plan;
}

void print_setup_steps(const setup::SetupSteps& steps) {
    std::vector<std::string> lines;
    for (const auto& step : steps) {
        const std::string description = step->describe();
        std::string_view prefix = "  - ";
        for (const std::string_view line : text::split(description, "\n"))
            lines.push_back(fmt::format("{}{}", std::exchange(prefix, "    "), line));
        const std::string undo_description = step->describe_undo();
        if (log::is_verbose() && !undo_description.empty())
            lines.push_back("      undo: " + undo_description);
    }
    print_lines(lines);
}

void print_setup_plan(const grid_engine::Inspection& inspection, const SetupPlan& plan) {
    const setup::HostState& host = inspection.host;
    print_lines({fmt::format("{} is {}. {}", host.node_name, grid_engine::describe_host(inspection),
                             plan.is_empty() ? "It is set up already." : "The plan:")});
    print_setup_steps(plan.install_steps);
    print_setup_steps(plan.cell.steps);
    if (inspection.cell && !plan.is_empty()) print_lines({"  - add the running jobs to the ledger"});
    if (host.is_slurm_node) print_lines({fmt::format("note: {}", setup::slurm_node_note)});
    for (const std::string& note : plan.cell.notes) print_lines({"note: " + note});

    // An empty plan does not rewrite the script.
    const std::string script_path = host.get_undo_script_path();
    if (plan.is_empty() && setup::has_history_deletion_command(host.get_contents(script_path))) {
        print_lines(
            {fmt::format("note: {0} is from an earlier version and deletes the history; to keep it, "
                         "copy {1}/*.history* before you run that script",
                         script_path, store::installed_persistent_directory)});
    }
}

void require_setup_confirmation() {
    if (::isatty(STDIN_FILENO) == 0)
        throw Error(ErrorCode::usage, "nothing was changed; add --yes to proceed");
    os::write_all(STDERR_FILENO, "Proceed? [y/N] ");
    std::array<char, 64> line{};
    const std::string reply =
        std::fgets(line.data(), line.size(), stdin) ? text::to_lower(text::trim(line.data())) : "";
    if (reply != "y" && reply != "yes") throw Error(ErrorCode::usage, "nothing was changed");
}

/// Opens a new context, because the steps change the data file and the state directories.
alloc::RepairResult repair_installed_ledger() {
    grid_engine::GridEngineScheduler scheduler;
    auto context = alloc::NodeContext::open({}, scheduler, os::get_procfs());
    return alloc::repair_ledger(context);
}

void apply_setup_plan(const grid_engine::Inspection& inspection, const SetupPlan& plan) {
    const setup::HostState& host = inspection.host;
    const std::string script_path = host.get_undo_script_path();
    setup::UndoScript undo_script(script_path, host.binary_path, host.get_contents(script_path));
    for (const auto& step : plan.install_steps) undo_script.record_and_apply(*step);
    // The first hook adopts the running jobs only if there is no ledger. An existing ledger must therefore
    // have them before the hooks are enabled.
    if (inspection.cell && host.has_file(host.get_ledger_path())) repair_installed_ledger();
    for (const auto& step : plan.cell.steps) undo_script.record_and_apply(*step);
    print_lines(format_repair_result(repair_installed_ledger()));

    // The script is not indented, because the end of a here-document must start its line.
    std::vector<std::string> lines{"Done; now run gpualloc --check.",
                                   fmt::format("To undo it, run sh {}, which is:", script_path)};
    const std::string script = undo_script.format_contents();
    for (const std::string_view line : text::split(script, "\n")) lines.emplace_back(line);
    print_lines(lines);
}

std::string read_undo_records() {
    if (::isatty(STDIN_FILENO) != 0) {
        throw Error(ErrorCode::usage,
                    fmt::format("--undo reads undo records from standard input; run sh {}/NODE.undo instead",
                                store::installed_config_directory));
    }
    std::string records;
    if (!os::read_all(STDIN_FILENO, records, max_undo_records_bytes))
        os::throw_errno("cannot read the undo records");
    return records;
}

}  // namespace

void run_setup(const std::string& directory, bool assume_yes) {
    if (!directory.empty())
        throw Error(ErrorCode::usage, "--dir and GPUALLOC_DIR need no set-up; omit them to set up this host");
    if (::getuid() != 0)
        throw Error(ErrorCode::permission_denied,
                    "only root can set this host up; anyone can run gpualloc --check");
    const grid_engine::Inspection inspection = grid_engine::inspect_host_and_cell("");
    const SetupPlan plan = make_setup_plan(inspection);
    print_setup_plan(inspection, plan);
    if (plan.is_empty()) return;
    if (!assume_yes) require_setup_confirmation();
    apply_setup_plan(inspection, plan);
}

void run_setup_undo() {
    if (::getuid() != 0) throw Error(ErrorCode::permission_denied, "only root can undo --setup");
    const setup::SetupSteps steps =
        setup::parse_undo_records(read_undo_records(), grid_engine::get_undo_record_parsers());
    if (steps.empty()) {
        throw Error(ErrorCode::usage, fmt::format("standard input has no undo records; run sh {}/NODE.undo",
                                                  store::installed_config_directory));
    }
    for (const auto& step : steps) {
        print_lines({step->describe_undo()});
        try {
            step->undo();
        } catch (const std::exception& error) {
            throw Error(ErrorCode::state,
                        fmt::format("stopped at \"{}\": {}; correct that, then run the undo script again",
                                    step->describe_undo(), error.what()));
        }
    }
    if (setup::has_history_files(store::installed_persistent_directory))
        print_lines({fmt::format("The history is kept in {}.", store::installed_persistent_directory)});
}

}  // namespace gpualloc::cli
