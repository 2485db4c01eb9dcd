// Time points and durations as text. All times are UTC, so the caller's TZ has no effect.
#pragma once

#include <ctime>
#include <optional>
#include <string>
#include <string_view>

namespace gpualloc::text {

/// 9999-12-31T23:59:59Z, the latest time that parse_time returns.
constexpr std::time_t max_time = 253402300799;

/// True if format_iso_time represents `time` without clamping.
constexpr bool is_representable_time(std::time_t time) {
    return time >= 0 && time <= max_time;
}

/// Formats as 2027-01-02T14:40:18Z. Clamps `time` to the years 1970 to 9999, which parse_time accepts.
std::string format_iso_time(std::time_t time);
/// Like format_iso_time, without a temporary string.
void append_iso_time(std::string& output, std::time_t time);
/// Accepts that format and those of site scripts: "2027-01-02 14:40", "12.04.2010 14:40:18" (day first), and
/// seconds since 1970.
std::optional<std::time_t> parse_time(std::string_view input);
/// Formats as 45s, 12m, 3h05m or 2d04h.
std::string format_duration(std::time_t seconds);

}  // namespace gpualloc::text
