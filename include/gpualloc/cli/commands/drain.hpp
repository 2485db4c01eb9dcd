// The --drain and --resume commands.
#pragma once

#include "gpualloc/cli/options.hpp"

namespace gpualloc::cli {

/// Drains options.gpu_name, or resumes it if there is no options.drain_reason. Prints the result, and the
/// qconf commands that update the capacity in Grid Engine.
void run_drain_or_resume(const Options& options);

}  // namespace gpualloc::cli
