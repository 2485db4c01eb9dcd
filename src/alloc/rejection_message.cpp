// Formats rejections, and the reasons for which GPUs are unavailable, for users.
#include "gpualloc/alloc/rejection_message.hpp"

#include <map>
#include <utility>

#include <fmt/format.h>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/core/allocation_policy.hpp"
#include "gpualloc/os/system_info.hpp"

namespace gpualloc::alloc {

namespace {

constexpr std::size_t max_listed_phrases = 6;

/// Joins the first max_listed_phrases of `total_count` phrases, and counts the rest.
std::string join_phrases(std::vector<std::string> phrases, std::size_t total_count) {
    if (total_count > max_listed_phrases) {
        phrases.resize(max_listed_phrases);
        phrases.push_back(fmt::format("and {} more", total_count - max_listed_phrases));
    }
    return text::join(phrases, "; ");
}

std::string describe_unavailability(const UnavailableGpu& gpu) {
    switch (gpu.reason) {
        case UnavailableGpu::Reason::access_denied: return "denied to this process by its cgroup";
        case UnavailableGpu::Reason::drained: return "drained: " + gpu.detail;
        case UnavailableGpu::Reason::used_by_stray: return describe_stray(gpu.stray);
        case UnavailableGpu::Reason::faulty: break;
    }
    return gpu.detail;
}

/// Example: "this node has 4 (4 x A100, 81920 MiB)".
std::string describe_capacity(const Rejection& rejection) {
    const std::string owner = rejection.parent ? rejection.parent->id : "this node";
    if (rejection.pool_gpus.empty()) return owner + " has none";

    std::map<std::string, int> counts_by_model;
    for (const int index : rejection.pool_gpus) {
        const Gpu& gpu = rejection.node.gpus[index];
        const std::string& model = gpu.is_slice() ? gpu.mig_profile : gpu.model;
        if (model.empty()) continue;
        ++counts_by_model[gpu.memory_mib > 0 ? fmt::format("{}, {} MiB", model, gpu.memory_mib) : model];
    }
    std::vector<std::string> phrases;
    phrases.reserve(counts_by_model.size());
    for (const auto& [model, count] : counts_by_model)
        phrases.push_back(fmt::format("{} x {}", count, model));
    return fmt::format("{} has {}{}", owner,
                       format_shares(std::ssize(rejection.pool_gpus) * rejection.pool_share),
                       phrases.empty() ? "" : " (" + join_phrases(phrases, phrases.size()) + ")");
}

/// Example: "only 1 is free: GPU 0-1 held by 1234; GPU 2: drained: fan".
std::string describe_contention(const Rejection& rejection) {
    std::vector<std::string> phrases = describe_unavailable_gpus(rejection.unavailable_gpus);
    if (!rejection.blocking_grants.empty()) {
        phrases.insert(phrases.begin(), describe_blocking_grants(rejection.blocking_grants));
    }
    if (!rejection.earlier_waiter_id.empty())
        phrases.push_back(rejection.earlier_waiter_id + " is ahead in the queue");

    const int count = rejection.free_count;
    const std::string subject =
        count == 0 ? "none is" : fmt::format("only {} {}", count, count == 1 ? "is" : "are");
    return fmt::format("{} free: {}", subject, join_phrases(phrases, phrases.size()));
}

/// Returns what the user can do about `rejection`, with its leading separator.
std::string format_hint(const Rejection& rejection, NodeContext& context) {
    const auto format_submit_hint = [&] {
        return "; " + context.get_scheduler().format_submit_hint(context.get_config(), rejection.node);
    };
    switch (rejection.reason) {
        case RejectionReason::user_limit:
        case RejectionReason::holder_exited:
        case RejectionReason::needs_probe:
        case RejectionReason::driver_missing: return "";
        case RejectionReason::multiple_slices: return "; request one slice, or a whole GPU";
        case RejectionReason::hooks_only: return format_submit_hint();
        case RejectionReason::driver_failed:
        case RejectionReason::gpus_unavailable:
            return rejection.has_waited ? "; the --wait timeout expired" : "; try again later, or add --wait";
        case RejectionReason::exceeds_capacity:
        case RejectionReason::grant_is_empty: break;
    }
    if (rejection.node.gpus.empty()) return "; load the driver, or give the number in a data file as GPU=N";
    if (!rejection.parent || !rejection.parent->is_batch_job())
        return "; request less, or see gpualloc --status";
    const std::string& reason = rejection.parent->no_gpu_reason;
    return (reason.empty() ? "" : " (" + reason + ")") + format_submit_hint();
}

}  // namespace

std::string describe_requests(const std::vector<GpuRequest>& requests) {
    std::string description;
    for (const auto& [amount, filter] : requests) {
        if (!description.empty()) description += " and ";
        description += format_shares(amount.get_total_shares()) + (amount.gpu_count > 1 ? " GPUs" : " GPU");
        if (!filter.model.empty()) description += " of model " + filter.model;
        if (filter.min_memory_mib > 0)
            description += " with at least " + format_memory_size(filter.min_memory_mib);
        if (!filter.devices.empty()) description += " among " + text::format_ranges(filter.devices);
    }
    return description;
}

std::string describe_stray(const GpuProcess& stray) {
    const std::string details =
        stray.user_name.empty() ? "" : fmt::format(" ({}, {})", stray.user_name, stray.command);
    return fmt::format("used by PID {}{} outside any grant", stray.pid, details);
}

std::string describe_blocking_grants(const std::vector<BlockingGrant>& grants) {
    std::vector<std::string> phrases;
    for (const BlockingGrant& grant : grants) {
        if (phrases.size() == max_listed_phrases) break;
        const std::string fraction =
            grant.share < shares_per_gpu ? " (" + format_shares(grant.share) + ")" : "";
        const std::string owner = grant.uid == unknown_uid ? "" : " of " + os::get_user_name(grant.uid);
        phrases.push_back(
            fmt::format("GPU {} held by {}{}{}", text::format_ranges(grant.gpus), grant.id, fraction, owner));
    }
    return join_phrases(std::move(phrases), grants.size());
}

std::vector<std::string> describe_unavailable_gpus(const std::vector<UnavailableGpu>& gpus) {
    std::map<std::string, GpuList> gpus_by_reason;
    for (const UnavailableGpu& gpu : gpus)
        gpus_by_reason[describe_unavailability(gpu)].push_back(gpu.gpu_index);
    std::vector<std::string> phrases;
    phrases.reserve(gpus_by_reason.size());
    for (const auto& [reason, indexes] : gpus_by_reason) {
        phrases.push_back(fmt::format("GPU {}: {}", text::format_ranges(indexes), reason));
    }
    return phrases;
}

std::string format_rejection(const Rejection& rejection) {
    const auto format_conflict = [&](const std::string& obstacle) {
        const std::string subject =
            rejection.job_id.empty() ? "requested" : "job " + rejection.job_id + " needs";
        return fmt::format("{} {}, but {}", subject, describe_requests(rejection.requests), obstacle);
    };
    switch (rejection.reason) {
        case RejectionReason::gpus_unavailable: return format_conflict(describe_contention(rejection));
        case RejectionReason::exceeds_capacity:
        case RejectionReason::driver_missing: return format_conflict(describe_capacity(rejection));
        case RejectionReason::driver_failed:
            return format_conflict("the node's GPUs are not all known (" + rejection.node.inventory_error +
                                   ")");
        case RejectionReason::needs_probe: return "the GPUs have not been probed";
        case RejectionReason::multiple_slices:
            return format_conflict(fmt::format("with driver {} a process can use only one MIG slice",
                                               rejection.node.driver_version));
        case RejectionReason::user_limit:
            return fmt::format(
                "you have {} grants, steps and waiters, which is the limit; start fewer at once",
                max_entries_per_user);
        case RejectionReason::hooks_only: return "this node allocates GPUs to batch jobs only (HOOKS=yes)";
        case RejectionReason::grant_is_empty:
            return fmt::format("requested this job's GPUs, but {} has none", rejection.parent.value().id);
        case RejectionReason::holder_exited: break;
    }
    return "the process that was to hold the GPUs has exited";
}

Assignment require_assignment(AllocationResult result, NodeContext& context) {
    if (const auto* rejection = std::get_if<Rejection>(&result)) {
        throw Error(rejection->get_error_code(),
                    format_rejection(*rejection) + format_hint(*rejection, context));
    }
    return std::get<Assignment>(std::move(result));
}

}  // namespace gpualloc::alloc
