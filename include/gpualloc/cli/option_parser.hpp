// Parses and validates a command line against the option table.
#pragma once

#include "gpualloc/cli/invocation.hpp"
#include "gpualloc/cli/options.hpp"

namespace gpualloc::cli {

/// `invocation` is the result of scan_invocation(argv). Throws ErrorCode::usage if `argv` is invalid, unless
/// it contains --help.
Options parse_options(ArgumentList argv, const Invocation& invocation);

}  // namespace gpualloc::cli
