// The --status and --history commands.
#pragma once

#include "gpualloc/cli/options.hpp"

namespace gpualloc::cli {

void run_status(const Options& options);
void run_history(const Options& options);

}  // namespace gpualloc::cli
