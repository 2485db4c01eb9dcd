// Prints whether a benchmark requirement is met.
#pragma once

#include <fmt/format.h>

#include <string>

namespace gpualloc::bench {

/// Returns `is_met`.
inline bool report_requirement(bool is_met, const std::string& description) {
    fmt::print("{}: {}\n", is_met ? "met" : "MISSED", description);
    return is_met;
}

}  // namespace gpualloc::bench
