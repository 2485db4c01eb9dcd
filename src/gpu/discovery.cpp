// Discovers this machine's GPUs and probes their status, for any vendor.
#include "gpualloc/gpu/discovery.hpp"

#include "gpualloc/gpu/amd/discovery.hpp"
#include "gpualloc/gpu/nvidia/discovery.hpp"
#include "gpualloc/gpu/nvidia/driver_files.hpp"

namespace gpualloc::gpu {

DiscoveryResult discover_gpus(const DiscoveryOptions& options) {
    if (options.vendor == Vendor::amd) return amd::discover_cards(options);
    // NVIDIA takes precedence, because an AMD GPU in the same machine is usually the CPU's integrated one.
    DiscoveryResult nvidia_result = nvidia::discover_cards(options);
    if (options.vendor || !nvidia_result.node.gpus.empty() || !nvidia_result.warning.empty())
        return nvidia_result;
    DiscoveryResult amd_result = amd::discover_cards(options);
    if (amd_result.node.gpus.empty()) return nvidia_result;
    return amd_result;
}

void mark_denied_gpus(Node& node) {
    for (Gpu& gpu : node.gpus) {
        gpu.status.access_denied =
            node.vendor == Vendor::amd ? amd::is_gpu_denied(gpu) : nvidia::is_gpu_denied(gpu);
        if (gpu.status.access_denied) gpu.status.pending_query = PendingQuery::none;
    }
}

}  // namespace gpualloc::gpu
