// Waiting for processes to exit without polling.
#include "gpualloc/os/pidfd.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

namespace gpualloc::os {

FileDescriptor open_pidfd(int pid) {
    constexpr long pidfd_open_syscall = 434;  // older C libraries do not define SYS_pidfd_open
    return FileDescriptor(static_cast<int>(::syscall(pidfd_open_syscall, pid, 0)));
}

bool wait_until_readable(const std::vector<int>& fds, std::chrono::milliseconds timeout) {
    std::vector<pollfd> poll_entries;
    poll_entries.reserve(fds.size());
    for (const int fd : fds) poll_entries.push_back({fd, POLLIN, 0});
    // poll would treat a negative timeout as infinite.
    const auto timeout_ms = std::clamp<std::chrono::milliseconds::rep>(timeout.count(), 0, INT_MAX);
    return ::poll(poll_entries.data(), poll_entries.size(), static_cast<int>(timeout_ms)) != 0;
}

}  // namespace gpualloc::os
