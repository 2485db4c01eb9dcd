// A pipe that makes the kernel signal one process when another exits.
#include "gpualloc/os/signal_pipe.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace gpualloc::os {

SignalPipe create_signal_pipe(int signal_number) {
    std::array<int, 2> fds{};
    if (::pipe2(fds.data(), O_CLOEXEC) != 0) throw_errno("cannot create a pipe");
    for (const int fd : fds) {
        ::fcntl(fd, F_SETSIG, signal_number);
        ::fcntl(fd, F_SETFL, O_ASYNC);
    }
    return {FileDescriptor(fds[0]), FileDescriptor(fds[1])};
}

void set_signal_recipient(const SignalPipe& pipe, pid_t pid) {
    for (const FileDescriptor& end : pipe) ::fcntl(end.get(), F_SETOWN, pid);
}

}  // namespace gpualloc::os
