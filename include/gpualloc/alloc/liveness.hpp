// Determines which holders and waiters of a ledger are dead.
#pragma once

#include "gpualloc/core/ledger.hpp"
#include "gpualloc/core/reaping.hpp"
#include "gpualloc/os/process_source.hpp"

namespace gpualloc::alloc {

enum class LivenessCheck {
    pid_only,    ///< one system call per process; misses zombies and reused PIDs
    start_time,  ///< reads /proc/PID/stat, which costs ten times as much
};

/// Returns start_time for a ledger that is small enough for it to cost little.
LivenessCheck choose_liveness_check(const Ledger& ledger);

/// Adds the dead entries of `ledger` to `report`. A stopped process is alive and a zombie is dead. A dead
/// holder is not reported if its surviving processes cannot be determined, so that its grant is kept.
void find_dead_entries(const Ledger& ledger, const os::ProcessSource& processes, LivenessCheck check,
                       LivenessReport& report);

}  // namespace gpualloc::alloc
