// Diagnostics on stderr and in syslog. Each message is escaped and written as one line.
#pragma once

#include <string_view>

namespace gpualloc::log {

/// Also writes debug and info messages to stderr (-v).
void enable_verbose();
/// Also writes info, warning and error messages to syslog.
void enable_syslog();
[[nodiscard]] bool is_verbose();

void debug(std::string_view message);
void info(std::string_view message);
void warn(std::string_view message);
void error(std::string_view message);

}  // namespace gpualloc::log
