// Child processes for work that may hang. The parent never waits for one beyond a timeout.
//
// Each child has dropped the binary's group permanently, has /dev/null as its standard streams, and inherits
// no other descriptor: a hung child must not hold a lock or the pipe of the caller's $(...).
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "gpualloc/os/file_descriptor.hpp"

namespace gpualloc::os {

struct SubprocessResult {
    std::string output;  ///< everything received before the exit or the timeout
    bool timed_out = false;
    int exit_code = -1;  ///< -1 unless the child exited normally
};

/// A process whose exit is never waited for. It is not a child of the caller, so a program that the caller
/// executes does not inherit it, and it does not keep a grant alive.
class BackgroundProcess {
public:
    /// Calls `function`, which writes its output to the descriptor that it is passed. If the caller is
    /// killed, the process ends after `max_lifetime`.
    BackgroundProcess(const std::function<void(int)>& function, std::chrono::seconds max_lifetime);
    /// Kills the process.
    ~BackgroundProcess();
    BackgroundProcess(const BackgroundProcess&) = delete;
    BackgroundProcess& operator=(const BackgroundProcess&) = delete;

    /// Waits up to `timeout` for output, and appends it. Returns false once no more can arrive.
    bool read_output(std::string& output, std::chrono::milliseconds timeout) const;

private:
    FileDescriptor read_end_;
    pid_t group_leader_pid_ = 0;  ///< its parent, which stays a zombie so that the group's id is not reused
};

/// Runs the program at the path args[0] with exactly `environment` (NAME=value). Captures stdout and stderr.
SubprocessResult run_program(const std::vector<std::string>& args,
                             const std::vector<std::string>& environment, std::chrono::milliseconds timeout);
/// Calls `function` in a child in a new session, and does not wait for it.
void run_detached(const std::function<void()>& function);

}  // namespace gpualloc::os
