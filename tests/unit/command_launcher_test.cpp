// Tests of the start of a supervised command.
#include "gpualloc/supervisor/command_launcher.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include "catch.hpp"

namespace gpualloc::supervisor {
namespace {

/// Launches `true` from a child process, because the launcher blocks all signals. Returns the number of the
/// signal that ended `true`, or 0.
int launch_true_in_child(bool is_proxy_alive) {
    const pid_t pid = ::fork();
    int wait_status = 0;
    if (pid == 0) {
        os::SignalPipe proxy_pipe = os::create_signal_pipe(SIGCONT);
        if (!is_proxy_alive) proxy_pipe[0] = os::FileDescriptor();
        CommandLauncher launcher({"true"}, {}, no_marker, proxy_pipe[1].get());
        if (::fork() == 0) {
            CommandState state;
            launcher.launch(state);
            ::wait(&wait_status);
            ::_exit(WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0);
        }
        ::wait(&wait_status);
        ::_exit(WEXITSTATUS(wait_status));
    }
    ::waitpid(pid, &wait_status, 0);
    return WEXITSTATUS(wait_status);
}

}  // namespace

TEST_CASE("CommandLauncher runs the command only if the proxy is alive once the marker is set") {
    CHECK(launch_true_in_child(true) == 0);
    CHECK(launch_true_in_child(false) == SIGKILL);
}

}  // namespace gpualloc::supervisor
