// Converts a ledger of version 1, which stores a request as text, to the fields of version 2.
#pragma once

#include "gpualloc/core/ledger.hpp"

namespace gpualloc::store {

/// Removes request= from the unknown fields of each grant. For a shell's grant, parses it into the filter.
void upgrade_version1_ledger(Ledger& ledger);

}  // namespace gpualloc::store
