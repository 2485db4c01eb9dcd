// The parent of the command. It forwards signals, reaps orphans, and records the end of the grant.
#pragma once

#include <sys/types.h>

#include "gpualloc/alloc/node_context.hpp"
#include "gpualloc/core/ledger.hpp"
#include "gpualloc/supervisor/command_launcher.hpp"
#include "gpualloc/supervisor/command_state.hpp"

namespace gpualloc::supervisor {

/// Launches the command, and exits when `grant` has ended. Blocks without a timer while nothing happens. All
/// signals must be blocked.
[[noreturn]] void run_supervisor(alloc::NodeContext& context, const Grant& grant, CommandLauncher& launcher,
                                 pid_t proxy_pid, CommandState& state);

}  // namespace gpualloc::supervisor
