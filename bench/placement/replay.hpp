// Replays job arrivals and departures on one node, and counts the jobs that a policy places suboptimally.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "gpualloc/core/node.hpp"
#include "topologies.hpp"

namespace gpualloc::bench {

/// The replay has tables with one entry for every subset of the GPUs.
constexpr int max_replay_gpus = 16;

/// A set of GPUs, with one bit per index.
using GpuMask = std::uint32_t;
GpuList to_gpu_list(GpuMask mask);
GpuMask to_gpu_mask(const GpuList& gpus);

/// Selects `count` of `free_gpus`.
using Policy = std::function<GpuMask(GpuMask free_gpus, int count)>;

struct Workload {
    std::vector<int> job_sizes;  ///< in GPUs; each entry is equally likely
    double load = 0;             ///< the requested GPU time as a fraction of the node's capacity
    bool has_queue = false;      ///< a job that does not fit waits; otherwise it goes to another node

    /// Returns the number of arrivals per mean run time.
    [[nodiscard]] double get_arrival_rate(int gpu_count) const;
};

struct JobEvent {
    int job_index;
    int gpu_count;  ///< 0: the job ends
};

/// Generates Poisson arrivals with exponential run times. Whether a job fits does not depend on the placement
/// of other jobs, so the same events are valid for every policy.
std::vector<JobEvent> generate_events(const Workload& workload, int gpu_count, int job_count,
                                      RandomGenerator& rng);

/// Rates GPU sets by their links only. It shares no code with the placement under test.
class PlacementEvaluator {
public:
    explicit PlacementEvaluator(const Node& node);

    [[nodiscard]] GpuMask get_all_gpus() const {
        return static_cast<GpuMask>(min_link_strengths_.size() - 1);
    }
    /// Returns true if the idle node has a set of the same size whose weakest link is stronger.
    [[nodiscard]] bool is_suboptimal(GpuMask gpus) const;

private:
    std::vector<int> min_link_strengths_;  ///< by GpuMask
    std::vector<int> best_strengths_;      ///< by GPU count: the maximum of min_link_strengths_
};

/// Returns the percentage of multi-GPU jobs that `policy` places suboptimally. Throws std::logic_error if it
/// returns an invalid placement.
double replay_events(const std::vector<JobEvent>& events, const PlacementEvaluator& evaluator,
                     const Policy& policy);

}  // namespace gpualloc::bench
