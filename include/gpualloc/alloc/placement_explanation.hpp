// Explains a placement decision for -v.
#pragma once

#include <string>

#include "gpualloc/core/node.hpp"

namespace gpualloc::alloc {

/// Describes in one line how `chosen_gpus` are connected, and what remains of `free_gpus`.
std::string explain_placement(const Node& node, const GpuList& free_gpus, const GpuList& chosen_gpus);

}  // namespace gpualloc::alloc
