// The mirror of the running grants, which lets the history include those that a reboot ended.
//
// The installed ledger is on a tmpfs. NODE.running, in the persistent directory, has the boot id, a history
// line for each grant from the node, and END. It is overwritten in place and without fsync, so stale text can
// follow END.
#pragma once

#include <cstddef>

#include "gpualloc/core/ledger.hpp"
#include "gpualloc/store/state_directory.hpp"

namespace gpualloc::store {

/// Returns a hash of the values that the mirror has for `ledger`.
std::size_t hash_mirrored_grants(const Ledger& ledger);
/// True if the mirror has grants of an earlier boot.
bool has_rebooted_grants(const StateDirectory& state);
/// Appends any grants of an earlier boot to the history, and replaces them by those of `ledger`. Call it
/// under the ledger's lock. Does nothing under --dir, where the ledger survives a reboot. Logs a failure and
/// does not throw.
void update_grant_mirror(const StateDirectory& state, const Ledger& ledger);

}  // namespace gpualloc::store
