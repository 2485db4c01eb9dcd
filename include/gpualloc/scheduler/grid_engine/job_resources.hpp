// A job's slots and resource requests as plain values, whether they come from execd's record or from qstat.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/core/node_config.hpp"

namespace gpualloc::grid_engine {

/// The upper bound on a slot count, which keeps sums and products from overflowing.
constexpr int max_slot_count = 1 << 20;

/// The tasks of a parallel job to which a request applies: qsub -scope, in Open Cluster Scheduler.
enum class RequestScope { global, master, slave };

/// A hard request: qsub -l name=amount.
struct ResourceRequest {
    std::string name;  ///< the full name, never the shortcut
    double amount = 0;
    ConsumableType consumable_type = ConsumableType::per_job;
    RequestScope scope = RequestScope::global;

    bool operator==(const ResourceRequest&) const = default;
};

/// A job's slots in one queue instance.
struct QueueSlots {
    std::string host;
    int slot_count = 0;

    bool operator==(const QueueSlots&) const = default;
};

/// The amount of a consumable that the scheduler booked for a job on one host.
struct GrantedResource {
    std::string name;
    std::string host;  ///< "global" if the capacity belongs to the whole cell
    double amount = 0;
    std::vector<std::string> rsmap_ids;

    bool operator==(const GrantedResource&) const = default;
};

/// The part of a job that is on this host.
struct JobResources {
    int slot_count = 1;
    bool is_master_host = true;
    std::vector<ResourceRequest> requests;
    std::vector<GrantedResource> granted_resources;  ///< on this host; they take precedence over `requests`
};

/// Clamps `amount` to the range 0 to 1e6. A resource that is not consumable can be requested as -1 or NaN.
double clamp_request_amount(double amount);

/// Ignores the domain and the case of the names.
bool is_same_host(std::string_view host, std::string_view other_host);

/// Returns the number of slots on `host`.
int count_host_slots(const std::vector<QueueSlots>& queue_slots, std::string_view host);

}  // namespace gpualloc::grid_engine
