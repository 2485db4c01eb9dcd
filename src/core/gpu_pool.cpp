// The GPUs that the node, or a grant, can allocate to its children, and how much of each is free.
#include "gpualloc/core/gpu_pool.hpp"

#include <algorithm>
#include <iterator>

namespace gpualloc {

GpuPool::GpuPool(const Node& node, const Ledger& ledger, const Grant* parent,
                 const std::vector<GpuProcess>& strays)
    : node_(&node),
      gpus_(parent ? parent->gpus : get_allocatable_gpus(node)),
      capacity_(parent ? parent->share : shares_per_gpu),
      states_(node.gpus.size()) {
    using Reason = UnavailableGpu::Reason;
    std::erase_if(
        gpus_, [&](int index) { return index >= std::ssize(node.gpus) || node.gpus[index].is_partitioned; });
    for (const Grant& grant : ledger.grants) {
        if (parent ? grant.parent_id == parent->id : grant.parent_id.empty())
            reserve(grant.gpus, grant.share);
    }
    for (const GpuProcess& stray : strays) {
        states_[stray.gpu_index].unavailable_reason = Reason::used_by_stray;
        states_[stray.gpu_index].stray = &stray;
    }
    for (const int index : gpus_) {
        const Gpu& gpu = node.gpus[index];
        GpuState& state = states_[index];
        // A grant keeps a drained GPU, and can allocate it to its steps.
        if (gpu.drain_reason && !parent) state.unavailable_reason = Reason::drained;
        if (gpu.status.access_denied) state.unavailable_reason = Reason::access_denied;
        if (!gpu.status.fault.empty()) state.unavailable_reason = Reason::faulty;
        // A card that was granted before it was partitioned still occupies its slices.
        if (gpu.is_slice() && states_[gpu.card_index].reserved_share > 0)
            state.reserved_share = shares_per_gpu;
    }
}

GpuList GpuPool::filter_in_service(const GpuList& candidates) const {
    GpuList in_service;
    std::ranges::copy_if(candidates, std::back_inserter(in_service), [&](int index) {
        if (!std::ranges::binary_search(gpus_, index)) return false;
        const GpuState& state = states_[index];
        return !state.unavailable_reason ||
               (state.unavailable_reason == UnavailableGpu::Reason::used_by_stray &&
                state.reserved_share > 0);
    });
    return in_service;
}

std::vector<UnavailableGpu> GpuPool::list_unavailable(const GpuList& candidates) const {
    using Reason = UnavailableGpu::Reason;
    std::vector<UnavailableGpu> unavailable_gpus;
    for (const int index : candidates) {
        const GpuState& state = states_[index];
        if (!state.unavailable_reason) continue;
        UnavailableGpu entry{.gpu_index = index, .reason = *state.unavailable_reason};
        if (entry.reason == Reason::faulty) entry.detail = node_->gpus[index].status.fault;
        if (entry.reason == Reason::drained) entry.detail = *node_->gpus[index].drain_reason;
        if (entry.reason == Reason::used_by_stray) entry.stray = *state.stray;
        unavailable_gpus.push_back(std::move(entry));
    }
    return unavailable_gpus;
}

int GpuPool::get_free_share(int gpu_index) const {
    return states_[gpu_index].unavailable_reason ? 0 : get_unreserved_share(gpu_index);
}

int GpuPool::get_unreserved_share(int gpu_index) const {
    const GpuState& state = states_[gpu_index];
    // In exclusive-process mode, a second process could not create a context.
    if (state.reserved_share > 0 && node_->gpus[gpu_index].status.is_exclusive) return 0;
    return std::max(capacity_ - state.reserved_share, 0);
}

GpuList GpuPool::filter_by_free_share(const GpuList& candidates, int min_share) const {
    GpuList matches;
    std::ranges::copy_if(candidates, std::back_inserter(matches),
                         [&](int index) { return get_free_share(index) >= min_share; });
    return matches;
}

void GpuPool::reserve(const GpuList& gpus, int share) {
    for (const int index : gpus) {
        if (index >= std::ssize(states_)) continue;  // granted, but it has disappeared from the node
        states_[index].reserved_share = std::min(states_[index].reserved_share + share, shares_per_gpu);
    }
}

}  // namespace gpualloc
