// The parent of the command.
#include "gpualloc/supervisor/supervisor_loop.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cerrno>
#include <chrono>
#include <utility>

#include "gpualloc/base/log.hpp"
#include "gpualloc/os/exec.hpp"
#include "gpualloc/os/inherited_descriptors.hpp"
#include "gpualloc/supervisor/grant_completion.hpp"
#include "gpualloc/supervisor/terminal_handoff.hpp"

namespace gpualloc::supervisor {

namespace {

/// Forwards the signals that the proxy relays, except those that the command has received itself.
///
/// A signal to the process group, such as Ctrl-C, reaches the proxy, the supervisor and the command. A signal
/// to the proxy's PID reaches only the proxy. So a relayed signal is a duplicate if the supervisor has just
/// received it from the same sender.
class SignalForwarder {
public:
    SignalForwarder(pid_t proxy_pid, pid_t command_pid) : proxy_pid_(proxy_pid), command_pid_(command_pid) {}

    void handle_signal(const siginfo_t& info) {
        const auto now = std::chrono::steady_clock::now();
        if (info.si_signo != SIGRTMAX || info.si_code != SI_QUEUE || info.si_pid != proxy_pid_) {
            received_.at(info.si_signo) = {info.si_pid, now + max_relay_delay};
            return;
        }
        const auto relayed = std::bit_cast<RelayedSignal>(info.si_value.sival_int);
        const auto signal_number = static_cast<int>(relayed.number);
        const ReceivedSignal received = std::exchange(received_.at(signal_number), {});
        const bool was_sent_to_group =
            received.sender_pid == static_cast<pid_t>(relayed.sender_pid) && now < received.expiry;

        // A repeated SIGCONT is harmless, and a missing one is not.
        if (!was_sent_to_group || signal_number == SIGCONT) {
            ::kill(command_pid_, signal_number);
        }
        // A command such as timeout creates its own process group. As the job's leader it could not have
        // left.
        if (was_sent_to_group && ::getpgrp() == proxy_pid_ && ::getpgid(command_pid_) == command_pid_) {
            ::kill(-command_pid_, signal_number);
        }
    }

private:
    static constexpr std::chrono::seconds max_relay_delay{5};

    struct ReceivedSignal {
        pid_t sender_pid = 0;
        std::chrono::steady_clock::time_point expiry;
    };

    pid_t proxy_pid_;
    pid_t command_pid_;
    std::array<ReceivedSignal, NSIG> received_{};
};

/// Signals that reached the group before the command existed must not count as received by it.
void discard_early_signals() {
    sigset_t signals = make_full_signal_set();
    ::sigdelset(&signals, SIGCHLD);
    ::sigdelset(&signals, SIGRTMAX);
    const timespec no_wait{};
    while (::sigtimedwait(&signals, nullptr, &no_wait) > 0) continue;
}

/// Does nothing if the proxy has died, because its PID may have been reused.
void signal_proxy(pid_t proxy_pid, int signal_number) {
    if (::getppid() == proxy_pid) ::kill(proxy_pid, signal_number);
}

void publish_job_control_change(int wait_status, pid_t proxy_pid, CommandState& state) {
    const bool was_stopped =
        state.stop_signal.exchange(WIFSTOPPED(wait_status) ? WSTOPSIG(wait_status) : 0) != 0;
    if (WIFSTOPPED(wait_status)) {
        ++state.stop_count;
        signal_proxy(proxy_pid, SIGCHLD);
    } else if (was_stopped) {
        signal_proxy(proxy_pid, SIGCONT);
    }
}

/// Returns the command's wait status.
int wait_for_command(pid_t proxy_pid, CommandState& state) {
    TerminalHandoff terminal(proxy_pid, state.pid);
    os::close_inherited_descriptors();
    SignalForwarder forwarder(proxy_pid, state.pid);
    const sigset_t all_signals = make_full_signal_set();
    for (;;) {
        siginfo_t info{};
        const auto delay = terminal.get_next_check_delay();
        const timespec timeout{delay ? delay->count() / 1000 : 0,
                               delay ? delay->count() % 1000 * 1'000'000 : 0};
        const bool has_signal = ::sigtimedwait(&all_signals, &info, delay ? &timeout : nullptr) > 0;
        // A shell sends SIGCONT after it has given the terminal back to the job.
        if (!has_signal || info.si_signo == SIGCONT) terminal.update_foreground_group();
        if (!has_signal) continue;
        if (info.si_signo != SIGCHLD) {
            forwarder.handle_signal(info);
            continue;
        }
        int wait_status = 0;
        for (pid_t pid = 0; (pid = ::waitpid(-1, &wait_status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
            if (pid != state.pid) continue;
            const bool has_exited = WIFEXITED(wait_status) || WIFSIGNALED(wait_status);
            if (has_exited) state.wait_status = wait_status;
            publish_job_control_change(wait_status, proxy_pid, state);
            if (has_exited) return wait_status;
        }
    }
}

/// Reaps the children that have exited. Returns true if any child remains.
bool reap_exited_children() {
    pid_t result = 0;
    while ((result = ::waitpid(-1, nullptr, WNOHANG)) > 0) continue;
    return result == 0;
}

void supervise_command(alloc::NodeContext& context, const Grant& grant, pid_t proxy_pid,
                       CommandState& state) {
    const int wait_status = wait_for_command(proxy_pid, state);
    const int exit_status = WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
    if (!record_command_exit(context, grant, exit_status, reap_exited_children())) return;

    // Leave the caller's session and working directory, so that the supervisor keeps neither in use.
    ::setsid();
    if (::chdir("/") != 0) os::throw_errno("cannot change to /");
    state.is_recorded = true;
    signal_proxy(proxy_pid, SIGCHLD);
    for (bool has_children = true; has_children;) {
        ::wait(nullptr);
        has_children = reap_exited_children();
        if (!reap_supervised_grant(context, grant)) return;
    }
}

}  // namespace

void run_supervisor(alloc::NodeContext& context, const Grant& grant, CommandLauncher& launcher,
                    pid_t proxy_pid, CommandState& state) {
    try {
        ::prctl(PR_SET_CHILD_SUBREAPER, 1L);
        launcher.launch(state);
        discard_early_signals();
        supervise_command(context, grant, proxy_pid, state);
    } catch (const std::exception& error) {
        // The ledger is left as it is. A later call reaps the grant once all its processes have exited.
        log::error(error.what());
        ::_exit(os::ExecError::get_exit_status(EAGAIN));
    }
    ::_exit(0);
}

}  // namespace gpualloc::supervisor
