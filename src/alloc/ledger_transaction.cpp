// Read-modify-write access to the ledger.
#include "gpualloc/alloc/ledger_transaction.hpp"

#include <ctime>
#include <utility>

#include <fmt/format.h>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/log.hpp"
#include "gpualloc/store/grant_mirror.hpp"
#include "gpualloc/store/history.hpp"
#include "gpualloc/store/ledger_codec.hpp"

namespace gpualloc::alloc {

namespace {

/// Only root may use the last part of the ledger, so that users cannot make hooks fail.
constexpr std::size_t root_reserved_bytes = std::size_t{1} << 20;

/// Throws if the ledger would grow beyond the limit for `uid`. Shrinking is always allowed.
void require_size_within_limit(const std::string& new_contents,
                               const store::AtomicFile::Contents& old_contents, uid_t uid) {
    const std::size_t limit = store::max_ledger_bytes - (uid == 0 ? 0 : root_reserved_bytes);
    if (new_contents.size() <= limit || (old_contents && new_contents.size() <= old_contents->size())) return;
    throw Error(ErrorCode::temporarily_unavailable,
                fmt::format("the ledger is at its limit of {} MiB; try again when some jobs have ended",
                            store::max_ledger_bytes >> 20));
}

}  // namespace

void record_ended_grants(const store::StateDirectory& state, const std::vector<EndedGrant>& ended_grants) {
    if (ended_grants.empty()) return;
    for (const auto& [grant, reason] : ended_grants) {
        log::debug(fmt::format("{} has ended: {}", grant.id, store::get_end_reason_name(reason)));
    }
    try {
        store::append_history(state, ended_grants, std::time(nullptr));
    } catch (const std::exception& error) {
        log::info(error.what());
    }
}

LedgerTransaction::LedgerTransaction(NodeContext& context, MissingLedgerPolicy policy)
    : context_(&context),
      policy_(policy),
      loaded_(load_ledger(context, context.get_state().get_ledger_file().read(), policy)),
      notifier_(context.get_processes()) {
    reap(choose_liveness_check(loaded_.ledger));
}

void LedgerTransaction::reap(LivenessCheck check) {
    has_verified_start_times_ = check == LivenessCheck::start_time;
    find_dead_entries(loaded_.ledger, context_->get_processes(), check, liveness_);
    loaded_.needs_write |= reap_dead_entries(loaded_.ledger, liveness_, std::time(nullptr));
}

bool LedgerTransaction::verify_start_times() {
    const std::size_t previous_dead_count = liveness_.dead_holders.size();
    if (!has_verified_start_times_) reap(LivenessCheck::start_time);
    return liveness_.dead_holders.size() > previous_dead_count;
}

void LedgerTransaction::update(const std::function<bool(Ledger&)>& modify,
                               const std::function<void(const Ledger&)>& on_commit) {
    bool is_write_required = modify(loaded_.ledger);
    if (!is_write_required && !loaded_.needs_write) return;

    std::string new_contents;
    const auto transform =
        [&](const store::AtomicFile::Contents& current_contents) -> store::AtomicFile::Contents {
        if (current_contents != loaded_.file_contents) {
            is_write_required =
                true;  // the first result is stale, so an error before the new one must propagate
            loaded_ = load_ledger(*context_, current_contents, policy_);
            loaded_.needs_write |= reap_dead_entries(loaded_.ledger, liveness_, std::time(nullptr));
            is_write_required = modify(loaded_.ledger);
        }
        if (!is_write_required && !loaded_.needs_write) return std::nullopt;
        new_contents = store::format_ledger(loaded_.ledger);
        require_size_within_limit(new_contents, loaded_.file_contents,
                                  context_->get_processes().get_own_uid());
        return new_contents;
    };
    const auto finish_under_lock = [&] {
        if (on_commit) on_commit(loaded_.ledger);
        const std::size_t mirror_hash = store::hash_mirrored_grants(loaded_.ledger);
        if (std::exchange(loaded_.mirror_hash, mirror_hash) != mirror_hash || loaded_.is_first_in_boot)
            store::update_grant_mirror(context_->get_state(), loaded_.ledger);
    };
    try {
        if (!context_->get_state().get_ledger_file().update(transform, finish_under_lock)) return;
    } catch (const std::exception& error) {
        if (is_write_required) throw;
        log::debug(error.what());
        return;
    }
    loaded_.file_contents = std::move(new_contents);
    finish_commit();
}

void LedgerTransaction::commit_reaped_entries() {
    update([](const Ledger&) { return false; });
}

void LedgerTransaction::finish_commit() {
    notifier_.notify_waiters(loaded_.ledger);
    loaded_.needs_write = false;
    if (std::exchange(loaded_.is_first_in_boot, false)) write_boot_marker(context_->get_state());
    record_ended_grants(context_->get_state(), std::exchange(loaded_.ledger.ended_grants, {}));
}

}  // namespace gpualloc::alloc
