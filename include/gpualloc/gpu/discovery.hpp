// Discovers this machine's GPUs and probes their status, for any vendor.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/core/node.hpp"
#include "gpualloc/gpu/probe.hpp"

namespace gpualloc::gpu {

/// This library is loaded only if there is evidence of an NVIDIA driver. Any other name is always tried.
constexpr std::string_view default_nvml_library = "libnvidia-ml.so.1";

/// How much to query. Each level includes those before it. A card whose status is not queried has
/// PendingQuery::health.
enum class ProbeLevel {
    files,      ///< what the cache or the kernel's files tell; uses NVML only if /proc lists no card
    inventory,  ///< all attributes; without a valid cache this uses NVML, and then queries the health too
    health,     ///< faults and processes
    usage,      ///< all of GpuStatus
};

struct DiscoveryOptions {
    std::optional<Vendor> vendor;  ///< nullopt: whichever driver is loaded
    std::string nvml_library;      ///< empty: do not use NVML
    std::string boot_id;
    std::string cached_inventory;  ///< an earlier DiscoveryResult::new_cache; may be stale, corrupt or empty
    ProbeLevel level = ProbeLevel::health;
    /// The PCI addresses of the cards to query. All are queried if it is empty, or without a valid cache.
    std::vector<std::string> queried_addresses;
    /// If set, returns the PCI addresses of cards that are known to hang, which are then not queried.
    std::function<std::vector<std::string>()> list_skipped_addresses;
    ProbeLimits limits;
};

struct DiscoveryResult {
    Node node;                     ///< has no GPUs if there is no driver
    std::string warning;           ///< set if the driver hung or failed, so that a status is unknown
    std::string new_cache;         ///< if not empty, replaces DiscoveryOptions::cached_inventory
    bool needs_inventory = false;  ///< ProbeLevel::inventory would add attributes or slices
};

/// Returns within DiscoveryOptions::limits even if the driver hangs. A card whose state is unknown has a
/// fault. After a failure, or inside a device cgroup that hides GPUs, there is no new cache.
DiscoveryResult discover_gpus(const DiscoveryOptions& options);
/// Sets GpuStatus::access_denied for each GPU that a device cgroup denies to this process.
void mark_denied_gpus(Node& node);

}  // namespace gpualloc::gpu
