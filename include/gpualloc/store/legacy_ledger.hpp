// Parses a ledger that a site's own scripts wrote: ALLOC, JOBID and STAMP records, comments and separators.
#pragma once

#include <string_view>

#include "gpualloc/core/ledger.hpp"

namespace gpualloc::store {

/// All grants are GrantKind::imported. GPUs in ALLOC that no JOBID lists become a grant named "unnamed".
/// Throws ParseError.
Ledger parse_legacy_ledger(std::string_view contents);

}  // namespace gpualloc::store
