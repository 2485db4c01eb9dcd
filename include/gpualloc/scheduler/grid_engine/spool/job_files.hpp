// Reads and modifies the files in a job's directory: the shepherd's `environment` and `config`, and the
// saved grant.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/base/error.hpp"
#include "gpualloc/gpu/visible_devices.hpp"
#include "gpualloc/scheduler/grid_engine/spool/spooled_job.hpp"

namespace gpualloc::grid_engine {

/// Sets variables for the job, overriding those that it inherited.
void set_job_variables(const SpooledJob& job, const gpu::Variables& variables);
/// Returns the value that the job will see. The submitter may have chosen it.
std::optional<std::string> read_job_variable(const SpooledJob& job, std::string_view name);

/// Returns the ids in SGE_HGR_`resource_name`, in order and with repetitions. A submitter can set that
/// variable too, so callers must accept no more ids than the scheduler debited.
std::vector<std::string> read_rsmap_ids(const SpooledJob& job, const std::string& resource_name);

/// Stores a serialized ledger with the job's grant. It survives a lost ledger, and is deleted with the job.
void write_saved_grant(const SpooledJob& job, std::string_view ledger_text);
std::optional<std::string> read_saved_grant(const SpooledJob& job);

/// Returns the status that the shepherd recorded when the job script exited. Returns nullopt for a parallel
/// task and an interactive job, for which it records the status of a starter process.
std::optional<int> read_job_exit_status(const SpooledJob& job);

/// Stores the wrapper's `error`, for the prolog to report.
void write_deferred_error(const SpooledJob& job, const Error& error);
/// Throws the stored error, if there is one.
void rethrow_deferred_error(const SpooledJob& job);

}  // namespace gpualloc::grid_engine
