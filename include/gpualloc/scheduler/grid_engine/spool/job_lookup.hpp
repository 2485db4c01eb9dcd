// Finds jobs in execd's spool: the job of a process, the job that the wrapper is starting, and all jobs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpualloc/os/process_source.hpp"
#include "gpualloc/scheduler/grid_engine/spool/spooled_job.hpp"

namespace gpualloc::grid_engine {

/// Returns the job of the nearest shepherd in `ancestry`. Makes no system call if no process in it has the
/// shepherd's name.
///
/// Root reads the shepherd's working directory. Other users depend on SGE_JOB_SPOOL_DIR, which is verified,
/// so a forged value has no effect. Without a valid value, as in a qlogin shell, they get nullopt, and the
/// admin user, who may be running a hook, gets ErrorCode::unsatisfiable.
std::optional<SpooledJob> find_enclosing_job(const os::Ancestry& ancestry);

/// Part of the message of read_wrapper_job if the working directory is not a job's. --check matches it, also
/// in the output of another installed version.
constexpr const char* no_wrapper_job_message = " is not a job's directory in execd's spool";

/// For shepherd_cmd: returns the job in the working directory, with this process as its shepherd. Throws
/// ErrorCode::usage if there is none, or if the directory is not trusted.
SpooledJob read_wrapper_job();

/// Returns each job that has slots on this host once, ordered by number. Throws ErrorCode::permission_denied
/// if `spool_path` is not trusted.
std::vector<SpooledJob> list_jobs_in_spool(const std::string& spool_path);

}  // namespace gpualloc::grid_engine
