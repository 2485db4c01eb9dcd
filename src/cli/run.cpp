// The entry point: parses the command line, runs the command, and reports any failure.
#include "gpualloc/cli/run.hpp"

#include <unistd.h>

#include <cstdlib>

#include "gpualloc/base/log.hpp"
#include "gpualloc/cli/commands/allocate.hpp"
#include "gpualloc/cli/commands/check.hpp"
#include "gpualloc/cli/commands/drain.hpp"
#include "gpualloc/cli/commands/release.hpp"
#include "gpualloc/cli/commands/repair.hpp"
#include "gpualloc/cli/commands/setup.hpp"
#include "gpualloc/cli/commands/status.hpp"
#include "gpualloc/cli/exit_code.hpp"
#include "gpualloc/cli/help.hpp"
#include "gpualloc/cli/option_parser.hpp"
#include "gpualloc/cli/output/assignment_output.hpp"
#include "gpualloc/cli/output/stdout_writer.hpp"
#include "gpualloc/os/exec.hpp"
#include "gpualloc/os/file_descriptor.hpp"
#include "gpualloc/scheduler/grid_engine/hooks/load_sensor.hpp"
#include "gpualloc/scheduler/grid_engine/hooks/prolog_epilog.hpp"
#include "gpualloc/scheduler/grid_engine/hooks/shepherd_wrapper.hpp"
#include "gpualloc/store/state_directory.hpp"

namespace gpualloc::cli {
namespace {

bool is_hook_command(Command command) {
    return command == Command::prolog || command == Command::epilog || command == Command::shepherd ||
           command == Command::load_sensor;
}

bool prints_assignment(const Invocation& invocation) {
    const Command command = invocation.command;
    return !invocation.has_program &&
           (command == Command::allocate || command == Command::current || command == Command::rank);
}

/// Uses GPUALLOC_DIR as the default for --dir. A hook ignores it because the submitter controls its
/// environment, and an installed node ignores it because it would give the caller a private ledger.
void apply_directory_variable(Options& options) {
    const char* directory = std::getenv("GPUALLOC_DIR");
    if (!directory || !options.directory.empty() || is_hook_command(options.invocation.command)) return;
    if (!store::is_installed()) options.directory = directory;
}

void dispatch_command(const Options& options) {
    const std::string& directory = options.directory;
    switch (options.invocation.command) {
        case Command::allocate: run_allocate(options); break;
        case Command::current: run_current(options); break;
        case Command::rank: run_rank(options); break;
        case Command::release: run_release(options); break;
        case Command::prolog: grid_engine::run_prolog(directory); break;
        case Command::epilog: grid_engine::run_epilog(directory); break;
        case Command::shepherd:
            grid_engine::run_shepherd_wrapper(directory, options.program_args, options.scheduler_args);
        case Command::load_sensor: grid_engine::run_load_sensor(directory); break;
        case Command::status: run_status(options); break;
        case Command::history: run_history(options); break;
        case Command::drain:
        case Command::resume: run_drain_or_resume(options); break;
        case Command::repair: run_repair(directory); break;
        case Command::check: run_check(directory); break;
        case Command::setup:
            if (options.undo_setup) {
                run_setup_undo();
            } else {
                run_setup(directory, options.assume_yes);
            }
            break;
        case Command::help:
            print_text(options.invocation.is_gpufree ? format_gpufree_help() : format_gpualloc_help());
            break;
        case Command::version: print_text("gpualloc " GPUALLOC_VERSION "\n"); break;
    }
}

/// Returns the exit code.
int report_failure(const Invocation& invocation, ErrorCode error_code, const char* message) {
    // `export X=$(gpualloc)` discards the exit code, and some programs see all GPUs if X is empty. A write
    // error is ignored, because stdout may be the cause of the failure.
    if (prints_assignment(invocation)) {
        os::write_all(STDOUT_FILENO, format_failed_assignment(invocation.format, message));
    }
    log::error(message);
    return get_exit_code(invocation.command, error_code);
}

}  // namespace

int run_command_line(ArgumentList argv) {
    const Invocation invocation = scan_invocation(argv);
    const Command command = invocation.command;
    if (is_hook_command(command) || command == Command::drain || command == Command::resume) {
        log::enable_syslog();
    }
    try {
        Options options = parse_options(argv, invocation);
        if (options.verbose) log::enable_verbose();
        apply_directory_variable(options);
        dispatch_command(options);
        return EXIT_SUCCESS;
    } catch (const Error& error) {
        return report_failure(invocation, error.get_code(), error.what());
    } catch (const os::ExecError& error) {
        const int exit_code = report_failure(invocation, ErrorCode::state, error.what());
        if (is_hook_command(command)) return exit_code;
        return os::ExecError::get_exit_status(error.code().value());
    } catch (const std::exception& error) {
        return report_failure(invocation, ErrorCode::state, error.what());
    }
}

}  // namespace gpualloc::cli
