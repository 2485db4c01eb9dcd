// A node's GPUs as plain values: their attributes and their status.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/core/link_matrix.hpp"

namespace gpualloc {

/// The limit on allocatable GPUs and slices per node. A partitioned card does not count.
constexpr int max_gpus = 256;

/// Indexes into Node::gpus, ascending. The ledger and --status use the same indexes.
using GpuList = std::vector<int>;

enum class Vendor { nvidia, amd };

/// A character device.
struct DeviceFile {
    unsigned major_number = 0;
    unsigned minor_number = 0;

    auto operator<=>(const DeviceFile&) const = default;
};

/// What the driver must report about a GPU before it can be granted.
enum class PendingQuery {
    none,
    processes,  ///< its health is cached, but it may have a process
    health,     ///< its health and its processes
    retry,      ///< it did not respond in time, so it has a fault, but it may be merely slow
};

/// The result of the probe, or of the health cache.
struct GpuStatus {
    std::string fault;     ///< why the GPU is unusable, or why its state is unknown; empty if it is healthy
    bool is_lost = false;  ///< the runtime does not enumerate it, which shifts the indexes of later cards
    bool access_denied = false;  ///< a device cgroup hides it from the caller, with the same effect
    bool is_exclusive = false;   ///< exclusive-process compute mode
    bool may_be_lost = false;  ///< unknown whether the runtime enumerates it, so later indexes are ambiguous
    PendingQuery pending_query = PendingQuery::none;
    bool was_queried = false;  ///< this status comes from a probe, whether or not that succeeded
    /// Set if the health is from the cache: the GPU's Ledger::abnormal_end_counts when it was probed.
    std::optional<unsigned> cached_abnormal_end_count;
    std::optional<bool> has_cuda_client;  ///< according to the kernel; nullopt if it does not tell
    bool lists_mps_clients = false;       ///< `compute_pids` includes the clients of an MPS server
    std::vector<int> compute_pids;
    std::optional<int> utilisation_percent;
    std::optional<std::uint64_t> used_memory_mib;
    std::optional<bool> persistence_mode;
};

/// A card or a MIG slice. An unknown attribute is empty, 0 or -1.
struct Gpu {
    std::string id;           ///< a card's PCI address or a slice's UUID; empty if declared only by GPU=
    std::string pci_address;  ///< in sysfs format, 0000:3b:00.0; a slice has its card's
    std::string uuid;         ///< in the format of the vendor's runtime
    std::string model;
    std::string mig_profile;  ///< of a slice: 1g.10gb
    std::uint64_t memory_mib = 0;
    bool has_unified_memory = false;  ///< it uses the system's memory, so it reports no size
    int numa_node = -1;
    std::string local_cpus;                ///< 0-19,40-59
    std::vector<DeviceFile> device_files;  ///< needed to use it, except those that all GPUs share
    int card_index = -1;                   ///< of a slice: the index of its card
    bool is_partitioned = false;           ///< a card in MIG mode, which is not allocatable itself
    GpuStatus status;
    bool is_excluded = false;  ///< by EXCLUDE=, beyond the count in GPU=, or an integrated GPU
    std::optional<std::string> drain_reason;

    [[nodiscard]] bool is_slice() const { return card_index >= 0; }
};

struct Node {
    Vendor vendor = Vendor::nvidia;
    std::vector<Gpu> gpus;  ///< the cards in the order of the vendor's tools, followed by their slices
    LinkMatrix links;
    int driver_version = 0;  ///< the major version of NVIDIA's driver; 0 if unknown
    /// Why `gpus` may lack GPUs or attributes; empty if the driver reported all of them.
    std::string inventory_error;
};

/// False if the GPUs are known only as a count (GPU=) and not from a driver.
bool has_gpu_identities(const Node& node);
/// Returns the GPUs that are neither excluded nor partitioned, whatever their status.
GpuList get_allocatable_gpus(const Node& node);
/// Looks up a GPU by index, PCI address, UUID, or a prefix that only its UUID has.
std::optional<int> find_gpu(const Node& node, std::string_view name);

}  // namespace gpualloc
