// Searches for the best-connected subsets of a list of GPUs.
//
// The problem is as hard as finding a clique. Subsets are therefore first built greedily, which works well on
// the tree topologies of real machines. Branch and bound then improves on them for a fixed number of steps.
#pragma once

#include <limits>
#include <vector>

#include "gpualloc/core/placement/affinity_matrix.hpp"

namespace gpualloc::placement {

struct GpuSubset {
    GpuList gpus;
    int min_link_strength = std::numeric_limits<int>::max();  ///< over all pairs of `gpus`
    Affinity total_affinity;                                  ///< over all pairs of `gpus`
};

/// Returns subsets of `count` candidates that tie for the highest min_link_strength and then the most lanes.
/// There is at least one; there may be duplicates, and ties may be missing. Of consecutive equivalent
/// candidates, a subset has the lowest. The result is guaranteed to be optimal for up to 12 candidates.
std::vector<GpuSubset> find_best_subsets(const AffinityMatrix& affinities, const GpuList& candidates,
                                         int count);

}  // namespace gpualloc::placement
