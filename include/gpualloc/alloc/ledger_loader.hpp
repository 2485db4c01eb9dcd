// Turns the ledger file into a Ledger that is valid in this boot and PID namespace.
#pragma once

#include "gpualloc/alloc/node_context.hpp"
#include "gpualloc/core/ledger.hpp"
#include "gpualloc/store/atomic_file.hpp"

namespace gpualloc::alloc {

/// What to do if there is no ledger file. It is lost if it existed earlier in this boot.
enum class MissingLedgerPolicy {
    reject,           ///< throw if it is lost; otherwise start with an empty ledger
    rebuild_if_lost,  ///< rebuild it if it is lost; otherwise start with an empty ledger
    rebuild,          ///< always rebuild it, which adopts jobs that started before the hooks were installed
};

struct LoadedLedger {
    store::AtomicFile::Contents file_contents;
    Ledger ledger;
    bool needs_write = false;  ///< `ledger` has dropped or recovered entries that the file does not reflect
    bool is_first_in_boot = false;  ///< the file is missing or from an earlier boot
    std::size_t mirror_hash = 0;    ///< store::hash_mirrored_grants of the file's grants
};

/// Parses `file_contents` and drops the entries of an earlier boot. Throws if the ledger is corrupt, or in
/// use from another PID namespace.
LoadedLedger load_ledger(NodeContext& context, store::AtomicFile::Contents file_contents,
                         MissingLedgerPolicy policy);

/// Returns a ledger for this boot and PID namespace without any entries.
Ledger make_empty_ledger();
/// Records that this boot has a ledger. Logs a failure and does not throw.
void write_boot_marker(const store::StateDirectory& state);

}  // namespace gpualloc::alloc
