// The supervisor's updates to the ledger. `grant` is the grant as it was created.
#pragma once

#include "gpualloc/alloc/node_context.hpp"
#include "gpualloc/core/ledger.hpp"

namespace gpualloc::supervisor {

/// Records the command's exit. Ends the grant, unless a descendant that is not part of a step is running.
/// Such descendants replace the proxy as holders, and the result is then true.
bool record_command_exit(alloc::NodeContext& context, const Grant& grant, int exit_status,
                         bool has_descendants);

/// Call this after a descendant has exited. Returns true if the grant is still held.
bool reap_supervised_grant(alloc::NodeContext& context, const Grant& grant);

}  // namespace gpualloc::supervisor
