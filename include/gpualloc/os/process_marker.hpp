// Stores a process's marker in its soft RLIMIT_LOCKS.
//
// Linux has not enforced that limit since 2.4.25, so its value has no effect. Like every limit, it is
// inherited across fork and exec, and is unaffected by setsid, by closing descriptors and by clearing the
// environment. Unlike the environment, it can be set in a running shell from outside (prlimit), and every
// user can read it
// (/proc/PID/limits). It is advisory: a process can reset it, as pam_limits does for sudo.
#pragma once

#include <optional>
#include <string_view>

#include "gpualloc/base/process_marker.hpp"

namespace gpualloc::os {

/// Returns a random marker, which is far from all others with overwhelming probability.
ProcessMarker generate_marker();

// See ProcessSource for the contracts. A `pid` of 0 means this process.
std::optional<ProcessMarker> read_process_marker(int pid);
bool can_write_process_marker(int pid);
void write_process_marker(int pid, ProcessMarker marker);

/// Returns the marker in the contents of /proc/PID/limits, or nullopt if they lack that limit.
std::optional<ProcessMarker> parse_proc_limits(std::string_view contents);

}  // namespace gpualloc::os
