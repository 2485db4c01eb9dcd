// The process that the caller of `gpualloc -- CMD` waits for and sends signals to.
#include "gpualloc/supervisor/proxy.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <bit>

#include "gpualloc/os/inherited_descriptors.hpp"

namespace gpualloc::supervisor {

namespace {

/// Lets a pending `signal_number` take its default action, and blocks it again if the process survives.
void deliver_pending_signal(int signal_number) {
    sigset_t signals;
    ::sigemptyset(&signals);
    ::sigaddset(&signals, signal_number);
    std::signal(signal_number, SIG_DFL);
    ::sigprocmask(SIG_UNBLOCK, &signals, nullptr);
    ::sigprocmask(SIG_BLOCK, &signals, nullptr);
}

[[noreturn]] void exit_with_wait_status(int wait_status) {
    if (!WIFSIGNALED(wait_status)) ::_exit(WEXITSTATUS(wait_status));
    ::prctl(PR_SET_DUMPABLE, 0L);  // a second core dump could overwrite the command's
    ::kill(::getpid(), WTERMSIG(wait_status));
    deliver_pending_signal(WTERMSIG(wait_status));
    ::_exit(128 + WTERMSIG(wait_status));  // the init process of a container ignores its own signals
}

class Proxy {
public:
    Proxy(pid_t supervisor_pid, CommandState& state) : supervisor_pid_(supervisor_pid), state_(state) {}

    [[noreturn]] void run() {
        const sigset_t all_signals = make_full_signal_set();
        for (;;) {
            siginfo_t info{};
            if (::sigwaitinfo(&all_signals, &info) < 0) continue;
            if (info.si_signo == SIGCHLD) {
                reap_children();
                if (state_.is_recorded) exit_with_wait_status(state_.wait_status);
                mirror_stop();
            } else if (!has_supervisor_ || info.si_pid != supervisor_pid_) {
                relay_signal(info);
            }
        }
    }

private:
    void reap_children() {
        int wait_status = 0;
        for (pid_t pid = 0; (pid = ::waitpid(-1, &wait_status, WNOHANG)) > 0;) {
            if (pid == state_.pid) {  // adopted, because the supervisor was killed

                exit_with_wait_status(wait_status);
            } else if (pid == supervisor_pid_) {
                has_supervisor_ = false;
                if (state_.wait_status != -1) exit_with_wait_status(state_.wait_status);
                if (!is_command_own_child()) exit_with_wait_status(wait_status);
            }
        }
    }

    [[nodiscard]] bool is_command_own_child() const {
        siginfo_t info{};
        return state_.pid != 0 && ::waitid(P_PID, state_.pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
    }

    /// Stops with the command's signal, so that a shell reports the job as it would without the proxy.
    void mirror_stop() {
        const int stop_count = state_.stop_count;
        const int stop_signal = state_.stop_signal;
        if (!has_supervisor_ || stop_signal == 0 || stop_count == mirrored_stop_count_) return;
        mirrored_stop_count_ = stop_count;
        // SIGCONT discards a pending stop signal. The supervisor clears stop_signal before it sends one, so
        // checking after the signal is pending leaves no moment in which a SIGCONT is lost.
        ::kill(::getpid(), stop_signal);
        if (state_.stop_signal == 0) ::kill(::getpid(), SIGCONT);
        deliver_pending_signal(stop_signal);
    }

    void relay_signal(const siginfo_t& info) const {
        // These come from mirror_stop and from the supervisor's exit.
        if (info.si_signo == SIGCONT && (info.si_pid == ::getpid() || info.si_code == POLL_IN)) return;
        if (has_supervisor_) {
            if (info.si_signo == SIGCONT) ::kill(supervisor_pid_, SIGCONT);
            const RelayedSignal relayed{static_cast<unsigned char>(info.si_signo),
                                        static_cast<unsigned>(info.si_pid) & 0xffffffU};
            if (::sigqueue(supervisor_pid_, SIGRTMAX, {.sival_int = std::bit_cast<int>(relayed)}) == 0)
                return;
        }
        if (state_.pid != 0) ::kill(state_.pid, info.si_signo);
        // Without a supervisor nothing reports the command's stops, so assume that it stops too.
        if (!has_supervisor_ &&
            (info.si_signo == SIGTSTP || info.si_signo == SIGTTIN || info.si_signo == SIGTTOU)) {
            ::kill(::getpid(), info.si_signo);
            deliver_pending_signal(info.si_signo);
        }
    }

    pid_t supervisor_pid_;
    CommandState& state_;
    bool has_supervisor_ = true;
    int mirrored_stop_count_ = 0;
};

}  // namespace

void run_proxy(pid_t supervisor_pid, CommandState& state) {
    os::close_inherited_descriptors();
    Proxy(supervisor_pid, state).run();
}

}  // namespace gpualloc::supervisor
