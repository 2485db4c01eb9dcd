// Formats --status as a table of at most 80 columns.
#pragma once

#include <ctime>
#include <string>
#include <vector>

#include "gpualloc/alloc/node_report.hpp"

namespace gpualloc::cli {

struct TableStyle {
    bool has_utilisation_bars = false;
    bool has_colour = false;
};

std::string format_status_table(const std::vector<alloc::NodeReport>& reports, TableStyle style,
                                std::time_t now);

}  // namespace gpualloc::cli
