// The placement policies that the benchmark compares.
#pragma once

#include "replay.hpp"

namespace gpualloc::bench {

Policy make_random_policy();
Policy make_first_fit_policy();

/// The best-effort policy of NVIDIA's go-gpuallocator, implemented from its description. It finds the
/// highest-scoring partition of the free GPUs into sets of the job's size, and returns the best of those
/// sets.
Policy make_nvidia_policy(const Node& node);

/// Calls find_best_placement. Keeps a reference to `node`.
Policy make_gpualloc_policy(const Node& node);

}  // namespace gpualloc::bench
