// The prolog and the epilog. They run with privileges in the submitter's environment, and so discard it.
//
// `directory` is the value of --dir, or empty. Both throw ErrorCode::permission_denied unless a shepherd
// started them as root or as Grid Engine's admin user.
#pragma once

#include <string>

namespace gpualloc::grid_engine {

/// Allocates the job's GPUs, isolates it, and sets its variables.
void run_prolog(const std::string& directory);
/// Kills the job's remaining processes if it is isolated, and releases its grant.
void run_epilog(const std::string& directory);

}  // namespace gpualloc::grid_engine
