// The markers of a process that holds several grants.
//
// A process has one marker at a time, and a program that it starts may use any grant that it holds at that
// moment. So each change to its grants increments its marker, and extends the range of every grant that it
// keeps.
#pragma once

#include "gpualloc/core/ledger.hpp"

namespace gpualloc {

/// Returns the marker that `requester` must have, or no_marker if it is the requester of no marked grant.
ProcessMarker find_latest_marker(const Ledger& ledger, ProcessId requester);

/// Increments the marker of `requester` in all its grants. Returns the new marker, or no_marker if it has
/// none.
ProcessMarker advance_marker(Ledger& ledger, ProcessId requester);

/// Call this before adding `new_grant`. Each of its requesters that has other grants continues their
/// sequence.
void continue_marker_sequences(Ledger& ledger, Grant& new_grant);

/// Returns false if `grant` has markers and `marker` is not in their sequence, for example because the
/// requester has reset its limits. Its later programs would not be found.
bool is_marker_intact(const Grant& grant, ProcessMarker marker);

}  // namespace gpualloc
