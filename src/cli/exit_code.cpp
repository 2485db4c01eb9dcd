// Maps an error to the exit code of the command that failed.
#include "gpualloc/cli/exit_code.hpp"

#include <sysexits.h>

#include "gpualloc/scheduler/grid_engine/hooks/exit_codes.hpp"

namespace gpualloc::cli {

int get_exit_code(Command command, ErrorCode error_code) {
    // A failed epilog would put the queue in the error state. The next call reaps the grant anyway.
    if (command == Command::epilog) return EX_OK;
    if (command == Command::shepherd) return grid_engine::get_shepherd_exit_code(error_code);
    if (command == Command::prolog) return grid_engine::get_prolog_exit_code(error_code);
    switch (error_code) {
        case ErrorCode::temporarily_unavailable: return EX_TEMPFAIL;
        case ErrorCode::unsatisfiable: return EX_UNAVAILABLE;
        case ErrorCode::usage: return EX_USAGE;
        case ErrorCode::permission_denied: return EX_NOPERM;
        case ErrorCode::config: return EX_CONFIG;
        case ErrorCode::state: break;
    }
    return EX_IOERR;
}

}  // namespace gpualloc::cli
