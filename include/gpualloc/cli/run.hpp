// The entry point: parses the command line, runs the command, and reports any failure.
#pragma once

#include "gpualloc/cli/invocation.hpp"

namespace gpualloc::cli {

/// Returns the exit code, unless the command replaces this process with another program.
int run_command_line(ArgumentList argv);

}  // namespace gpualloc::cli
