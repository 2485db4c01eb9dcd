// --current and --rank: report the grant that the caller already has.
#pragma once

#include <string>

#include "gpualloc/alloc/assignment.hpp"
#include "gpualloc/alloc/node_context.hpp"

namespace gpualloc::alloc {

/// Returns the grant that encloses the caller or, with `label`, the user's grant with that id or label.
Assignment get_current_assignment(NodeContext& context, const std::string& label);
/// Returns one GPU of the enclosing grant, chosen by the launcher's local rank or in rotation. Binds this
/// process to the CPUs near that GPU.
Assignment assign_rank_gpu(NodeContext& context);

}  // namespace gpualloc::alloc
