// The process that the caller of `gpualloc -- CMD` waits for and sends signals to.
#pragma once

#include <sys/types.h>

#include "gpualloc/supervisor/command_state.hpp"

namespace gpualloc::supervisor {

/// Relays signals, stops when the command stops, and exits with the command's status or signal. All signals
/// must be blocked.
[[noreturn]] void run_proxy(pid_t supervisor_pid, CommandState& state);

}  // namespace gpualloc::supervisor
