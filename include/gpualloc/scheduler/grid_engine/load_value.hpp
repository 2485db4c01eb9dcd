// Computes the value that the load sensor reports for a GPU resource.
#pragma once

#include <cstdint>
#include <vector>

#include "gpualloc/core/gpu_process.hpp"
#include "gpualloc/core/ledger.hpp"
#include "gpualloc/core/node.hpp"
#include "gpualloc/core/node_config.hpp"

namespace gpualloc::grid_engine {

/// Returns the load value in shares. `ledger` must be aligned with `node`.
///
/// A load value limits which jobs start, but it is not debited and reaches the scheduler up to 40 s late, so
/// a free count would leave GPUs idle after every job. The value is therefore the total, unless a GPU is out
/// of service or granted outside the scheduler. Only then is it the free amount.
std::int64_t compute_load_value(const Resource& resource, const Node& node, const Ledger& ledger,
                                const std::vector<GpuProcess>& strays);

}  // namespace gpualloc::grid_engine
