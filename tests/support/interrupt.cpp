// Suspends a command at a chosen system call inside its critical section, to test crashes and stalls there.
// Usage: interrupt COUNT|rename SIGNAL CMD...
//
// Traces CMD to its first flock, lets COUNT further system calls complete, and suspends it at the next one. A
// rename suspends it earlier, before the rename takes effect. Prints CMD's PID. If SIGNAL is 9, CMD is then
// killed; otherwise it resumes when a byte arrives on stdin.
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

constexpr int failure_status = 2;
constexpr long max_syscalls_before_rename = 1000;

/// Resumes the tracee until it enters a system call, and returns that call's number.
long run_to_next_syscall(pid_t child_pid) {
    for (;;) {
        int status = 0;
        ::ptrace(PTRACE_SYSCALL, child_pid, 0, 0);
        if (::waitpid(child_pid, &status, 0) != child_pid || !WIFSTOPPED(status)) ::_exit(failure_status);
        __ptrace_syscall_info info{};
        ::ptrace(PTRACE_GET_SYSCALL_INFO, child_pid, sizeof info, &info);
        if (info.op == PTRACE_SYSCALL_INFO_ENTRY) return static_cast<long>(info.entry.nr);
    }
}

bool is_rename(long syscall_number) {
#ifdef SYS_renameat
    if (syscall_number == SYS_renameat) return true;
#endif
    return syscall_number == SYS_renameat2;
}

}  // namespace

int main(int argc, char** argv) {
    if (argc < 4) return failure_status;
    const long syscall_count = argv[1] == std::string_view("rename") ? max_syscalls_before_rename
                                                                     : std::strtol(argv[1], nullptr, 10);
    const bool should_kill = std::strtol(argv[2], nullptr, 10) == SIGKILL;

    const pid_t child_pid = ::fork();
    if (child_pid == 0) {
        ::ptrace(PTRACE_TRACEME, 0, 0, 0);
        ::execvp(argv[3], &argv[3]);
        ::_exit(127);
    }
    ::waitpid(child_pid, nullptr, 0);
    ::ptrace(PTRACE_SETOPTIONS, child_pid, 0, PTRACE_O_TRACESYSGOOD);

    while (run_to_next_syscall(child_pid) != SYS_flock) continue;
    for (long completed_count = 0; completed_count <= syscall_count; ++completed_count) {
        if (is_rename(run_to_next_syscall(child_pid))) break;
    }
    if (should_kill) ::kill(child_pid, SIGKILL);
    std::printf("%d\n", child_pid);
    std::fflush(stdout);
    char byte = 0;
    if (!should_kill && ::read(STDIN_FILENO, &byte, 1) == 1) ::ptrace(PTRACE_DETACH, child_pid, 0, 0);
    return ::waitpid(child_pid, nullptr, 0) == child_pid ? 0 : failure_status;
}
