// The node topologies on which placement is measured: common servers, generated nodes and topology files.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "gpualloc/core/node.hpp"

namespace gpualloc::bench {

using RandomGenerator = std::mt19937;

/// Returns an integer in [0, `limit`). Unlike std::uniform_int_distribution, it gives the same sequence with
/// every standard library.
inline int draw_below(RandomGenerator& rng, int limit) {
    return static_cast<int>(rng() % static_cast<unsigned>(limit));
}

struct NamedTopology {
    std::string name;
    Node node;
};

/// Returns common servers whose links are not uniform.
std::vector<NamedTopology> make_common_topologies();

/// Returns a random PCIe tree on one to four sockets. Most also have NVLinks: bridges, islands, a ring or a
/// mesh.
Node generate_realistic_node(RandomGenerator& rng, int gpu_count);

/// Gives each pair a random lane count from 1 to `max_lane_count`, so that the search cannot exploit
/// symmetry.
Node generate_unstructured_node(RandomGenerator& rng, int gpu_count, int max_lane_count);

/// Returns cards in MIG mode on two sockets.
Node make_partitioned_node(int card_count, int slices_per_card);

/// Reads the output of `nvidia-smi topo -m`.
NamedTopology read_topology_file(const std::string& path);

}  // namespace gpualloc::bench
