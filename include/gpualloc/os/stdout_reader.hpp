// Finds the ancestor on whose behalf this process runs.
//
// The parent of $(program) is often a subshell or wrapper that exits immediately, whereas the subshell in
// ( X=$(program); work ) & keeps running. The process that reads the stdout pipe distinguishes the two.
//
// The functions take this process's ancestry and return an index into it, or nullopt if no ancestor
// qualifies.
#pragma once

#include <cstddef>
#include <optional>

#include "gpualloc/os/process_source.hpp"

namespace gpualloc::os {

/// Returns the ancestor that captures our stdout. If none does, returns find_invoking_ancestor().
std::optional<std::size_t> find_stdout_reader(const Ancestry& ancestry);
/// Returns the shell that runs ancestry[script_index] in a command substitution, and so receives its output.
std::optional<std::size_t> find_capturing_shell(const Ancestry& ancestry, std::size_t script_index);
/// Returns the nearest ancestor that is neither a wrapper such as timeout nor the subshell of a $(...).
std::optional<std::size_t> find_invoking_ancestor(const Ancestry& ancestry);

}  // namespace gpualloc::os
