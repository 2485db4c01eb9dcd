// Computes the lowest percentage of suboptimally placed jobs that any policy can achieve on a small node.
//
// Arrivals and run times are memoryless, so the node is a Markov decision process whose state is the GPU sets
// of the running jobs. Relative value iteration gives its minimum average cost.
#pragma once

#include "replay.hpp"

namespace gpualloc::bench {

constexpr int max_optimum_gpus = 8;

/// Returns the long-run percentage of multi-GPU jobs that the optimal policy places suboptimally. That policy
/// knows the workload and which GPUs are released together, but not future events, and it may place a job
/// suboptimally on purpose. Requires a workload without a queue.
double compute_optimum_percent(const PlacementEvaluator& evaluator, const Workload& workload);

}  // namespace gpualloc::bench
