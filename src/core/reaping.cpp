// Removes dead holders, grants and waiters from a ledger.
#include "gpualloc/core/reaping.hpp"

#include <algorithm>

namespace gpualloc {

namespace {

/// Replaces each dead holder by its surviving processes. Returns true if any holder was dead.
bool replace_dead_holders(Grant& grant, const Ledger& ledger, const LivenessReport& report) {
    std::vector<Holder> survivors;
    const auto dead_count = std::erase_if(grant.holders, [&](const Holder& holder) {
        const auto entry = report.dead_holders.find({grant.id, holder.process});
        if (entry == report.dead_holders.end()) return false;
        survivors.insert(survivors.end(), entry->second.begin(), entry->second.end());
        return true;
    });
    for (const Holder& survivor : survivors) {
        // A waiting step may have been granted since the report was made. It then keeps only its own GPUs.
        const bool has_own_grant = std::ranges::any_of(ledger.grants, [&](const Grant& other) {
            return &other != &grant && other.request_process == survivor.process;
        });
        if (!has_own_grant && !grant.is_held_by(survivor.process)) grant.holders.push_back(survivor);
    }
    return dead_count > 0;
}

}  // namespace

bool reap_dead_entries(Ledger& ledger, const LivenessReport& report, std::time_t now) {
    const auto is_dead = [&](const Waiter& waiter) { return report.dead_waiters.contains(waiter.process); };
    bool has_changed = std::erase_if(ledger.waiters, is_dead) > 0;

    std::vector<std::string> ended_ids;
    for (Grant& grant : ledger.grants) {
        if (!report.dead_holders.empty()) has_changed |= replace_dead_holders(grant, ledger, report);
        if (!grant.liveness_file.empty() &&
            report.missing_liveness_files.contains({grant.id, grant.request_process})) {
            grant.liveness_file.clear();
            has_changed = true;
        }
        if (grant.kind != GrantKind::imported && grant.holders.empty() && grant.liveness_file.empty()) {
            ended_ids.push_back(grant.id);
        }
    }
    ledger.end_grants(ended_ids, EndReason::reaped, now);
    for (auto& [grant, reason] : ledger.ended_grants) {
        if (reason == EndReason::reaped && report.running_supervisors.contains(grant.supervisor))
            reason = EndReason::exited;
    }
    return has_changed || !ended_ids.empty();
}

void reap_previous_boot(Ledger& ledger, std::time_t now) {
    ledger.waiters.clear();
    std::vector<std::string> ended_ids;
    for (const Grant& grant : ledger.grants) {
        if (grant.kind != GrantKind::imported) ended_ids.push_back(grant.id);
    }
    ledger.end_grants(ended_ids, EndReason::rebooted, now);
}

}  // namespace gpualloc
