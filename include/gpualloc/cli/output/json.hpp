// All JSON output; docs/monitoring.md has the schema. Each document is one line of ASCII, so that no
// user-supplied text can control a terminal. Invalid UTF-8 is replaced with U+FFFD.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/alloc/assignment.hpp"
#include "gpualloc/alloc/node_report.hpp"
#include "gpualloc/cli/output/history_usage.hpp"

namespace gpualloc::cli {

std::string format_assignment_json(const alloc::Assignment& assignment);
/// Has the error message, and the list and variables that hide all GPUs.
std::string format_failure_json(std::string_view error_message);

// These documents can be large, so they are streamed to stdout.
void print_status_json(const std::vector<alloc::NodeReport>& reports);
void print_history_json(const HistoryReader& read_entries);

}  // namespace gpualloc::cli
