// Keeps a ledger under --dir from granting GPUs that the installed ledger of the same machine also grants.
#pragma once

#include "gpualloc/alloc/node_context.hpp"
#include "gpualloc/core/ledger.hpp"
#include "gpualloc/core/node.hpp"

namespace gpualloc::alloc {

/// Throws ErrorCode::permission_denied if `context` uses --dir and the installed data file does not exclude a
/// physical GPU of `root_grant`. A grant from a hook is the admin's own arrangement, and passes.
void require_single_ledger(NodeContext& context, const Node& node, const Grant& root_grant);

}  // namespace gpualloc::alloc
