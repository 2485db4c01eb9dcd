// The --check command.
#pragma once

#include <string>

namespace gpualloc::cli {

/// Prints each problem of this host with its fix, and then throws ErrorCode::config if there was any.
/// `directory` is the value of --dir, or empty for the installed directories.
void run_check(const std::string& directory);

}  // namespace gpualloc::cli
