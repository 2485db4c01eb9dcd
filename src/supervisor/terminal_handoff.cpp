// Keeps the terminal usable for a command that creates its own process group, as timeout does.
#include "gpualloc/supervisor/terminal_handoff.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

namespace gpualloc::supervisor {

namespace {

bool is_pipe(int fd) {
    struct stat status{};
    return ::fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode);
}

}  // namespace

TerminalHandoff::TerminalHandoff(pid_t proxy_pid, pid_t command_pid)
    : proxy_pid_(proxy_pid), command_pid_(command_pid) {
    if (::getpgrp() != proxy_pid || is_pipe(STDOUT_FILENO)) return;
    terminal_ = os::FileDescriptor(::open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC));
}

void TerminalHandoff::update_foreground_group() const {
    if (!terminal_ || ::tcgetpgrp(terminal_.get()) != proxy_pid_ || ::getpgid(command_pid_) != command_pid_)
        return;
    // SIGCONT resumes a process that was stopped for using the terminal in the meantime.
    if (::tcsetpgrp(terminal_.get(), command_pid_) == 0) ::kill(-command_pid_, SIGCONT);
}

std::optional<std::chrono::milliseconds> TerminalHandoff::get_next_check_delay() {
    constexpr std::chrono::milliseconds max_check_delay{1024};
    if (!terminal_ || check_delay_ >= max_check_delay) return std::nullopt;
    check_delay_ *= 4;
    return check_delay_;
}

}  // namespace gpualloc::supervisor
