// Scores how closely two GPUs of a node are connected, as values that placement can compare and sum.
#include "gpualloc/core/placement/affinity_matrix.hpp"

#include <algorithm>

namespace gpualloc::placement {

AffinityMatrix::AffinityMatrix(const Node& node) : node_(node) {
    const auto find_first_index = [&](auto predicate) {
        return static_cast<int>(std::ranges::find_if(node.gpus, predicate) - node.gpus.begin());
    };
    group_ids_.reserve(node.gpus.size());
    for (const Gpu& gpu : node.gpus) {
        // Old drivers report no NUMA node, but their lists of local CPUs still distinguish the sockets.
        const auto has_same_numa_node = [&](const Gpu& other) {
            return other.numa_node == gpu.numa_node &&
                   (gpu.numa_node >= 0 || other.local_cpus == gpu.local_cpus);
        };
        const auto has_same_model = [&](const Gpu& other) {
            return other.model == gpu.model && other.mig_profile == gpu.mig_profile;
        };
        const int gpu_index = static_cast<int>(group_ids_.size());
        group_ids_.push_back({.card = gpu.is_slice() ? gpu.card_index : gpu_index,
                              .numa = find_first_index(has_same_numa_node),
                              .model = find_first_index(has_same_model)});
    }
}

bool AffinityMatrix::are_equivalent(int first_gpu, int second_gpu) const {
    const GroupIds& first = group_ids_[first_gpu];
    const GroupIds& second = group_ids_[second_gpu];
    if (first.numa != second.numa || first.model != second.model) return false;
    if (node_.gpus[first_gpu].is_slice() || node_.gpus[second_gpu].is_slice())
        return first.card == second.card;
    for (int card = 0; card < node_.links.get_card_count(); ++card) {
        if (card == first_gpu || card == second_gpu) continue;
        if (get_affinity(first_gpu, card) != get_affinity(second_gpu, card)) return false;
    }
    return true;
}

}  // namespace gpualloc::placement
