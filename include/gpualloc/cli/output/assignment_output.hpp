// Formats the stdout of an allocation, --current or --rank, on success and on failure.
#pragma once

#include <string>
#include <string_view>

#include "gpualloc/alloc/assignment.hpp"
#include "gpualloc/cli/options.hpp"

namespace gpualloc::cli {

std::string format_assignment(const alloc::Assignment& assignment, OutputFormat format);
/// Returns output that hides all GPUs from whatever reads it in `format`.
std::string format_failed_assignment(OutputFormat format, std::string_view error_message);

}  // namespace gpualloc::cli
