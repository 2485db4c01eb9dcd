// A process identity that stays unique when PIDs are reused.
#pragma once

#include <compare>
#include <cstdint>
#include <cstdlib>

namespace gpualloc {

/// Identifies a process within one boot and PID namespace. Orders by start time, then by PID.
struct ProcessId {
    std::uint64_t start_ticks = 0;  ///< clock ticks since boot
    int pid = 0;                    ///< 0: no process

    auto operator<=>(const ProcessId&) const = default;
};

/// Returns true if `first` was created before `second`. Within one clock tick the PIDs decide. PIDs wrap
/// around at 32768 or later, so a difference of more than half of that means that the counter wrapped.
inline bool started_before(ProcessId first, ProcessId second) {
    constexpr int wraparound_distance = 16384;
    const bool has_wrapped =
        first.start_ticks == second.start_ticks && std::abs(first.pid - second.pid) > wraparound_distance;
    return has_wrapped ? first.pid > second.pid : first < second;
}

}  // namespace gpualloc
