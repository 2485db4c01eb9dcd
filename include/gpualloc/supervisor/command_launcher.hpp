// Starts the command with the caller's environment, descriptors and signal settings.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <string>
#include <vector>

#include "gpualloc/base/process_marker.hpp"
#include "gpualloc/gpu/visible_devices.hpp"
#include "gpualloc/os/signal_pipe.hpp"
#include "gpualloc/supervisor/command_state.hpp"

namespace gpualloc::supervisor {

/// The proxy constructs it before it forks, and keeps it until it exits. The supervisor calls launch().
class CommandLauncher {
public:
    /// Saves the signal mask and SIGCHLD's disposition, and then blocks all signals. `proxy_pipe_fd` is the
    /// write end of a pipe whose read end only the proxy has open when launch() is called.
    CommandLauncher(std::vector<std::string> args, const gpu::Variables& variables, ProcessMarker marker,
                    int proxy_pipe_fd);

    /// Returns when the command has been executed, and sets state.pid. If exec fails, logs the error, and the
    /// child exits with 126 or 127. The kernel kills the command when the proxy dies.
    void launch(CommandState& state);

private:
    std::vector<std::string> args_;
    std::vector<std::string> environment_;
    ProcessMarker marker_;
    int proxy_pipe_fd_;
    sigset_t original_mask_{};
    bool was_sigchld_ignored_ = false;
    /// SIGKILL cannot be relayed, so the kernel must send it. Only the proxy keeps this pipe open.
    os::SignalPipe kill_pipe_;
};

}  // namespace gpualloc::supervisor
