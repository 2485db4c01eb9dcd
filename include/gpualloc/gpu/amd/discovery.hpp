// Discovers AMD GPUs from the sysfs files of the kernel compute driver (KFD), without a vendor library.
#pragma once

#include "gpualloc/gpu/discovery.hpp"

namespace gpualloc::gpu::amd {

/// Implements discover_gpus for AMD.
DiscoveryResult discover_cards(const DiscoveryOptions& options);

/// Returns true if a device cgroup denies this process the card's render device.
bool is_gpu_denied(const Gpu& gpu);

}  // namespace gpualloc::gpu::amd
