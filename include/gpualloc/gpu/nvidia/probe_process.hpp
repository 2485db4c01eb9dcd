// The code that runs in the probe process for NVIDIA cards: it reads /proc, loads NVML and queries each card.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "gpualloc/gpu/inventory.hpp"

namespace gpualloc::gpu::nvidia {

struct ProbeTask {
    std::string nvml_library;            ///< empty: read only /proc
    std::vector<std::string> addresses;  ///< of the cards that /proc lists
    std::function<bool(const Card&)> is_queried;
    bool reads_usage = false;
    bool is_cached = false;  ///< the inventory came from the cache
};

/// Writes each record (inventory_codec) to `output_fd` immediately, because the next driver call may hang or
/// crash. `inventory` is this process's copy of the caller's. NVML is never shut down: the kernel does that
/// when the process exits.
void probe_cards(const ProbeTask& task, Inventory& inventory, int output_fd);

}  // namespace gpualloc::gpu::nvidia
