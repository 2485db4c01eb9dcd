#include "quality.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

#include "optimum.hpp"
#include "policies.hpp"
#include "requirement.hpp"

namespace gpualloc::bench {
namespace {

/// The limit on gpualloc's mean percentage, divided by that of NVIDIA's policy.
constexpr double max_mean_ratio = 0.75;
/// The limit on gpualloc's percentage minus that of NVIDIA's policy, on any single node.
constexpr double max_excess_points = 2;

Workload make_standard_workload() {
    return {.job_sizes = {1, 1, 1, 2, 2, 4}, .load = 0.75};
}

/// The first size is 2 or 3, so that every workload has multi-GPU jobs.
Workload generate_workload(RandomGenerator& rng, int gpu_count) {
    constexpr std::array job_sizes{1, 1, 1, 1, 2, 2, 3, 4, 6, 8};
    Workload workload{.job_sizes = {2 + draw_below(rng, 2)}, .load = 0.5 + (0.1 * draw_below(rng, 5))};
    while (workload.job_sizes.size() < 5) {
        const int job_size = job_sizes.at(draw_below(rng, job_sizes.size()));
        if (job_size <= gpu_count) workload.job_sizes.push_back(job_size);
    }
    std::ranges::sort(workload.job_sizes);
    return workload;
}

/// Each policy's percentage of suboptimally placed jobs, summed over `node_count` nodes.
struct PolicyResults {
    int node_count = 0;
    double random = 0;
    double first_fit = 0;
    double nvidia = 0;
    double gpualloc = 0;
    double worst_excess_points = std::numeric_limits<double>::lowest();

    PolicyResults& operator+=(const PolicyResults& other) {
        node_count += other.node_count;
        random += other.random;
        first_fit += other.first_fit;
        nvidia += other.nvidia;
        gpualloc += other.gpualloc;
        worst_excess_points = std::max(worst_excess_points, other.worst_excess_points);
        return *this;
    }

    [[nodiscard]] std::string format_row(const std::string& label) const {
        const std::string ratio = nvidia > 0 ? fmt::format("{:.2f}", gpualloc / nvidia) : "-";
        return fmt::format("{:<36.36}{:>8.1f}{:>11.1f}{:>8.1f}{:>10.1f}{:>7}", label, random / node_count,
                           first_fit / node_count, nvidia / node_count, gpualloc / node_count, ratio);
    }

    [[nodiscard]] bool is_mean_within_limit() const { return gpualloc <= max_mean_ratio * nvidia; }
};

std::string describe_mean_requirement() {
    return fmt::format("mean at most {} times that of NVIDIA's policy", max_mean_ratio);
}

bool report_worst_node_requirement(const PolicyResults& results) {
    return report_requirement(
        results.worst_excess_points <= max_excess_points,
        fmt::format("every node at most {} points above NVIDIA's policy (worst: {:+.1f})", max_excess_points,
                    results.worst_excess_points));
}

void print_table_header(const std::string& title, const std::string& last_column) {
    fmt::print("\n{}: % of multi-GPU jobs placed suboptimally\n{:<36}{:>8}{:>11}{:>8}{:>10}{:>7}{}\n", title,
               "", "random", "first fit", "NVIDIA", "gpualloc", "ratio", last_column);
}

PolicyResults measure_policies(const Node& node, const Workload& workload, int job_count,
                               RandomGenerator& rng) {
    const PlacementEvaluator evaluator(node);
    const auto events = generate_events(workload, static_cast<int>(node.gpus.size()), job_count, rng);
    PolicyResults results{.node_count = 1,
                          .random = replay_events(events, evaluator, make_random_policy()),
                          .first_fit = replay_events(events, evaluator, make_first_fit_policy()),
                          .nvidia = replay_events(events, evaluator, make_nvidia_policy(node)),
                          .gpualloc = replay_events(events, evaluator, make_gpualloc_policy(node))};
    results.worst_excess_points = results.gpualloc - results.nvidia;
    return results;
}

}  // namespace

bool compare_policies(const std::vector<NamedTopology>& topologies, const std::string& title) {
    print_table_header(title, "  optimum");
    const Workload workload = make_standard_workload();
    Workload queued_workload = workload;
    queued_workload.has_queue = true;

    RandomGenerator rng(1);
    PolicyResults total_results;
    PolicyResults queued_results;
    PolicyResults small_node_results;
    double optimum_sum = 0;
    for (const auto& [name, node] : topologies) {
        const PolicyResults results = measure_policies(node, workload, 400'000, rng);
        total_results += results;
        std::string row = results.format_row(name);
        if (node.gpus.size() <= max_optimum_gpus) {
            const double optimum = compute_optimum_percent(PlacementEvaluator(node), workload);
            row += fmt::format("{:>9.1f}", optimum);
            small_node_results += results;
            optimum_sum += optimum;
        }
        fmt::print("{}\n", row);
        queued_results += measure_policies(node, queued_workload, 100'000, rng);
    }
    fmt::print("{}\n", total_results.format_row("mean"));
    if (small_node_results.node_count > 0) {
        fmt::print("{}{:>9.1f}\n", small_node_results.format_row("mean, up to 8 GPUs"),
                   optimum_sum / small_node_results.node_count);
    }
    fmt::print("{}\n", queued_results.format_row("mean, if jobs queue for the node"));

    const bool is_mean_met =
        report_requirement(total_results.is_mean_within_limit(), describe_mean_requirement());
    total_results += queued_results;
    return report_worst_node_requirement(total_results) && is_mean_met;
}

bool compare_policies_on_generated_nodes(unsigned seed) {
    constexpr std::array gpu_counts{4, 5, 6, 7, 8, 8, 8, 8, 10, 12};
    constexpr int nodes_per_row = 100;
    print_table_header(fmt::format("Generated nodes, {} per row, seed {}", nodes_per_row, seed), "   worst");
    RandomGenerator rng(seed);
    const auto measure_row = [&](const std::string& label, bool generates_workload, bool has_queue) {
        PolicyResults results;
        for (int node_index = 0; node_index < nodes_per_row; ++node_index) {
            const int gpu_count = gpu_counts.at(node_index % gpu_counts.size());
            const Node node = generate_realistic_node(rng, gpu_count);
            Workload workload =
                generates_workload ? generate_workload(rng, gpu_count) : make_standard_workload();
            workload.has_queue = has_queue;
            results += measure_policies(node, workload, 40'000, rng);
        }
        fmt::print("{}{:>+8.1f}\n", results.format_row(label), results.worst_excess_points);
        return results;
    };
    const PolicyResults standard_results = measure_row("standard workload", false, false);
    PolicyResults generated_results = measure_row("generated workloads", true, false);
    measure_row("generated workloads, jobs queue", true, true);

    const bool are_means_met = report_requirement(
        standard_results.is_mean_within_limit() && generated_results.is_mean_within_limit(),
        describe_mean_requirement() + ", in each row without a queue");
    generated_results += standard_results;
    return report_worst_node_requirement(generated_results) && are_means_met;
}

}  // namespace gpualloc::bench
