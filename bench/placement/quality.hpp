// Compares placement policies by their percentage of suboptimally placed jobs. Each function prints one table
// and returns whether its requirements are met.
#pragma once

#include <string>
#include <vector>

#include "topologies.hpp"

namespace gpualloc::bench {

/// Replays the standard workload on each of `topologies`. Adds the optimum for up to max_optimum_gpus.
bool compare_policies(const std::vector<NamedTopology>& topologies, const std::string& title);

/// Replays the standard workload and generated workloads on generated nodes.
bool compare_policies_on_generated_nodes(unsigned seed);

}  // namespace gpualloc::bench
