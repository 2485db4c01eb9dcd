// flock with a timeout.
#include "gpualloc/os/file_lock.hpp"

#include <sys/file.h>
#include <sys/time.h>

#include <cerrno>
#include <csignal>

namespace gpualloc::os {

bool lock_with_timeout(const FileDescriptor& file, std::chrono::milliseconds timeout) {
    if (::flock(file.get(), LOCK_EX | LOCK_NB) == 0) return true;
    if (errno != EWOULDBLOCK) throw_errno("cannot lock");

    // A handler without SA_RESTART makes flock fail with EINTR.
    struct sigaction interrupt_action{};
    interrupt_action.sa_handler = [](int) {};
    sigset_t alarm_mask;
    sigemptyset(&alarm_mask);
    sigaddset(&alarm_mask, SIGALRM);
    // The timer repeats, in case it first expires before flock is entered.
    const timeval period{timeout.count() / 1000, timeout.count() % 1000 * 1000};
    const itimerval timer{period, period};

    struct sigaction previous_action{};
    sigset_t previous_mask;
    itimerval previous_timer{};
    ::sigaction(SIGALRM, &interrupt_action, &previous_action);
    ::sigprocmask(SIG_UNBLOCK, &alarm_mask, &previous_mask);
    ::setitimer(ITIMER_REAL, &timer, &previous_timer);
    const bool is_locked = ::flock(file.get(), LOCK_EX) == 0;
    ::setitimer(ITIMER_REAL, &previous_timer, nullptr);
    ::sigprocmask(SIG_SETMASK, &previous_mask, nullptr);
    ::sigaction(SIGALRM, &previous_action, nullptr);
    return is_locked;
}

}  // namespace gpualloc::os
