// Child processes for work that may hang.
#include "gpualloc/os/subprocess.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <tuple>
#include <utility>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/exec.hpp"
#include "gpualloc/os/file_io.hpp"
#include "gpualloc/os/pidfd.hpp"
#include "gpualloc/os/privileges.hpp"
#include "gpualloc/os/process_marker.hpp"

namespace gpualloc::os {
namespace {

using SubprocessDeadline = std::chrono::steady_clock::time_point;

constexpr int child_output_fd = 3;
constexpr std::size_t max_child_output_bytes = std::size_t{64} << 20;

std::chrono::milliseconds get_time_until(SubprocessDeadline deadline) {
    return std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
}

/// Moves `output_fd` to child_output_fd, closes all other descriptors, and drops the binary's group.
void initialize_child(int output_fd) {
    if (::dup2(output_fd, child_output_fd) < 0) throw_errno("dup2");
    for (const std::string& name : try_list_directory("/proc/self/fd")) {
        const auto fd = text::parse_integer<int>(name);
        if (fd && *fd != child_output_fd) ::close(*fd);
    }
    if (::open("/dev/null", O_RDWR) != STDIN_FILENO || ::dup2(STDIN_FILENO, STDOUT_FILENO) < 0 ||
        ::dup2(STDIN_FILENO, STDERR_FILENO) < 0) {
        throw_errno("cannot redirect the standard streams to /dev/null");
    }
    drop_setgid_permanently();
}

/// Calls `function` and exits, so that a child never unwinds into the code of its parent.
[[noreturn]] void call_and_exit(const auto& function) {
    try {
        function();
    } catch (...) {
        ::_exit(1);
    }
    ::_exit(0);
}

/// Reads the non-blocking `fd` until all writers have closed it. Returns false on timeout or error.
bool read_until_closed(int fd, std::string& output, SubprocessDeadline deadline) {
    for (;;) {
        const auto remaining_time = get_time_until(deadline);
        wait_until_readable({fd}, remaining_time);
        if (read_all(fd, output, max_child_output_bytes)) return true;
        if (errno != EAGAIN || remaining_time.count() <= 0) return false;
    }
}

/// Reaps `child_pid` and returns its exit code. Returns -1 if it was killed or is still running at
/// `deadline`: a driver can block a process during exit, after its pipe has closed.
int wait_for_exit_code(pid_t child_pid, SubprocessDeadline deadline) {
    constexpr useconds_t fallback_poll_interval_us = 20;
    const FileDescriptor pidfd = open_pidfd(child_pid);
    for (;;) {
        int status = 0;
        const pid_t reaped_pid = ::waitpid(child_pid, &status, WNOHANG);
        if (reaped_pid != 0) return reaped_pid == child_pid && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
        const auto remaining_time = get_time_until(deadline);
        if (remaining_time.count() <= 0) return -1;
        if (pidfd) {
            wait_until_readable({pidfd.get()}, remaining_time);
        } else {
            ::usleep(fallback_poll_interval_us);  // before Linux 5.3
        }
    }
}

/// Returns the non-blocking read end and the write end.
std::pair<FileDescriptor, FileDescriptor> create_output_pipe() {
    std::array<int, 2> pipe_fds{};
    if (::pipe2(pipe_fds.data(), O_CLOEXEC) != 0) throw_errno("pipe");
    ::fcntl(pipe_fds[0], F_SETFL, O_NONBLOCK);
    return {FileDescriptor(pipe_fds[0]), FileDescriptor(pipe_fds[1])};
}

void terminate_self_after(std::chrono::seconds lifetime) {
    sigset_t no_signals;
    sigemptyset(&no_signals);
    ::sigprocmask(SIG_SETMASK, &no_signals, nullptr);
    std::ignore = ::signal(SIGALRM, SIG_DFL);
    ::alarm(static_cast<unsigned>(lifetime.count()));
}

/// Calls `function` in a forked child, which writes its output to the descriptor that it is passed.
SubprocessResult run_forked(const std::function<void(int)>& function, std::chrono::milliseconds timeout) {
    auto output_pipe = create_output_pipe();
    const FileDescriptor& read_end = output_pipe.first;
    FileDescriptor& write_end = output_pipe.second;
    // Reap the children that exited after an earlier timeout.
    while (::waitpid(-1, nullptr, WNOHANG) > 0) continue;

    const pid_t child_pid = ::fork();
    if (child_pid < 0) throw_errno("fork");
    if (child_pid == 0) {
        call_and_exit([&] {
            initialize_child(write_end.get());
            function(child_output_fd);
        });
    }
    write_end = FileDescriptor();

    const SubprocessDeadline deadline = std::chrono::steady_clock::now() + timeout;
    SubprocessResult result;
    result.timed_out = !read_until_closed(read_end.get(), result.output, deadline);
    if (result.timed_out) ::kill(child_pid, SIGKILL);
    result.exit_code = wait_for_exit_code(child_pid, deadline);
    return result;
}

}  // namespace

BackgroundProcess::BackgroundProcess(const std::function<void(int)>& function,
                                     std::chrono::seconds max_lifetime) {
    auto output_pipe = create_output_pipe();
    group_leader_pid_ = ::fork();
    if (group_leader_pid_ < 0) throw_errno("fork");
    if (group_leader_pid_ == 0) {
        call_and_exit([&] {
            ::setpgid(0, 0);
            write_process_marker(0, supervisor_marker);
            // At a limit on processes, this one does the work itself.
            if (::fork() > 0) return;
            terminate_self_after(max_lifetime);
            initialize_child(output_pipe.second.get());
            function(child_output_fd);
        });
    }
    ::setpgid(group_leader_pid_, group_leader_pid_);
    read_end_ = std::move(output_pipe.first);
}

BackgroundProcess::~BackgroundProcess() {
    constexpr std::chrono::milliseconds leader_exit_timeout{200};
    ::kill(-group_leader_pid_, SIGKILL);
    wait_for_exit_code(group_leader_pid_, std::chrono::steady_clock::now() + leader_exit_timeout);
}

bool BackgroundProcess::read_output(std::string& output, std::chrono::milliseconds timeout) const {
    wait_until_readable({read_end_.get()}, timeout);
    return !read_all(read_end_.get(), output, max_child_output_bytes) && errno == EAGAIN;
}

SubprocessResult run_program(const std::vector<std::string>& args,
                             const std::vector<std::string>& environment, std::chrono::milliseconds timeout) {
    const auto exec_in_child = [&](int output_fd) {
        ::dup2(output_fd, STDOUT_FILENO);
        ::dup2(output_fd, STDERR_FILENO);
        ::close(output_fd);
        ::execve(args.front().c_str(), make_exec_array(args).data(), make_exec_array(environment).data());
        ::_exit(127);
    };
    return run_forked(exec_in_child, timeout);
}

void run_detached(const std::function<void()>& function) {
    if (::fork() != 0) return;
    call_and_exit([&] {
        ::setsid();
        initialize_child(::open("/dev/null", O_WRONLY));
        function();
    });
}

}  // namespace gpualloc::os
