// Explains a placement decision for -v.
#include "gpualloc/alloc/placement_explanation.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <set>
#include <vector>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/core/placement/subset_search.hpp"

namespace gpualloc::alloc {
namespace {

constexpr const char* unknown_link_name = "unknown";

/// Names the weakest link of the best `count` of `gpus`, as `nvidia-smi topo -m` does.
std::string describe_weakest_link(const placement::AffinityMatrix& affinities, const GpuList& gpus,
                                  int count) {
    constexpr std::array pcie_path_names{unknown_link_name, "SYS", "NODE", "PHB", "PXB", "PIX", "one board"};
    const int strength = placement::find_best_subsets(affinities, gpus, count)[0].min_link_strength;
    const int lane_count = strength / placement::Affinity::strength_per_lane;
    if (lane_count == placement::AffinityMatrix::same_card_lane_count) return "one card";
    return lane_count > 0 ? fmt::format("NV{}", lane_count) : pcie_path_names.at(strength);
}

/// Describes the weakest link of `chosen_gpus`, and that of the best placement on an idle node if it differs.
std::string describe_chosen_links(const Node& node, const placement::AffinityMatrix& affinities,
                                  const GpuList& chosen_gpus) {
    const int count = static_cast<int>(chosen_gpus.size());
    if (count < 2) return "";
    const std::string chosen_link = describe_weakest_link(affinities, chosen_gpus, count);
    std::string description = chosen_link == unknown_link_name ? "" : "; weakest link " + chosen_link;

    GpuList alternatives = get_allocatable_gpus(node);
    const bool chose_slices = node.gpus[chosen_gpus[0]].is_slice();
    std::erase_if(alternatives, [&](int gpu) { return node.gpus[gpu].is_slice() != chose_slices; });
    if (std::ssize(alternatives) > count) {
        const std::string best_link = describe_weakest_link(affinities, alternatives, count);
        if (best_link != chosen_link) description += fmt::format(" (the empty node offers {})", best_link);
    }
    return description;
}

/// Returns an empty string if the NUMA node of any GPU is unknown.
std::string describe_chosen_numa_nodes(const Node& node, const GpuList& chosen_gpus) {
    std::set<int> numa_nodes;
    for (const int gpu : chosen_gpus) numa_nodes.insert(node.gpus[gpu].numa_node);
    if (numa_nodes.contains(-1)) return "";
    return "; NUMA " + text::join(std::vector<int>(numa_nodes.begin(), numa_nodes.end()), ",");
}

std::string describe_remaining_gpus(const placement::AffinityMatrix& affinities,
                                    const GpuList& remaining_gpus) {
    if (remaining_gpus.empty()) return "; leaves none";
    std::string description = "; leaves " + text::format_ranges(remaining_gpus);
    if (remaining_gpus.size() > 1) {
        const std::string best_link = describe_weakest_link(affinities, remaining_gpus, 2);
        if (best_link != unknown_link_name) description += ", with best link " + best_link;
    }
    return description;
}

}  // namespace

std::string explain_placement(const Node& node, const GpuList& free_gpus, const GpuList& chosen_gpus) {
    const placement::AffinityMatrix affinities(node);
    GpuList remaining_gpus;
    std::ranges::set_difference(free_gpus, chosen_gpus, std::back_inserter(remaining_gpus));
    return fmt::format("chose {} of the free {}{}{}{}", text::format_ranges(chosen_gpus),
                       text::format_ranges(free_gpus), describe_chosen_links(node, affinities, chosen_gpus),
                       describe_chosen_numa_nodes(node, chosen_gpus),
                       describe_remaining_gpus(affinities, remaining_gpus));
}

}  // namespace gpualloc::alloc
