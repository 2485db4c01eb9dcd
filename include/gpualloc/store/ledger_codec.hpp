// Serializes and parses the ledger. gpualloc-formats(5) describes each record.
//
// Site scripts read ALLOC, JOBID and STAMP, so no other record uses those names, and a step is not a JOBID.
// The first line is VERSION and the last is END, so a truncated file is detected as corrupt.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "gpualloc/core/ledger.hpp"

namespace gpualloc::store {

constexpr std::size_t max_ledger_bytes = std::size_t{16} << 20;

/// Throws ErrorCode::state if `ledger` has a value that parse_ledger would reject.
std::string format_ledger(const Ledger& ledger);
/// Also accepts a ledger that a site's own scripts wrote. Throws ErrorCode::state, naming `path` and the
/// line, if it is corrupt.
Ledger parse_ledger(std::string_view contents, const std::string& path);
/// Returns the grants that can be recovered from a possibly corrupt ledger. format_ledger accepts them.
Ledger salvage_ledger(std::string_view contents);
/// The stored and displayed name: "foreign", "hook", "job" or "user".
std::string_view get_grant_kind_name(GrantKind kind);

}  // namespace gpualloc::store
