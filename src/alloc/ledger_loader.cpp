// Turns the ledger file into a Ledger that is valid in this boot and PID namespace.
#include "gpualloc/alloc/ledger_loader.hpp"

#include <ctime>
#include <utility>

#include <fmt/format.h>

#include "gpualloc/alloc/recovery.hpp"
#include "gpualloc/base/error.hpp"
#include "gpualloc/base/log.hpp"
#include "gpualloc/core/reaping.hpp"
#include "gpualloc/os/system_info.hpp"
#include "gpualloc/store/grant_mirror.hpp"
#include "gpualloc/store/ledger_codec.hpp"

namespace gpualloc::alloc {

namespace {

/// From another PID namespace, every holder would appear dead. An empty ledger can be taken over, but the
/// installed one only from the initial namespace, so that a container cannot lock the host out.
void require_same_namespace(const Ledger& ledger, const store::StateDirectory& state) {
    if (ledger.namespace_id == os::get_namespace_id()) return;
    const bool is_empty = ledger.grants.empty() && ledger.waiters.empty();
    if (is_empty && (!state.is_installed() || os::is_in_initial_pid_namespace())) return;
    throw Error(ErrorCode::permission_denied,
                fmt::format("{} is in use from another PID namespace, whose processes are not visible here; "
                            "call gpualloc outside the container",
                            state.get_ledger_file().get_path()));
}

LoadedLedger parse_ledger_file(const store::StateDirectory& state, std::string contents) {
    LoadedLedger loaded{.ledger = store::parse_ledger(contents, state.get_ledger_file().get_path())};
    loaded.file_contents = std::move(contents);
    Ledger& ledger = loaded.ledger;
    loaded.mirror_hash = store::hash_mirrored_grants(ledger);
    loaded.is_first_in_boot = ledger.boot_id != os::get_boot_id();
    if (loaded.is_first_in_boot) {
        // A site's own ledger has no boot id, and is rewritten only when a grant changes.
        loaded.needs_write = !ledger.boot_id.empty();
        reap_previous_boot(ledger, std::time(nullptr));
    } else {
        require_same_namespace(ledger, state);
    }
    ledger.boot_id = os::get_boot_id();
    ledger.namespace_id = os::get_namespace_id();
    return loaded;
}

}  // namespace

LoadedLedger load_ledger(NodeContext& context, store::AtomicFile::Contents file_contents,
                         MissingLedgerPolicy policy) {
    const store::StateDirectory& state = context.get_state();
    if (file_contents) return parse_ledger_file(state, std::move(*file_contents));

    const bool is_lost = state.get_boot_marker_file().read() == os::get_boot_id();
    if (is_lost) {
        // The marker is written after the ledger, so another process may have created both since the first
        // read.
        if (auto contents = state.get_ledger_file().read())
            return parse_ledger_file(state, std::move(*contents));
        if (policy == MissingLedgerPolicy::reject) {
            throw Error(
                ErrorCode::state,
                fmt::format(
                    "{} was deleted, and its jobs may still be running; an admin can run gpualloc --repair",
                    state.get_ledger_file().get_path()));
        }
    }
    const bool should_rebuild = is_lost || policy == MissingLedgerPolicy::rebuild;
    return {.ledger = should_rebuild ? rebuild_ledger(context, is_lost) : make_empty_ledger(),
            .needs_write = is_lost || store::has_rebooted_grants(state),
            .is_first_in_boot = true};
}

Ledger make_empty_ledger() {
    return {.boot_id = os::get_boot_id(), .namespace_id = os::get_namespace_id()};
}

void write_boot_marker(const store::StateDirectory& state) {
    try {
        state.get_boot_marker_file().update([](const auto&) { return os::get_boot_id(); });
    } catch (const std::exception& error) {
        log::info(error.what());
    }
}

}  // namespace gpualloc::alloc
