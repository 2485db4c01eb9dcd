// Usage: placement_bench [TOPOLOGY_FILE...]
// Measures the quality and the speed of GPU placement; see docs/placement.md. Exits with 1 if a requirement
// is not met, and with 2 on an error.
#include <fmt/format.h>

#include <cstdio>
#include <span>
#include <stdexcept>

#include "quality.hpp"
#include "replay.hpp"
#include "speed.hpp"

namespace {

/// Tune the placement with other seeds. This one is held out only as long as no change is based on its
/// results.
constexpr unsigned held_out_seed = 2027;

}  // namespace

int main(int argc, char** argv) try {
    using namespace gpualloc::bench;
    std::vector<NamedTopology> file_topologies;
    for (const char* path : std::span(argv, argc).subspan(1)) {
        file_topologies.push_back(read_topology_file(path));
        const std::size_t gpu_count = file_topologies.back().node.gpus.size();
        if (gpu_count > max_replay_gpus) {
            throw std::runtime_error(fmt::format("{}: has {} GPUs, but the replay supports at most {}", path,
                                                 gpu_count, max_replay_gpus));
        }
    }

    bool are_requirements_met = compare_policies(make_common_topologies(), "Common nodes");
    if (!file_topologies.empty())
        are_requirements_met &= compare_policies(file_topologies, "Nodes from files");
    are_requirements_met &= compare_policies_on_generated_nodes(held_out_seed);
    are_requirements_met &= measure_placement_speed();
    return are_requirements_met ? 0 : 1;
} catch (const std::exception& error) {
    std::fprintf(stderr, "placement_bench: %s\n", error.what());
    return 2;
}
