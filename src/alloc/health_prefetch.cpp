// Lets waiters that become eligible together probe together.
#include "gpualloc/alloc/health_prefetch.hpp"

#include <algorithm>
#include <set>

#include "gpualloc/alloc/node_snapshot.hpp"
#include "gpualloc/core/health_cache.hpp"
#include "gpualloc/core/probe_selection.hpp"
#include "gpualloc/os/wake_socket.hpp"

namespace gpualloc::alloc {

namespace {

/// Returns the candidates of `waiter` that no grant under its parent holds.
GpuList list_ungranted_candidates(const Ledger& ledger, const Waiter& waiter) {
    GpuList gpus = waiter.candidate_gpus;
    for (const Grant& grant : ledger.grants) {
        if (grant.parent_id != waiter.parent_id) continue;
        std::erase_if(gpus, [&](int index) { return std::ranges::binary_search(grant.gpus, index); });
    }
    return gpus;
}

/// Returns the first waiters with the parent of `own_entry` whose amounts together fit in `free_gpus`.
std::vector<const Waiter*> list_eligible_waiters(const Ledger& ledger, const Waiter& own_entry,
                                                 const GpuList& free_gpus) {
    std::vector<const Waiter*> eligible_waiters;
    std::int64_t free_shares = std::ssize(free_gpus) * shares_per_gpu;
    for (const Waiter& waiter : ledger.waiters) {
        if (waiter.parent_id != own_entry.parent_id || waiter.is_parked) continue;
        free_shares -= waiter.amount.get_total_shares();
        if (free_shares < 0) break;
        eligible_waiters.push_back(&waiter);
    }
    return eligible_waiters;
}

}  // namespace

void wake_eligible_waiters(const Ledger& ledger, const Waiter& own_entry) {
    std::set<unsigned> probing_uids{own_entry.uid};
    std::vector<std::string> addresses;
    for (const Waiter* waiter :
         list_eligible_waiters(ledger, own_entry, list_ungranted_candidates(ledger, own_entry))) {
        if (waiter > &own_entry && probing_uids.insert(waiter->uid).second)
            addresses.push_back(waiter->wake_address);
    }
    os::send_wake_notifications(addresses);
}

void prefetch_health(NodeContext& context, const Ledger& ledger, const Waiter& own_entry) {
    GpuList free_gpus = list_ungranted_candidates(ledger, own_entry);
    const auto eligible_waiters = list_eligible_waiters(ledger, own_entry, free_gpus);
    const auto first_of_user = std::ranges::find(eligible_waiters, own_entry.uid, &Waiter::uid);
    if (first_of_user == eligible_waiters.end() || *first_of_user != &own_entry) return;

    NodeSnapshot snapshot = read_caller_snapshot(context, ledger, nullptr);
    discard_outdated_health(ledger.abnormal_end_counts, snapshot.node);
    std::erase_if(free_gpus, [&](int index) { return index >= std::ssize(snapshot.node.gpus); });
    if (free_gpus.empty()) return;
    GpuList gpus =
        list_probes_for_selection(snapshot.node, free_gpus, free_gpus, !own_entry.parent_id.empty());
    std::erase_if(gpus, [&](int index) {
        return snapshot.node.gpus[index].status.pending_query != PendingQuery::health;
    });
    if (!gpus.empty()) NodeProber(context, true).probe_gpus(snapshot.node, gpus, ledger);
}

}  // namespace gpualloc::alloc
