// Decides which GPUs the driver must be asked about before a selection or a rejection is final.
#include "gpualloc/core/probe_selection.hpp"

#include <algorithm>

namespace gpualloc {

namespace {

/// Returns the GPUs whose PendingQuery is not `none` and for which `predicate(index, query)` is true.
GpuList filter_pending_gpus(const Node& node, const auto& predicate) {
    GpuList matches;
    for (int index = 0; index < std::ssize(node.gpus); ++index) {
        const PendingQuery query = node.gpus[index].status.pending_query;
        if (query != PendingQuery::none && predicate(index, query)) matches.push_back(index);
    }
    return matches;
}

/// Returns the pending GPUs on which a grant of `gpus` depends.
GpuList list_pending_dependencies(const Node& node, const GpuList& gpus, bool is_step) {
    // A slice is named by its UUID, and follows all cards.
    const bool uses_indexes = !is_step && !node.gpus[gpus.front()].is_slice();
    return filter_pending_gpus(node, [&](int index, PendingQuery query) {
        return std::ranges::binary_search(gpus, index) ||
               (uses_indexes && index < gpus.back() && query == PendingQuery::health);
    });
}

}  // namespace

GpuList list_probes_for_selection(const Node& node, const GpuList& chosen_gpus, const GpuList& fitting_gpus,
                                  bool is_step) {
    if (list_pending_dependencies(node, chosen_gpus, is_step).empty()) return {};
    return list_pending_dependencies(node, fitting_gpus, is_step);
}

GpuList list_probes_for_contention(const GpuPool& pool, const GpuList& open_gpus) {
    if (open_gpus.empty()) return {};
    return filter_pending_gpus(pool.get_node(), [&](int index, PendingQuery query) {
        const GpuList& relevant_gpus = query == PendingQuery::health ? pool.get_gpus() : open_gpus;
        return query != PendingQuery::retry && std::ranges::binary_search(relevant_gpus, index);
    });
}

GpuList list_probes_for_retry(const GpuPool& pool, const GpuList& candidates, int fitting_count,
                              Amount amount) {
    GpuList slow_gpus = filter_pending_gpus(pool.get_node(), [&](int index, PendingQuery query) {
        return query == PendingQuery::retry && std::ranges::binary_search(candidates, index) &&
               !pool.get_node().gpus[index].drain_reason && pool.get_unreserved_share(index) >= amount.share;
    });
    if (fitting_count + std::ssize(slow_gpus) < amount.gpu_count) slow_gpus.clear();
    return slow_gpus;
}

GpuList list_probes_for_capacity(const Node& node) {
    const bool lacks_attributes = !node.inventory_error.empty();
    return filter_pending_gpus(node, [&](int, PendingQuery query) {
        return query == PendingQuery::health || (query == PendingQuery::retry && lacks_attributes);
    });
}

}  // namespace gpualloc
