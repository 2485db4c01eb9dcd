// Prints --history as a table of ended grants, followed by the GPU-hours of each user.
#pragma once

#include "gpualloc/cli/output/history_usage.hpp"

namespace gpualloc::cli {

void print_history_table(const HistoryReader& read_entries);

}  // namespace gpualloc::cli
