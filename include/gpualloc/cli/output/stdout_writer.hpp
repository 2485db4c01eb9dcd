// Writes a command's output to stdout. Each function throws if the write fails.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpualloc::cli {

/// Writes `output` unchanged, so any user-supplied text in it must already be escaped.
void print_text(std::string_view output);
/// Escapes the unprintable bytes of each line and terminates it with a newline.
void print_lines(const std::vector<std::string>& lines);
/// Prints and clears `buffer` once it has grown large, so that a long output is never all in memory.
void flush_if_full(std::string& buffer);

}  // namespace gpualloc::cli
