// The admin's settings for a node (the data file and drains), and their effect on its GPUs.
#pragma once

#include <ctime>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/core/node.hpp"

namespace gpualloc {

/// A consumable resource with which the batch scheduler counts GPUs.
struct Resource {
    std::string name;
    std::string model;  ///< empty: any model

    bool operator==(const Resource&) const = default;
};

/// How the batch scheduler debits a resource.
enum class ConsumableType {
    per_slot,
    per_job,  ///< once, on the job's master host; also used for a resource that is not consumable
    per_host,
};

/// The values of the data file. gpualloc-formats(5) describes each key.
struct Config {
    std::optional<int> gpu_count;                           ///< GPU=
    std::optional<int> slot_count;                          ///< CPU=
    std::vector<std::string> excluded_gpus;                 ///< EXCLUDE=
    std::vector<std::string> ignored_processes;             ///< IGNORE_PROCESSES=
    std::string topology_path;                              ///< TOPOLOGY=
    std::optional<Vendor> vendor;                           ///< VENDOR=
    std::string nvml_library = "libnvidia-ml.so.1";         ///< NVML=; empty for "none"
    std::vector<Resource> resources{{"gpu", ""}};           ///< RESOURCE=; never empty
    bool has_explicit_resources = false;                    ///< RESOURCE= is present
    double default_request = 0;                             ///< DEFAULT=, for the first resource
    ConsumableType default_type = ConsumableType::per_job;  ///< per_slot for DEFAULT=N/slot
    bool counts_per_host = false;                           ///< PER=host
    bool uses_rsmap = false;                                ///< RSMAP=
    bool hooks_enabled = false;                             ///< HOOKS=
    std::optional<bool> device_isolation;                   ///< FENCE=

    /// True if a job gets GPUs in proportion to its slots.
    [[nodiscard]] bool uses_ratio_rule() const { return slot_count && !has_explicit_resources; }
    bool operator==(const Config&) const = default;
};

/// A GPU that an admin has taken out of service.
struct Drain {
    int gpu_index = 0;
    std::string gpu_id;  ///< Gpu::id; takes precedence over the index, which shifts when a card disappears
    std::time_t start_time = 0;
    std::string reason;
};

/// Applies VENDOR=, GPU= and EXCLUDE= to the discovered GPUs. The result may exceed max_gpus.
void apply_config(const Config& config, Node& node);
/// Returns an entry of EXCLUDE= that matches no GPU. Returns nullopt if the node may have further GPUs.
std::optional<std::string> find_unmatched_exclusion(const Config& config, const Node& node);
/// True if a compute process named `command` does not make `gpu` busy. `command` may be truncated by /proc.
bool is_ignored_process(const Config& config, const Gpu& gpu, std::string_view command);
std::optional<int> find_drained_gpu(const Drain& drain, const Node& node);
/// Sets Gpu::drain_reason. Draining a card drains its slices.
void apply_drains(const std::vector<Drain>& drains, Node& node);

}  // namespace gpualloc
