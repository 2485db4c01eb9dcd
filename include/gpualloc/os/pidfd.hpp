// Waiting for processes to exit without polling.
#pragma once

#include <chrono>
#include <vector>

#include "gpualloc/os/file_descriptor.hpp"

namespace gpualloc::os {

/// Returns a descriptor that becomes readable when `pid` exits. It is invalid if the process does not exist,
/// and before Linux 5.3.
FileDescriptor open_pidfd(int pid);
/// Returns false if `timeout` expires before one of `fds` is readable or a signal arrives.
bool wait_until_readable(const std::vector<int>& fds, std::chrono::milliseconds timeout);

}  // namespace gpualloc::os
