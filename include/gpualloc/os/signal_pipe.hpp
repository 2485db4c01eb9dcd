// A pipe that makes the kernel signal one process when another exits.
//
// Once the last descriptor of one end is closed, the other end sends its signal. Unlike PR_SET_PDEATHSIG,
// this works between any two processes, and survives the exec of a setuid or setgid program.
#pragma once

#include <sys/types.h>

#include <array>

#include "gpualloc/os/file_descriptor.hpp"

namespace gpualloc::os {

/// The read end and the write end. Both have FD_CLOEXEC.
using SignalPipe = std::array<FileDescriptor, 2>;

SignalPipe create_signal_pipe(int signal_number);
/// Applies to every process that has the pipe open. Safe in the child of vfork.
void set_signal_recipient(const SignalPipe& pipe, pid_t pid);

}  // namespace gpualloc::os
