// Removes dead holders, grants and waiters from a ledger. alloc/liveness determines which are dead.
#pragma once

#include <ctime>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "gpualloc/base/process_id.hpp"
#include "gpualloc/core/ledger.hpp"

namespace gpualloc {

/// What was found dead. Anything that is not listed counts as alive. A process never revives, so a report
/// that was made without the lock can be applied to any later version of the ledger.
struct LivenessReport {
    /// By grant id and dead holder: its surviving processes, which replace it as holders.
    std::map<std::pair<std::string, ProcessId>, std::vector<Holder>> dead_holders;
    /// By grant id and Grant::request_process, because a rerun of a job has the same id and liveness file.
    std::set<std::pair<std::string, ProcessId>> missing_liveness_files;
    std::set<ProcessId> dead_waiters;
    /// The running supervisors of grants with dead holders. Each would end its grant now, so the end is
    /// exact.
    std::set<ProcessId> running_supervisors;
};

/// Returns true if the ledger changed.
bool reap_dead_entries(Ledger& ledger, const LivenessReport& report, std::time_t now);
/// Removes all waiters and grants, except imported grants, whose boot is unknown.
void reap_previous_boot(Ledger& ledger, std::time_t now);

}  // namespace gpualloc
