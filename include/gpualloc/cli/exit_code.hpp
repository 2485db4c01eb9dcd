// Maps an error to the exit code of the command that failed.
#pragma once

#include "gpualloc/base/error.hpp"
#include "gpualloc/cli/options.hpp"

namespace gpualloc::cli {

/// Returns a code from sysexits.h, or for a hook the code that makes Grid Engine requeue or fail the job.
int get_exit_code(Command command, ErrorCode error_code);

}  // namespace gpualloc::cli
