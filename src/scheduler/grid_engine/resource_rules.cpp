// The rules that convert a job's slots and resource requests to the GPUs that it gets on this host.
#include "gpualloc/scheduler/grid_engine/resource_rules.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <optional>

#include "gpualloc/base/error.hpp"
#include "gpualloc/scheduler/grid_engine/capacity.hpp"

namespace gpualloc::grid_engine {
namespace {

/// Counts the GPUs that a request without a model can get.
int count_unfiltered_gpus(const Node& node) {
    return static_cast<int>(get_resource_gpus({}, node).size());
}

/// Returns the job's requests for `resource`, one for each scope, or else the default request, which the
/// scheduler debits without recording it in the job.
std::vector<ResourceRequest> find_resource_requests(const Resource& resource, const Config& config,
                                                    const JobResources& resources) {
    std::vector<ResourceRequest> requests;
    for (const ResourceRequest& request : resources.requests) {
        const bool is_new_scope = std::ranges::count(requests, request.scope, &ResourceRequest::scope) == 0;
        if (request.name == resource.name && is_new_scope) requests.push_back(request);
    }
    if (requests.empty() && resource.name == config.resources.front().name && config.default_request != 0)
        requests.push_back({resource.name, config.default_request, config.default_type});
    return requests;
}

double compute_request_amount(const ResourceRequest& request, const Config& config,
                              const JobResources& resources) {
    if (request.scope == RequestScope::master) return resources.is_master_host ? request.amount : 0;
    // The master task is assumed to have a slot (job_is_first_task), which yields the smaller amount.
    const bool excludes_master_task = request.scope == RequestScope::slave && resources.is_master_host;
    const int slot_count = resources.slot_count - (excludes_master_task ? 1 : 0);
    if (request.consumable_type == ConsumableType::per_slot) return request.amount * slot_count;
    const bool is_per_host = config.counts_per_host || request.consumable_type == ConsumableType::per_host;
    return slot_count > 0 && (resources.is_master_host || is_per_host) ? request.amount : 0;
}

/// `requests` are all for one resource, and not empty.
double compute_host_amount(const std::vector<ResourceRequest>& requests, const Config& config,
                           const JobResources& resources) {
    const auto granted =
        std::ranges::find(resources.granted_resources, requests.front().name, &GrantedResource::name);
    if (granted != resources.granted_resources.end()) return granted->amount;
    double amount = 0;
    for (const ResourceRequest& request : requests)
        amount += compute_request_amount(request, config, resources);
    return amount;
}

GpuRequest make_rsmap_request(const Node& node, const std::string& resource_name,
                              const std::vector<std::string>& ids, int debited_count) {
    GpuList gpus;
    for (const std::string& id : ids) {
        const auto gpu_index = find_rsmap_gpu(node, id);
        if (!gpu_index) {
            throw Error(ErrorCode::unsatisfiable,
                        fmt::format("the scheduler granted {} \"{}\", which is not a GPU of this node; "
                                    "an RSMAP id must be a GPU's index, PCI address or UUID",
                                    resource_name, id));
        }
        if (std::ranges::count(gpus, *gpu_index) == 0) gpus.push_back(*gpu_index);
    }
    if (gpus.empty()) {
        throw Error(ErrorCode::unsatisfiable,
                    fmt::format("RSMAP=yes, but the scheduler set no SGE_HGR_{0}; "
                                "make {0} an RSMAP resource, or remove RSMAP= from the data file",
                                resource_name));
    }
    if (std::ssize(gpus) > debited_count) {
        throw Error(ErrorCode::unsatisfiable,
                    fmt::format("SGE_HGR_{} names {} GPUs, but the job requested {}; "
                                "do not pass that variable to qsub",
                                resource_name, gpus.size(), debited_count));
    }
    std::ranges::sort(gpus);
    return {.amount = {.gpu_count = static_cast<int>(gpus.size())}, .filter = {.devices = gpus}};
}

JobGpuRequests apply_resource_requests(const Config& config, const Node& node, const JobResources& resources,
                                       const RsmapIds& rsmap_ids) {
    JobGpuRequests job_gpus;
    for (const Resource& resource : config.resources) {
        // Without a request, the RSMAP ids can only be the submitter's, so they are ignored.
        const std::vector<ResourceRequest> requests = find_resource_requests(resource, config, resources);
        if (requests.empty()) continue;
        job_gpus.is_specified = true;
        const std::optional<Amount> amount = to_amount(compute_host_amount(requests, config, resources));
        if (amount && config.uses_rsmap) {
            job_gpus.requests.push_back(
                make_rsmap_request(node, resource.name, rsmap_ids.at(resource.name), amount->gpu_count));
        } else if (amount) {
            job_gpus.requests.push_back({.amount = *amount, .filter = {.model = resource.model}});
        } else if (requests.front().amount > 0 && requests.front().scope == RequestScope::global) {
            job_gpus.no_gpu_reason = fmt::format(
                "{} is counted once per job, on its master host, so there is no GPU on this host; "
                "an admin can set PER=host",
                resource.name);
        }
    }
    if (job_gpus.requests.size() > 1) {
        // A grant has the same share of each of its GPUs, so fractions are rounded up.
        for (GpuRequest& request : job_gpus.requests) request.amount.share = shares_per_gpu;
        // Requests for a model come first, because one for any model could take the GPUs that they need.
        std::ranges::stable_partition(
            job_gpus.requests, [](const GpuRequest& request) { return !request.filter.model.empty(); });
    }
    return job_gpus;
}

/// Rounds down, so that the GPUs of any set of jobs that fits in the host's slots fit in its GPUs.
JobGpuRequests apply_ratio_rule(int job_slot_count, int host_slot_count, int host_gpu_count) {
    const std::int64_t counted_slots = std::min(job_slot_count, host_slot_count);
    const auto gpu_count = static_cast<int>(counted_slots * host_gpu_count / host_slot_count);
    JobGpuRequests job_gpus{.is_specified = true};
    if (gpu_count > 0) {
        job_gpus.requests.push_back({.amount = {.gpu_count = gpu_count}});
    } else if (host_gpu_count > 0) {
        job_gpus.no_gpu_reason =
            fmt::format("{} of this host's {} slots {} too few for one of its {} GPUs", job_slot_count,
                        host_slot_count, job_slot_count == 1 ? "is" : "are", host_gpu_count);
    }
    return job_gpus;
}

}  // namespace

JobGpuRequests compute_job_requests(const Config& config, const Node& node, const JobResources& resources,
                                    const RsmapIds& rsmap_ids) {
    JobGpuRequests job_gpus = apply_resource_requests(config, node, resources, rsmap_ids);
    if (job_gpus.is_specified || !config.uses_ratio_rule()) return job_gpus;
    return apply_ratio_rule(resources.slot_count, *config.slot_count, count_unfiltered_gpus(node));
}

void allow_rsmap_substitutes(const Node& node, JobGpuRequests& job_gpus) {
    for (GpuRequest& request : job_gpus.requests) {
        const GpuList booked_gpus = request.filter.devices;
        if (booked_gpus.empty()) continue;
        request.filter.devices = get_resource_gpus({}, node);
        std::erase_if(request.filter.devices, [&](int candidate) {
            return std::ranges::none_of(booked_gpus, [&](int booked) {
                return node.gpus[booked].model == node.gpus[candidate].model;
            });
        });
    }
}

std::string format_qsub_hint(const Config& config, const Node& node) {
    const int gpu_count = count_unfiltered_gpus(node);
    if (config.uses_ratio_rule() && gpu_count > 0) {
        const int slots_per_gpu = (*config.slot_count + gpu_count - 1) / gpu_count;
        return fmt::format("submit with {} slots on this host for each GPU (qsub -pe)", slots_per_gpu);
    }
    return fmt::format("submit with qsub -l {}=N", config.resources.front().name);
}

}  // namespace gpualloc::grid_engine
