// Scores how closely two GPUs of a node are connected, as values that placement can compare and sum.
#pragma once

#include <compare>
#include <vector>

#include "gpualloc/core/node.hpp"

namespace gpualloc::placement {

/// The affinity of one pair of GPUs, or its sum over several pairs. Compares lexicographically; greater is
/// better.
struct Affinity {
    int lane_count = 0;
    int path_rank = 0;  ///< a PciePath; 0 for a pair that has lanes, because its traffic bypasses PCIe
    int same_numa_count = 0;
    int same_model_count = 0;

    /// The link strength of one lane, which exceeds that of every PCIe path.
    static constexpr int strength_per_lane = static_cast<int>(PciePath::board) + 1;

    Affinity& operator+=(const Affinity& other) {
        lane_count += other.lane_count;
        path_rank += other.path_rank;
        same_numa_count += other.same_numa_count;
        same_model_count += other.same_model_count;
        return *this;
    }
    Affinity operator-() const { return {-lane_count, -path_rank, -same_numa_count, -same_model_count}; }
    auto operator<=>(const Affinity&) const = default;

    /// Combines the lanes and the PCIe path of a single pair into one number.
    [[nodiscard]] int get_link_strength() const { return (lane_count * strength_per_lane) + path_rank; }
};

/// Keeps a reference to `node`.
class AffinityMatrix {
public:
    /// The lane count between two slices of one card. It exceeds every Link::lane_count.
    static constexpr int same_card_lane_count = 256;

    explicit AffinityMatrix(const Node& node);

    /// Defined here so that the inner loops of the search can inline it.
    [[nodiscard]] Affinity get_affinity(int first_gpu, int second_gpu) const {
        const GroupIds& first = group_ids_[first_gpu];
        const GroupIds& second = group_ids_[second_gpu];
        const Link link = node_.links.get_link(first.card, second.card);
        const int lane_count = first.card == second.card ? same_card_lane_count : link.lane_count;
        return {.lane_count = lane_count,
                .path_rank = lane_count > 0 ? 0 : static_cast<int>(link.path),
                .same_numa_count = first.numa == second.numa ? 1 : 0,
                .same_model_count = first.model == second.model ? 1 : 0};
    }

    /// Returns true only if every other GPU has the same affinity to both, so that they are interchangeable.
    [[nodiscard]] bool are_equivalent(int first_gpu, int second_gpu) const;

private:
    /// Each field is the index of the first GPU that has the same card, NUMA node or model.
    struct GroupIds {
        int card;
        int numa;
        int model;
    };

    const Node& node_;
    std::vector<GroupIds> group_ids_;  ///< by GPU index
};

}  // namespace gpualloc::placement
