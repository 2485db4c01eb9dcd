// Writes a command's output to stdout.
#include "gpualloc/cli/output/stdout_writer.hpp"

#include <unistd.h>

#include "gpualloc/base/escaping.hpp"
#include "gpualloc/os/file_descriptor.hpp"

namespace gpualloc::cli {

void print_text(std::string_view output) {
    if (!os::write_all(STDOUT_FILENO, output)) os::throw_errno("cannot write to stdout");
}

void print_lines(const std::vector<std::string>& lines) {
    for (const std::string& line : lines) print_text(text::escape_unprintable(line) + "\n");
}

void flush_if_full(std::string& buffer) {
    constexpr std::size_t buffer_capacity_bytes = std::size_t{32} << 10;
    if (buffer.size() < buffer_capacity_bytes) return;
    print_text(buffer);
    buffer.clear();
}

}  // namespace gpualloc::cli
