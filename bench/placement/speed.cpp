#include "speed.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "gpualloc/core/placement/placement.hpp"
#include "requirement.hpp"
#include "topologies.hpp"

namespace gpualloc::bench {
namespace {

/// The call is deterministic, so the minimum of several runs is the time without interruptions.
double measure_placement_ms(const Node& node, const GpuList& free_gpus, int count) {
    constexpr int run_count = 5;
    auto min_duration = std::chrono::steady_clock::duration::max();
    for (int run = 0; run < run_count; ++run) {
        const auto start_time = std::chrono::steady_clock::now();
        placement::find_best_placement(node, free_gpus, free_gpus, count);
        min_duration = std::min(min_duration, std::chrono::steady_clock::now() - start_time);
    }
    return std::chrono::duration<double, std::milli>(min_duration).count();
}

/// Prints and returns the longest placement time on any of `nodes`, idle or with every fifth GPU in use.
double report_max_placement_ms(const std::string& label, const std::vector<Node>& nodes) {
    double max_ms = 0;
    int slowest_count = 0;
    for (const Node& node : nodes) {
        for (const bool is_partly_used : {false, true}) {
            GpuList free_gpus = get_allocatable_gpus(node);
            if (is_partly_used) std::erase_if(free_gpus, [](int gpu) { return gpu % 5 == 0; });
            for (int count = 1; count <= std::ssize(free_gpus); count += count < 16 ? 1 : 8) {
                const double duration_ms = measure_placement_ms(node, free_gpus, count);
                if (duration_ms <= max_ms) continue;
                max_ms = duration_ms;
                slowest_count = count;
            }
        }
    }
    fmt::print("{:<36}{:>8.3f}{:>10}\n", label, max_ms, slowest_count);
    return max_ms;
}

}  // namespace

bool measure_placement_speed() {
    fmt::print("\nLongest placement time\n{:<36}{:>8}{:>10}\n", "", "ms", "GPU count");
    RandomGenerator rng(1);
    const auto generate_realistic_nodes = [&](int gpu_count, int node_count) {
        std::vector<Node> nodes(node_count);
        std::ranges::generate(nodes, [&] { return generate_realistic_node(rng, gpu_count); });
        return nodes;
    };
    const auto generate_unstructured_nodes = [&](int gpu_count) {
        std::vector<Node> nodes;
        for (const int max_lane_count : {2, 4, 18})
            nodes.push_back(generate_unstructured_node(rng, gpu_count, max_lane_count));
        return nodes;
    };

    const double small_node_ms = std::max({
        report_max_placement_ms("8 GPUs, generated", generate_realistic_nodes(8, 40)),
        report_max_placement_ms("16 GPUs, generated", generate_realistic_nodes(16, 40)),
        report_max_placement_ms("16 GPUs, random links", generate_unstructured_nodes(16)),
    });
    const double large_node_ms = std::max({
        report_max_placement_ms("64 slices of 8 cards", {make_partitioned_node(8, 8)}),
        report_max_placement_ms("64 GPUs, random links", generate_unstructured_nodes(64)),
        report_max_placement_ms("256 GPUs, unknown topology", {Node{.gpus = std::vector<Gpu>(max_gpus)}}),
        report_max_placement_ms("256 slices of 32 cards", {make_partitioned_node(32, 8)}),
        report_max_placement_ms("256 GPUs, generated", generate_realistic_nodes(max_gpus, 5)),
        report_max_placement_ms("256 GPUs, random links", generate_unstructured_nodes(max_gpus)),
    });
    const bool is_small_node_met = report_requirement(small_node_ms < 0.3, "under 0.3 ms on 16 GPUs");
    return report_requirement(large_node_ms < 5, "under 5 ms on 256 GPUs") && is_small_node_met;
}

}  // namespace gpualloc::bench
