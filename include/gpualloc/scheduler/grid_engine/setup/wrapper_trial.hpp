// Runs the installed shepherd wrapper as execd does, to prove that it starts.
#pragma once

#include <optional>
#include <string>

namespace gpualloc::grid_engine {

/// Runs `path` outside any job, with the arguments of each scheduler version: none, and -bg. Returns its
/// output unless it got as far as looking for its job. Requires root, and a `path` that has passed the trust
/// check.
std::optional<std::string> find_wrapper_start_error(const std::string& path);

}  // namespace gpualloc::grid_engine
