// Stores a process's marker in its soft RLIMIT_LOCKS.
#include "gpualloc/os/process_marker.hpp"

#include <sys/random.h>
#include <sys/resource.h>

#include <cerrno>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/file_descriptor.hpp"
#include "gpualloc/os/file_io.hpp"
#include "gpualloc/os/procfs.hpp"

namespace gpualloc::os {

namespace {

ProcessMarker convert_limit_to_marker(std::uint64_t limit) {
    return limit >> 56 == marker_prefix >> 56 ? limit : no_marker;
}

}  // namespace

ProcessMarker generate_marker() {
    std::uint64_t random_bits = 0;
    if (::getrandom(&random_bits, sizeof random_bits, 0) != sizeof random_bits) throw_errno("getrandom");
    // 55 bits, so that incrementing a marker never changes its prefix.
    return marker_prefix + 1 + (random_bits >> 9);
}

std::optional<ProcessMarker> read_process_marker(int pid) {
    // prlimit is ten times faster than reading the file, but is permitted only for the user's own processes.
    rlimit limit{};
    if (::prlimit(pid, RLIMIT_LOCKS, nullptr, &limit) == 0) return convert_limit_to_marker(limit.rlim_cur);
    if (errno == ESRCH) return std::nullopt;
    const auto contents = try_read_file(make_proc_path(pid, "limits"));
    return contents ? parse_proc_limits(*contents) : std::nullopt;
}

bool can_write_process_marker(int pid) {
    rlimit limit{};
    return ::prlimit(pid, RLIMIT_LOCKS, nullptr, &limit) == 0 && limit.rlim_max == RLIM_INFINITY;
}

void write_process_marker(int pid, ProcessMarker marker) {
    const rlimit limit{marker == no_marker ? RLIM_INFINITY : marker, RLIM_INFINITY};
    ::prlimit(pid, RLIMIT_LOCKS, &limit, nullptr);
}

std::optional<ProcessMarker> parse_proc_limits(std::string_view contents) {
    constexpr std::string_view label = "\nMax file locks";
    const std::size_t position = contents.find(label);
    if (position == std::string_view::npos) return std::nullopt;
    contents.remove_prefix(position + label.size());
    return convert_limit_to_marker(
        text::parse_integer<std::uint64_t>(text::consume_token(contents)).value_or(0));
}

}  // namespace gpualloc::os
