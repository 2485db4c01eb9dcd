// Selects the GPUs for a request from the node or from a parent grant.
#include "gpualloc/core/gpu_selection.hpp"

#include <algorithm>
#include <utility>

#include "gpualloc/core/placement/placement.hpp"
#include "gpualloc/core/probe_selection.hpp"

namespace gpualloc {

namespace {

/// Returns the candidates of each request, or nullopt if the pool could not meet all of them even when idle.
std::optional<std::vector<GpuList>> find_candidates(const GpuPool& pool,
                                                    const std::vector<GpuRequest>& requests) {
    std::vector<GpuList> candidates_by_request;
    GpuList reserved_gpus;
    for (const auto& [amount, filter] : requests) {
        GpuList remaining =
            candidates_by_request.emplace_back(filter_gpus(pool.get_node(), pool.get_gpus(), filter));
        std::erase_if(remaining, [&](int index) { return std::ranges::count(reserved_gpus, index) > 0; });
        if (std::ssize(remaining) < amount.gpu_count || amount.share > pool.get_capacity())
            return std::nullopt;
        reserved_gpus.insert(reserved_gpus.end(), remaining.begin(), remaining.begin() + amount.gpu_count);
    }
    return candidates_by_request;
}

/// `fitting_gpus` has at least amount.gpu_count elements, each with enough free share.
GpuList choose_among_fitting(const GpuPool& pool, const GpuList& fitting_gpus, Amount amount) {
    // A fraction goes to the fullest GPU that it fits, which keeps other GPUs whole.
    const int fullest_gpu =
        *std::ranges::min_element(fitting_gpus, {}, [&](int index) { return pool.get_free_share(index); });
    if (pool.get_free_share(fullest_gpu) < pool.get_capacity()) return {fullest_gpu};
    return placement::find_best_placement(pool.get_node(), pool.get_unused_gpus(), fitting_gpus,
                                          amount.gpu_count);
}

Rejection make_probe_request(GpuList gpus) {
    return {.reason = RejectionReason::needs_probe, .gpus_to_probe = std::move(gpus)};
}

/// Before driver 570, a CUDA process uses only the first slice that it is given.
bool has_unusable_slices(const Node& node, const GpuList& gpus) {
    constexpr int first_multi_slice_version = 570;
    return node.driver_version > 0 && node.driver_version < first_multi_slice_version &&
           std::ranges::count_if(gpus, [&](int index) { return node.gpus[index].is_slice(); }) > 1;
}

}  // namespace

SelectionResult select_gpus(const Node& node, const Ledger& ledger, const Grant* parent,
                            const std::vector<GpuRequest>& requests, std::optional<ProcessId> queued_process,
                            const RuntimeState& runtime) {
    GpuPool pool(node, ledger, parent, runtime.strays);
    const std::string parent_id = parent ? parent->id : "";
    const auto make_rejection = [&](RejectionReason reason) {
        return Rejection{.reason = reason,
                         .requests = requests,
                         .parent = parent ? std::optional(*parent) : std::nullopt,
                         .pool_gpus = pool.get_gpus(),
                         .pool_share = pool.get_capacity()};
    };

    const auto candidates_by_request = find_candidates(pool, requests);
    if (!candidates_by_request) {
        if (GpuList gpus = list_probes_for_capacity(node); !parent && !gpus.empty())
            return make_probe_request(std::move(gpus));
        return make_rejection(node.inventory_error.empty() ? RejectionReason::exceeds_capacity
                                                           : RejectionReason::driver_failed);
    }
    const GpuList open_gpus = pool.filter_by_free_share(pool.get_gpus(), 1);

    const Waiter* earlier_waiter = nullptr;
    if (queued_process) {
        earlier_waiter =
            reserve_for_earlier_waiters(pool, ledger, parent_id, *queued_process, runtime.stopped_waiters);
    }

    GpuSelection selection{.free_gpus = pool.get_unused_gpus(),
                           .skipped_gpus = pool.list_unavailable(pool.get_gpus())};
    for (std::size_t index = 0; index < requests.size(); ++index) {
        const Amount amount = requests[index].amount;
        const GpuList& candidates = (*candidates_by_request)[index];
        const GpuList fitting_gpus = pool.filter_by_free_share(candidates, amount.share);
        const int fitting_count = static_cast<int>(fitting_gpus.size());
        if (fitting_count < amount.gpu_count) {
            GpuList gpus_to_probe = list_probes_for_contention(pool, open_gpus);
            if (gpus_to_probe.empty())
                gpus_to_probe = list_probes_for_retry(pool, candidates, fitting_count, amount);
            if (!gpus_to_probe.empty()) return make_probe_request(std::move(gpus_to_probe));

            Rejection rejection = make_rejection(RejectionReason::gpus_unavailable);
            rejection.candidate_gpus = candidates;
            rejection.free_count = fitting_count;
            rejection.too_few_in_service = std::ssize(pool.filter_in_service(candidates)) < amount.gpu_count;
            rejection.blocking_grants = find_blocking_grants(ledger, parent_id, candidates);
            rejection.unavailable_gpus = pool.list_unavailable(candidates);
            if (earlier_waiter) rejection.earlier_waiter_id = earlier_waiter->id;
            return rejection;
        }
        const GpuList chosen_gpus = choose_among_fitting(pool, fitting_gpus, amount);
        if (GpuList gpus = list_probes_for_selection(node, chosen_gpus, fitting_gpus, parent != nullptr);
            !gpus.empty())
            return make_probe_request(std::move(gpus));
        pool.reserve(chosen_gpus, amount.share);
        selection.gpus.insert(selection.gpus.end(), chosen_gpus.begin(), chosen_gpus.end());
    }
    if (has_unusable_slices(node, selection.gpus)) return make_rejection(RejectionReason::multiple_slices);
    std::ranges::sort(selection.gpus);
    return selection;
}

}  // namespace gpualloc
