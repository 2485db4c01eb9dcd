// Generates the text of --help from the option table. No line is longer than 80 columns.
#pragma once

#include <string>

namespace gpualloc::cli {

std::string format_gpualloc_help();
std::string format_gpufree_help();

}  // namespace gpualloc::cli
