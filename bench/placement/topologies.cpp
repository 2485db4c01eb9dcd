#include "topologies.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <numeric>
#include <set>
#include <sstream>
#include <stdexcept>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/gpu/topology_file.hpp"

namespace gpualloc::bench {
namespace {

/// A card's position in the PCIe tree. Each index is relative to the preceding level.
struct PciePosition {
    int socket_index = 0;
    int bridge_index = 0;
    int switch_index = 0;
};

PciePath get_path_between(const PciePosition& first, const PciePosition& second) {
    if (first.socket_index != second.socket_index) return PciePath::sys;
    if (first.bridge_index != second.bridge_index) return PciePath::node;
    return first.switch_index != second.switch_index ? PciePath::phb : PciePath::pix;
}

Node make_pcie_tree(const std::vector<PciePosition>& positions) {
    const int gpu_count = static_cast<int>(positions.size());
    Node node{.gpus = std::vector<Gpu>(gpu_count), .links = LinkMatrix(gpu_count)};
    for (int first = 0; first < gpu_count; ++first) {
        node.gpus[first].numa_node = positions[first].socket_index;
        for (int second = 0; second < first; ++second) {
            node.links.set_link(first, second, {get_path_between(positions[first], positions[second])});
        }
    }
    return node;
}

Node make_balanced_tree(int gpu_count, int gpus_per_socket, int gpus_per_bridge, int gpus_per_switch) {
    std::vector<PciePosition> positions(gpu_count);
    for (int gpu = 0; gpu < gpu_count; ++gpu) {
        positions[gpu] = {gpu / gpus_per_socket, gpu / gpus_per_bridge, gpu / gpus_per_switch};
    }
    return make_pcie_tree(positions);
}

void add_lanes(Node& node, int first, int second, int lane_count) {
    Link link = node.links.get_link(first, second);
    link.lane_count = static_cast<std::uint8_t>(link.lane_count + lane_count);
    node.links.set_link(first, second, link);
}

/// `get_lane_count` is called with each pair of card indexes, the lower one first.
template <class GetLaneCount>
Node add_nvlinks(Node node, GetLaneCount get_lane_count) {
    for (int second = 0; second < node.links.get_card_count(); ++second) {
        for (int first = 0; first < second; ++first)
            add_lanes(node, first, second, get_lane_count(first, second));
    }
    return node;
}

/// std::shuffle gives different results with different standard libraries.
std::vector<int> generate_permutation(RandomGenerator& rng, int size) {
    std::vector<int> permutation(size);
    std::iota(permutation.begin(), permutation.end(), 0);
    for (int remaining = size; remaining > 1; --remaining) {
        std::swap(permutation[remaining - 1], permutation[draw_below(rng, remaining)]);
    }
    return permutation;
}

void add_nvlink_ring(Node& node, const std::vector<int>& card_order) {
    for (std::size_t index = 0; index < card_order.size(); ++index) {
        add_lanes(node, card_order[index], card_order[(index + 1) % card_order.size()], 1);
    }
}

Node generate_pcie_tree(RandomGenerator& rng, int gpu_count) {
    std::vector<PciePosition> positions(gpu_count);
    const int socket_count = std::array{1, 2, 2, 4}.at(draw_below(rng, 4));
    for (int gpu = 1; gpu < gpu_count; ++gpu) {
        positions[gpu] = positions[gpu - 1];
        positions[gpu].socket_index = gpu * socket_count / gpu_count;
        positions[gpu].bridge_index += draw_below(rng, 3) == 0 ? 1 : 0;
        positions[gpu].switch_index += draw_below(rng, 2);
    }
    return make_pcie_tree(positions);
}

}  // namespace

std::vector<NamedTopology> make_common_topologies() {
    const auto get_cube_mesh_lanes = [](int first, int second) {
        return first / 4 == second / 4 || second - first == 4 ? 1 : 0;
    };
    const std::set<std::pair<int, int>> doubled_pairs{{0, 3}, {1, 2}, {2, 3}, {4, 7},
                                                      {5, 6}, {6, 7}, {0, 4}, {1, 5}};
    const auto get_doubled_mesh_lanes = [&](int first, int second) {
        return doubled_pairs.contains({first, second}) ? 2 : get_cube_mesh_lanes(first, second);
    };
    const auto get_interleaved_pair_lanes = [](int first, int second) { return second - first == 2 ? 4 : 0; };
    const auto add_islands = [](const Node& node, int island_size) {
        return add_nvlinks(
            node, [=](int first, int second) { return first / island_size == second / island_size ? 4 : 0; });
    };
    return {
        {"4: two PCIe switches", make_balanced_tree(4, 4, 4, 2)},
        {"4: NVLinks 0-2 and 1-3", add_nvlinks(make_balanced_tree(4, 4, 1, 1), get_interleaved_pair_lanes)},
        {"5: one and four", make_pcie_tree({{1, 0, 0}, {0, 0, 0}, {0, 0, 1}, {0, 1, 0}, {0, 1, 1}})},
        {"6: two NVLink triples", add_islands(make_balanced_tree(6, 3, 1, 1), 3)},
        {"8: cube mesh", add_nvlinks(make_balanced_tree(8, 4, 4, 2), get_cube_mesh_lanes)},
        {"8: cube mesh, doubled links", add_nvlinks(make_balanced_tree(8, 4, 4, 2), get_doubled_mesh_lanes)},
        {"8: bridged pairs", add_islands(make_balanced_tree(8, 4, 1, 1), 2)},
        {"8: two islands of four", add_islands(make_balanced_tree(8, 4, 1, 1), 4)},
        {"10: two switches of five", make_balanced_tree(10, 10, 10, 5)},
        {"16: PCIe tree", make_balanced_tree(16, 8, 4, 2)},
    };
}

Node generate_realistic_node(RandomGenerator& rng, int gpu_count) {
    Node node = generate_pcie_tree(rng, gpu_count);
    std::vector<int> card_order = generate_permutation(rng, gpu_count);
    if (draw_below(rng, 2) == 0) std::ranges::sort(card_order);
    const auto add_islands = [&](int island_size, int linked_gpu_count) {
        return add_nvlinks(node, [&](int first, int second) {
            const bool is_same_island = card_order[first] / island_size == card_order[second] / island_size;
            return is_same_island && card_order[first] < linked_gpu_count ? 4 : 0;
        });
    };
    switch (draw_below(rng, 5)) {
        case 0: return node;
        case 1: return add_islands(2, gpu_count - (2 * draw_below(rng, 2)));
        case 2: return add_islands(3 + draw_below(rng, 2), gpu_count);
        case 3: add_nvlink_ring(node, card_order); return node;
        default:
            for (int ring = 0; ring < 3; ++ring) add_nvlink_ring(node, generate_permutation(rng, gpu_count));
            return node;
    }
}

Node generate_unstructured_node(RandomGenerator& rng, int gpu_count, int max_lane_count) {
    return add_nvlinks(make_balanced_tree(gpu_count, gpu_count / 2, 1, 1),
                       [&](int, int) { return 1 + draw_below(rng, max_lane_count); });
}

Node make_partitioned_node(int card_count, int slices_per_card) {
    Node node = make_balanced_tree(card_count, card_count / 2, 2, 1);
    for (int card = 0; card < card_count; ++card) {
        node.gpus[card].is_partitioned = true;
        node.gpus.insert(node.gpus.end(), slices_per_card,
                         Gpu{.numa_node = node.gpus[card].numa_node, .card_index = card});
    }
    return node;
}

NamedTopology read_topology_file(const std::string& path) {
    std::ostringstream stream;
    if (!(stream << std::ifstream(path).rdbuf())) throw std::runtime_error(path + ": unreadable or empty");
    const std::string contents = stream.str();

    // apply_topology needs the number of cards, which is that of the consecutive labels GPU0, GPU1, ...
    const std::string lowercase_contents = text::to_lower(contents);
    Node node;
    while (lowercase_contents.find(fmt::format("gpu{}", node.gpus.size())) != std::string::npos)
        node.gpus.emplace_back();
    gpu::apply_topology(contents, path, node);
    return {path.substr(path.rfind('/') + 1), node};
}

}  // namespace gpualloc::bench
