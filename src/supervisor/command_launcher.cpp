// Starts the command with the caller's environment, descriptors and signal settings.
#include "gpualloc/supervisor/command_launcher.hpp"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "gpualloc/base/log.hpp"
#include "gpualloc/os/exec.hpp"
#include "gpualloc/os/process_marker.hpp"

namespace gpualloc::supervisor {

CommandLauncher::CommandLauncher(std::vector<std::string> args, const gpu::Variables& variables,
                                 ProcessMarker marker, int proxy_pipe_fd)
    : args_(std::move(args)),
      environment_(os::read_original_environment()),
      marker_(marker),
      proxy_pipe_fd_(proxy_pipe_fd),
      kill_pipe_(os::create_signal_pipe(SIGKILL)) {
    os::apply_overrides(environment_, variables);
    const sigset_t all_signals = make_full_signal_set();
    ::sigprocmask(SIG_SETMASK, &all_signals, &original_mask_);
    // If SIGCHLD is ignored, the kernel discards exit statuses.
    was_sigchld_ignored_ = std::signal(SIGCHLD, SIG_DFL) == SIG_IGN;
}

void CommandLauncher::launch(CommandState& state) {
    const std::vector<char*> argv = os::make_exec_array(args_);
    const std::vector<char*> envp = os::make_exec_array(environment_);
    const gid_t own_gid = ::getgid();
    volatile int exec_error = 0;

    // The child shares this process's memory until exec, so it makes only system calls.
    const pid_t pid = ::vfork();  // NOLINT(bugprone-unsafe-functions): posix_spawn cannot set the marker
    if (pid == 0) {
        state.pid = ::getpid();
        os::set_signal_recipient(kill_pipe_, state.pid);
        os::write_process_marker(0, marker_);
        // If the proxy died before the marker was set, another call may already have reaped the grant.
        pollfd proxy_pipe{proxy_pipe_fd_, 0, 0};
        if (::poll(&proxy_pipe, 1, 0) > 0) ::kill(state.pid, SIGKILL);
        if (was_sigchld_ignored_) std::signal(SIGCHLD, SIG_IGN);
        ::sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
        if (::setresgid(own_gid, own_gid, own_gid) == 0) ::execvpe(argv.front(), argv.data(), envp.data());
        exec_error = errno;
        ::_exit(os::ExecError::get_exit_status(exec_error));
    }
    if (pid < 0) throw os::ExecError(errno, args_.front());
    for (os::FileDescriptor& end : kill_pipe_) end = os::FileDescriptor();
    if (exec_error != 0) log::error(os::ExecError(exec_error, args_.front()).what());
}

}  // namespace gpualloc::supervisor
