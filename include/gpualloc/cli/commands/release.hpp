// The gpufree command.
#pragma once

#include "gpualloc/cli/options.hpp"

namespace gpualloc::cli {

/// Releases the grants named by --job or --pid, or else those of the calling shell.
void run_release(const Options& options);

}  // namespace gpualloc::cli
