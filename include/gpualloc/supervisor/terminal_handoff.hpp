// Keeps the terminal usable for a command that creates its own process group, as timeout does.
//
// Run directly by an interactive shell, such a command already leads the job's group, so it stays in the
// foreground. Under the supervisor it does leave that group, and could not read from the terminal.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>

#include "gpualloc/os/file_descriptor.hpp"

namespace gpualloc::supervisor {

class TerminalHandoff {
public:
    /// Call this before closing the standard streams. Does nothing unless the proxy leads a job on a
    /// terminal, and that job is not a pipeline, whose other commands need the terminal too.
    TerminalHandoff(pid_t proxy_pid, pid_t command_pid);

    /// If the job is in the foreground and the command has left its group, gives the command the terminal.
    void update_foreground_group() const;
    /// No event reports setpgid, which programs call at start-up. Returns the time until the next check, or
    /// nullopt after the first few seconds.
    std::optional<std::chrono::milliseconds> get_next_check_delay();

private:
    pid_t proxy_pid_;
    pid_t command_pid_;
    os::FileDescriptor terminal_;
    std::chrono::milliseconds check_delay_{1};
};

}  // namespace gpualloc::supervisor
