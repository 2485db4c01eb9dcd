// The ProcessSource that reads /proc, and its parsers.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "gpualloc/os/process_source.hpp"

namespace gpualloc::os {

const ProcessSource& get_procfs();

/// Parses /proc/PID/stat.
std::optional<ProcessInfo> parse_proc_stat(std::string_view contents);
/// Parses /proc/PID/status.
std::optional<Credentials> parse_proc_status(std::string_view contents);
/// Returns "/proc/PID/`entry`".
std::string make_proc_path(int pid, std::string_view entry);

}  // namespace gpualloc::os
