// Formats --status in Prometheus' text format, for node_exporter's textfile collector.
#pragma once

#include <string>
#include <vector>

#include "gpualloc/alloc/node_report.hpp"

namespace gpualloc::cli {

std::string format_status_metrics(const std::vector<alloc::NodeReport>& reports);

}  // namespace gpualloc::cli
