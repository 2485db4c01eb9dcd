// Scans a command line for its command and output format, without validating it.
#pragma once

#include <span>

#include "gpualloc/cli/options.hpp"

namespace gpualloc::cli {

/// Command-line arguments, as in argv.
using ArgumentList = std::span<const char* const>;

/// Accepts any `argv`, because even a usage error must be reported in the requested format and with the
/// command's exit code. An unsupported format yields the command's default.
Invocation scan_invocation(ArgumentList argv);

/// Returns the arguments between the program name and the first "--".
ArgumentList get_option_args(ArgumentList argv);

}  // namespace gpualloc::cli
