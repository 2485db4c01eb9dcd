// Runs the command of `gpualloc -- CMD` under a supervisor, which ends the grant when its last descendant
// exits.
//
//     proxy          the process that the caller started; it relays signals, and exits when and as CMD does
//      `- supervisor   a subreaper, so that every descendant of CMD remains its descendant
//          `- CMD
//
// The supervisor only makes the end prompt and exact. If it is killed, the ledger's holders and CMD's marker
// still determine when the grant ends.
#pragma once

#include <string>
#include <vector>

#include "gpualloc/alloc/assignment.hpp"
#include "gpualloc/alloc/node_context.hpp"

namespace gpualloc::supervisor {

/// This process, which must hold the new grant of `assignment`, becomes the proxy. Throws if it cannot fork.
[[noreturn]] void run_supervised_command(alloc::NodeContext& context, const alloc::Assignment& assignment,
                                         const std::vector<std::string>& args);

}  // namespace gpualloc::supervisor
