// Parses the values of options. Each function throws ErrorCode::usage with the forms that it accepts.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "gpualloc/core/gpu_request.hpp"

namespace gpualloc::cli {

/// Stands for "no timeout", and is small enough to add to a steady_clock time point.
constexpr std::chrono::milliseconds max_duration = std::chrono::days(3650);

/// Accepts a whole number (2) or a fraction below one (0.5).
Amount parse_amount(std::string_view value);
/// Accepts 90, 1.5s, 500ms, 10m, 2h, 1d, and Grid Engine's 1:30:00. Clamps the result to max_duration.
std::chrono::milliseconds parse_duration(std::string_view value);
/// 40GiB is binary. 40G is decimal, so that a card sold as 40 GB qualifies although its driver reserves some
/// memory.
std::uint64_t parse_memory_mib(std::string_view value);
/// Accepts indexes and ranges: 0,2 or 4-7.
GpuList parse_devices(std::string_view value);
int parse_pid(std::string_view value);
/// A label must start with a letter, so that it cannot collide with the id of a batch job.
std::string parse_label(std::string_view value);
/// Accepts any text that is neither empty nor too long. `option_name` is for the error message.
std::string parse_text(std::string_view option_name, std::string_view value);

}  // namespace gpualloc::cli
