// Reconstructs the ledger from the jobs and processes that are running.
#pragma once

#include <string>
#include <vector>

#include "gpualloc/alloc/node_context.hpp"
#include "gpualloc/core/ledger.hpp"

namespace gpualloc::alloc {

/// Builds a ledger from the scheduler's running jobs. If a ledger `is_lost` on a node without hooks, also
/// adopts the processes that have GPUs in their environment.
Ledger rebuild_ledger(NodeContext& context, bool is_lost);

/// A process whose marker shows that it had a grant, and whose GPUs could not be determined.
struct UnknownHolder {
    int pid = 0;
    unsigned uid = unknown_uid;
    std::string command;
};

struct RepairResult {
    std::string ledger_path;
    std::string backup_path;  ///< of the previous file, if it was corrupt
    Ledger ledger;
    int allocatable_gpu_count = 0;
    std::vector<UnknownHolder> unknown_holders;
};

/// Keeps the live grants of the ledger, even if it is corrupt, and adds the running jobs and the marked
/// processes that it lacks. If the ledger is corrupt or lost, or with `adopt_if_absent` if there is none,
/// also adopts every process that has GPUs in its environment. Requires an admin.
RepairResult repair_ledger(NodeContext& context, bool adopt_if_absent = false);

}  // namespace gpualloc::alloc
