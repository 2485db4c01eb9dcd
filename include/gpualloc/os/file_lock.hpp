// flock with a timeout.
#pragma once

#include <chrono>

#include "gpualloc/os/file_descriptor.hpp"

namespace gpualloc::os {

/// Blocks until `file` is locked exclusively, or returns false after `timeout`. Restores the caller's
/// interval timer, signal mask and SIGALRM handler.
bool lock_with_timeout(const FileDescriptor& file, std::chrono::milliseconds timeout);

}  // namespace gpualloc::os
