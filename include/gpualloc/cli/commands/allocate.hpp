// The commands that yield GPUs: an allocation, --current and --rank.
#pragma once

#include "gpualloc/cli/options.hpp"

namespace gpualloc::cli {

// Each prints the GPUs in the requested format or, if there is a "--", executes the program on them.
void run_allocate(const Options& options);
void run_current(const Options& options);
void run_rank(const Options& options);

}  // namespace gpualloc::cli
