// Read-modify-write access to the ledger.
//
// The ledger is read, and its holders are checked, without the lock. An update is first applied to that copy.
// The lock is taken only if the copy changed, and the update is repeated if the file has changed meanwhile.
#pragma once

#include <functional>
#include <vector>

#include "gpualloc/alloc/ledger_loader.hpp"
#include "gpualloc/alloc/liveness.hpp"
#include "gpualloc/alloc/node_context.hpp"
#include "gpualloc/alloc/waiter_notifier.hpp"
#include "gpualloc/core/ledger.hpp"

namespace gpualloc::alloc {

/// Appends to the history. A failure is only logged, because the history is no reason to fail a job.
void record_ended_grants(const store::StateDirectory& state, const std::vector<EndedGrant>& ended_grants);

class LedgerTransaction {
public:
    /// Reads the ledger and reaps dead entries in memory. Keeps a reference to `context`.
    explicit LedgerTransaction(NodeContext& context,
                               MissingLedgerPolicy policy = MissingLedgerPolicy::reject);

    /// After update(), this is the ledger as that call left it.
    [[nodiscard]] const Ledger& get_ledger() const { return loaded_.ledger; }
    [[nodiscard]] Ledger take_ledger() && { return std::move(loaded_.ledger); }

    /// In a large ledger, the constructor checks only that PIDs exist. This also finds zombies and reused
    /// PIDs. Returns true if it found more dead holders.
    bool verify_start_times();

    /// Applies `modify`, which returns whether it changed the ledger and may be called again on a newer one.
    /// Commits its change and the reaped entries, notifies waiters, and appends to the history. If there are
    /// only reaped entries, a failure to write is ignored.
    /// `on_commit` gets the committed ledger, under the lock, and must not throw.
    void update(const std::function<bool(Ledger&)>& modify,
                const std::function<void(const Ledger&)>& on_commit = {});
    /// Commits the reaped entries, if there are any.
    void commit_reaped_entries();

    /// See WaiterNotifier::find_stopped_waiters.
    const StoppedWaiters& find_stopped_waiters(const Ledger& ledger, ProcessId own_process = {}) {
        return notifier_.find_stopped_waiters(ledger, own_process);
    }

private:
    void reap(LivenessCheck check);
    void finish_commit();

    NodeContext* context_;
    MissingLedgerPolicy policy_;
    LoadedLedger loaded_;
    LivenessReport liveness_;
    bool has_verified_start_times_ = false;
    WaiterNotifier notifier_;
};

}  // namespace gpualloc::alloc
