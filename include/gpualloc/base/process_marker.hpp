// Markers, which identify the descendants of a process. os/process_marker explains how they are stored.
#pragma once

#include <cstdint>

namespace gpualloc {

/// A number that a process passes on to all its descendants, and that any user can read.
using ProcessMarker = std::uint64_t;

constexpr ProcessMarker no_marker = 0;
/// All markers have this most significant byte, which distinguishes them from a limit that someone has set.
constexpr ProcessMarker marker_prefix = ProcessMarker{0x47} << 56;
/// Marks gpualloc's own supervising processes, which use no GPU.
constexpr ProcessMarker supervisor_marker = marker_prefix;

/// The consecutive markers that one process has had while it held a grant.
struct MarkerRange {
    ProcessMarker first = no_marker;
    ProcessMarker last = no_marker;

    [[nodiscard]] bool contains(ProcessMarker marker) const {
        return marker != no_marker && marker >= first && marker <= last;
    }
    bool operator==(const MarkerRange&) const = default;
};

}  // namespace gpualloc
