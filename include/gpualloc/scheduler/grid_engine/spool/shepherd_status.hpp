// The files from which execd reads a shepherd's status. The wrapper maintains them until the shepherd runs.
//
// execd puts every queue of the host in the error state if a shepherd exits with neither an `exit_status`
// file nor an exit code, or if a restarted execd finds a job without a `pid` file.
#pragma once

#include <string_view>

#include "gpualloc/scheduler/grid_engine/spool/spooled_job.hpp"

namespace gpualloc::grid_engine {

/// Makes execd treat this process as the job's shepherd, which exited with `exit_code` if it is killed.
void write_provisional_status(const SpooledJob& job, int exit_code);
/// Call this immediately before executing the shepherd.
void clear_provisional_status(const SpooledJob& job);
/// Records `exit_code`, and `message` for `qstat -j` and the qmaster's log. Ignores write errors.
void write_failure_status(const SpooledJob& job, int exit_code, std::string_view message);

}  // namespace gpualloc::grid_engine
