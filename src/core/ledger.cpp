// The ledger in memory: which processes hold which GPUs, and which wait.
#include "gpualloc/core/ledger.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace gpualloc {

namespace {

bool is_abnormal_end(const Grant& grant, EndReason reason) {
    if (grant.exit_status) return *grant.exit_status != 0;
    return reason != EndReason::freed && reason != EndReason::replaced;
}

void count_abnormal_end(Ledger& ledger, const GpuList& gpus) {
    for (const int index : gpus) {
        // A GPU that is only declared by GPU= has no health.
        if (index >= std::ssize(ledger.gpu_ids) || ledger.gpu_ids[index].empty()) continue;
        if (index >= std::ssize(ledger.abnormal_end_counts)) ledger.abnormal_end_counts.resize(index + 1);
        ++ledger.abnormal_end_counts[index];
    }
}

}  // namespace

bool Grant::is_held_by(ProcessId process) const {
    return std::ranges::find(holders, process, &Holder::process) != holders.end();
}

bool Grant::was_requested_by(ProcessId process) const {
    return std::ranges::any_of(
        holders, [&](const Holder& holder) { return holder.is_requester && holder.process == process; });
}

bool Grant::was_requested_after(ProcessId process) const {
    return kind == GrantKind::user && !has_explicit_pid && started_before(process, request_process);
}

bool Grant::has_marker(ProcessMarker marker) const {
    return std::ranges::any_of(
        holders, [&](const Holder& holder) { return holder.search_keys.markers.contains(marker); });
}

const Grant* Ledger::find_grant(std::string_view id) const {
    if (id.empty()) return nullptr;
    const auto grant = std::ranges::find(grants, id, &Grant::id);
    return grant == grants.end() ? nullptr : &*grant;
}

Grant* Ledger::find_grant(std::string_view id) {
    return const_cast<Grant*>(std::as_const(*this).find_grant(id));
}

const Waiter* Ledger::find_waiter(ProcessId process) const {
    const auto waiter = std::ranges::find(waiters, process, &Waiter::process);
    return waiter == waiters.end() ? nullptr : &*waiter;
}

const Grant& Ledger::get_root_grant(const Grant& grant) const {
    const Grant* root = &grant;
    while (const Grant* parent = find_grant(root->parent_id)) root = parent;
    return *root;
}

GpuList Ledger::get_granted_gpus() const {
    std::vector<bool> is_granted;
    for (const Grant& grant : grants) {
        for (const int index : grant.gpus) {
            if (index >= std::ssize(is_granted)) is_granted.resize(index + 1);
            is_granted[index] = true;
        }
    }
    GpuList granted_gpus;
    for (int index = 0; index < std::ssize(is_granted); ++index) {
        if (is_granted[index]) granted_gpus.push_back(index);
    }
    return granted_gpus;
}

Grant& Ledger::add_grant(Grant grant) {
    const std::string base_id = grant.id;
    for (int suffix = grant.request_process.pid; find_grant(grant.id) != nullptr; ++suffix) {
        grant.id = base_id + "+" + std::to_string(suffix);
    }
    return grants.emplace_back(std::move(grant));
}

void Ledger::end_grants(const std::vector<std::string>& ids, EndReason reason, std::time_t now) {
    if (ids.empty()) return;
    // Maps each ending grant to its nearest remaining ancestor. A parent precedes its steps, so one pass
    // resolves chains.
    std::map<std::string, std::string> new_parent_ids;
    for (const std::string& id : ids) new_parent_ids.try_emplace(id);
    const auto reparent = [&](std::string& parent_id) {
        const auto entry = new_parent_ids.find(parent_id);
        if (entry != new_parent_ids.end()) parent_id = entry->second;
    };

    for (Grant& grant : grants) {
        const bool was_step = !grant.parent_id.empty();
        reparent(grant.parent_id);
        // The history omits steps, whose time is part of their parent's. A step that outlives its parent is
        // therefore accounted from that moment.
        if (const auto entry = new_parent_ids.find(grant.id); entry != new_parent_ids.end()) {
            entry->second = grant.parent_id;
            if (is_abnormal_end(grant, reason)) count_abnormal_end(*this, grant.gpus);
            if (!was_step && !grant.gpus.empty()) ended_grants.push_back({grant, reason});
        } else if (was_step && grant.parent_id.empty()) {
            grant.start_time = now;
        }
    }
    for (Waiter& waiter : waiters) reparent(waiter.parent_id);
    std::erase_if(grants, [&](const Grant& grant) { return new_parent_ids.contains(grant.id); });
}

void Ledger::align_with_node(const Node& node) {
    gpu_count = static_cast<int>(node.gpus.size());
    // Without a driver, keep the indexes, and keep the stored identities for when it is loaded.
    if (!has_gpu_identities(node)) return;

    std::vector<std::string> new_ids;
    new_ids.reserve(node.gpus.size());
    for (const Gpu& gpu : node.gpus) new_ids.push_back(gpu.id);
    const GpuList granted_gpus = get_granted_gpus();
    const std::size_t min_size = granted_gpus.empty() ? 0 : granted_gpus.back() + 1;
    gpu_ids.resize(std::max(gpu_ids.size(), min_size));
    new_ids.resize(std::max(new_ids.size(), min_size));

    std::map<int, int> new_indexes;
    for (const int index : granted_gpus) {
        const std::string& id = gpu_ids[index];
        if (id.empty() || id == new_ids[index]) continue;
        // A granted GPU that has disappeared gets an index beyond the node, and keeps it if it has one.
        auto slot = std::ranges::find(new_ids, id);
        if (slot == new_ids.end() && index >= gpu_count && new_ids[index].empty())
            slot = new_ids.begin() + index;
        if (slot == new_ids.end()) slot = new_ids.emplace(new_ids.end());
        *slot = id;
        new_indexes[index] = static_cast<int>(slot - new_ids.begin());
    }
    gpu_ids = std::move(new_ids);
    if (new_indexes.empty()) return;

    for (Grant& grant : grants) {
        for (int& index : grant.gpus) {
            if (const auto entry = new_indexes.find(index); entry != new_indexes.end()) index = entry->second;
        }
        std::ranges::sort(grant.gpus);
    }
}

}  // namespace gpualloc
