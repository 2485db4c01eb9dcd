// Chooses which of the free GPUs a job gets, by their interconnect.
#include "gpualloc/core/placement/placement.hpp"

#include <algorithm>
#include <compare>
#include <utility>
#include <vector>

#include "gpualloc/core/placement/fragmentation.hpp"
#include "gpualloc/core/placement/subset_search.hpp"

namespace gpualloc::placement {
namespace {

/// Breaks ties between equally well connected subsets. Compares lexicographically; less is better.
struct PlacementCost {
    double fragmentation;
    Affinity negated_affinity;  ///< within the subset
    Affinity cut_affinity;      ///< between the subset's GPUs and the free GPUs, which later jobs lose

    auto operator<=>(const PlacementCost&) const = default;
};

/// Returns, by GPU index, each candidate's total affinity to the other free GPUs. The model is ignored,
/// because otherwise the only card of its model would be every job's first choice.
std::vector<Affinity> sum_affinities_to_free_gpus(const AffinityMatrix& affinities, const GpuList& free_gpus,
                                                  const GpuList& candidates) {
    std::vector<Affinity> sums(candidates.back() + 1);
    for (const int gpu : candidates) {
        Affinity sum;
        for (const int other_gpu : free_gpus) {
            if (other_gpu != gpu) sum += affinities.get_affinity(gpu, other_gpu);
        }
        sums[gpu] = {
            .lane_count = sum.lane_count, .path_rank = sum.path_rank, .same_numa_count = sum.same_numa_count};
    }
    return sums;
}

}  // namespace

GpuList find_best_placement(const Node& node, const GpuList& free_gpus, const GpuList& candidates,
                            int count) {
    if (count == std::ssize(candidates)) return candidates;
    const AffinityMatrix affinities(node);
    const std::vector<GpuSubset> subsets = find_best_subsets(affinities, candidates, count);
    if (subsets.size() == 1) return subsets[0].gpus;

    const FragmentationModel model(node, affinities, free_gpus);
    const std::vector<Affinity> affinities_to_free =
        sum_affinities_to_free_gpus(affinities, free_gpus, candidates);
    // With equal costs, the comparison of the pairs selects the lowest indexes.
    std::vector<std::pair<PlacementCost, const GpuList&>> placements;
    for (const GpuSubset& subset : subsets) {
        PlacementCost cost{.fragmentation = model.estimate_fragmentation(subset.gpus),
                           .negated_affinity = -subset.total_affinity};
        for (const int gpu : subset.gpus) cost.cut_affinity += affinities_to_free[gpu];
        placements.emplace_back(cost, subset.gpus);
    }
    return std::ranges::min_element(placements)->second;
}

}  // namespace gpualloc::placement
