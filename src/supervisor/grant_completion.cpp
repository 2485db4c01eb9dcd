// The supervisor's updates to the ledger.
#include "gpualloc/supervisor/grant_completion.hpp"

#include <algorithm>
#include <ctime>

#include "gpualloc/alloc/ledger_transaction.hpp"
#include "gpualloc/alloc/surviving_processes.hpp"

namespace gpualloc::supervisor {

namespace {

/// An id can be reused once a grant has ended, so the request's process is compared too.
bool is_same_grant(const Grant& first, const Grant& second) {
    return first.request_process == second.request_process && first.id == second.id;
}

/// Replaces the proxy, which is about to exit, by the supervisor's remaining descendants. If they cannot be
/// determined, the proxy stays a holder, and the search is repeated when it has exited.
void transfer_to_descendants(Grant& grant, const Holder& proxy, const Ledger& ledger,
                             const os::ProcessSource& processes) {
    grant.supervisor = processes.read_process(processes.get_own_pid()).value().id;
    os::ProcessTable table(processes);
    const auto descendants = alloc::find_surviving_processes(proxy, grant, ledger, processes, table);
    if (!descendants) return;
    std::erase_if(grant.holders, [&](const Holder& holder) { return holder.process == proxy.process; });
    for (const Holder& descendant : *descendants) {
        if (!grant.is_held_by(descendant.process)) grant.holders.push_back(descendant);
    }
}

}  // namespace

bool record_command_exit(alloc::NodeContext& context, const Grant& grant, int exit_status,
                         bool has_descendants) {
    bool is_still_held = false;
    alloc::LedgerTransaction(context).update([&](Ledger& ledger) {
        is_still_held = false;
        // If the proxy was killed, this transaction has already reaped the grant.
        for (auto& [ended_grant, reason] : ledger.ended_grants) {
            if (!is_same_grant(ended_grant, grant)) continue;
            ended_grant.exit_status = exit_status;
            reason = EndReason::exited;
        }
        Grant* current = ledger.find_grant(grant.id);
        if (!current || !is_same_grant(*current, grant)) return false;

        current->exit_status = exit_status;
        if (has_descendants)
            transfer_to_descendants(*current, grant.holders.front(), ledger, context.get_processes());
        is_still_held = has_descendants && !current->holders.empty();
        if (!is_still_held) ledger.end_grants({grant.id}, EndReason::exited, std::time(nullptr));
        return true;
    });
    return is_still_held;
}

bool reap_supervised_grant(alloc::NodeContext& context, const Grant& grant) {
    alloc::LedgerTransaction transaction(context);
    transaction.commit_reaped_entries();
    const Grant* current = transaction.get_ledger().find_grant(grant.id);
    return current && is_same_grant(*current, grant);
}

}  // namespace gpualloc::supervisor
