// --repair: rebuilds the ledger and reports the grants that it contains.
#pragma once

#include <string>
#include <vector>

#include "gpualloc/alloc/recovery.hpp"

namespace gpualloc::cli {

/// Returns unescaped lines for print_lines.
std::vector<std::string> format_repair_result(const alloc::RepairResult& result);

void run_repair(const std::string& directory);

}  // namespace gpualloc::cli
