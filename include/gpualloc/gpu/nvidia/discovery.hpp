// Discovers NVIDIA GPUs. /proc lists the cards where it is available, and NVML adds attributes and status.
#pragma once

#include "gpualloc/gpu/discovery.hpp"

namespace gpualloc::gpu::nvidia {

/// Implements discover_gpus for NVIDIA.
DiscoveryResult discover_cards(const DiscoveryOptions& options);

}  // namespace gpualloc::gpu::nvidia
