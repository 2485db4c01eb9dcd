// How the proxy and the supervisor communicate: shared memory, and signals to wake each other.
#pragma once

#include <atomic>
#include <csignal>

namespace gpualloc::supervisor {

/// Written by the supervisor, which then sends SIGCHLD to the proxy.
struct CommandState {
    std::atomic<int> pid = 0;           ///< of the command; 0 until it has been created
    std::atomic<int> wait_status = -1;  ///< as waitpid reports the command's exit; -1 until then
    std::atomic<bool> is_recorded =
        false;  ///< the exit is in the ledger, and the supervisor stays for descendants
    std::atomic<int> stop_signal = 0;  ///< the signal that has stopped the command; 0 while it runs
    std::atomic<int> stop_count = 0;
};

/// A signal that the proxy has received. It is the value of a queued SIGRTMAX, which the supervisor dequeues
/// after any other pending signal.
struct RelayedSignal {
    unsigned number : 8;
    unsigned sender_pid : 24;  ///< PIDs have at most 22 bits
};

inline sigset_t make_full_signal_set() {
    sigset_t signals;
    ::sigfillset(&signals);
    return signals;
}

}  // namespace gpualloc::supervisor
