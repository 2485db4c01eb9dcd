// Estimates how much a placement fragments the node for later jobs.
//
// An island for jobs of some size is a maximal group of at least that many whole GPUs, in which every link is
// as strong as the weakest link of the node's best set of that size. A job is placed optimally if and only if
// it fits in one island.
#pragma once

#include <cstdint>
#include <vector>

#include "gpualloc/core/placement/affinity_matrix.hpp"

namespace gpualloc::placement {

/// A set of cards, with one bit per card index.
using CardMask = std::uint64_t;

/// The search for islands is bounded. A node of more than 64 cards has none, so all its estimates are equal.
class FragmentationModel {
public:
    FragmentationModel(const Node& node, const AffinityMatrix& affinities, const GpuList& free_gpus);

    /// Estimates how often later jobs fit in no island while `chosen_gpus` are held. The value is meaningful
    /// only in comparisons. Symmetric placements get exactly equal values.
    [[nodiscard]] double estimate_fragmentation(const GpuList& chosen_gpus) const;

private:
    struct JobSizeClass {
        int gpu_count;
        double weight;
        std::vector<CardMask> islands;
    };

    /// Returns the weighted sum, over the size classes, of the probability that the next job fits in no
    /// island.
    [[nodiscard]] double estimate_misfit_probability(CardMask free_cards) const;

    CardMask free_cards_;
    std::vector<JobSizeClass> size_classes_;
};

}  // namespace gpualloc::placement
