// Chooses which of the free GPUs a job gets, by their interconnect.
#pragma once

#include "gpualloc/core/node.hpp"

namespace gpualloc::placement {

/// Returns the best-connected `count` of `candidates`. Among equally good sets it prefers the one that leaves
/// the best sets in `free_gpus` for later jobs, and then the lowest indexes.
/// Requires that `candidates` is a subset of `free_gpus`, and 1 <= count <= candidates.size().
GpuList find_best_placement(const Node& node, const GpuList& free_gpus, const GpuList& candidates, int count);

}  // namespace gpualloc::placement
