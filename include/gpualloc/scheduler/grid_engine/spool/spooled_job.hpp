// A running job, as execd stored it in this host's spool directory.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

#include "gpualloc/base/process_id.hpp"
#include "gpualloc/core/allocation_request.hpp"
#include "gpualloc/os/directory.hpp"
#include "gpualloc/scheduler/grid_engine/spool/job_record.hpp"

namespace gpualloc::grid_engine {

/// The job or parallel task of one shepherd. The submitter controls no member except `name`.
struct SpooledJob {
    os::Directory directory;  ///< active_jobs/JOB.TASK, or active_jobs/JOB.TASK/N.host for a parallel task
    std::string job_path;     ///< the absolute path of active_jobs/JOB.TASK, also for a parallel task
    std::string spool_path;   ///< the absolute path of execd's spool directory
    std::string record_path;  ///< exists exactly while the job has slots on this host, even with KEEP_ACTIVE
    std::string id;           ///< 1234, or 1234.7 in an array
    std::string name;
    std::string owner;
    ProcessId shepherd;               ///< pid 0 if none runs, as on a slave host between two launches
    uid_t admin_uid = 0;              ///< Grid Engine's admin user, who owns the spool
    gid_t job_gid = 0;                ///< the supplementary group of the job's processes; 0 if there is none
    bool is_parallel_task = false;    ///< started by qrsh -inherit
    bool is_interactive = false;      ///< started by qrsh, qrsh CMD or qlogin; false for a parallel task
    std::uint32_t job_number = 0;     ///< JOB
    std::uint32_t task_number = 0;    ///< TASK: 1 outside an array
    std::optional<JobRecord> record;  ///< nullopt if its format is unknown
};

/// Reads the job in `directory`, which must have passed the trust check. Leaves `shepherd` unset. Returns
/// nullopt unless the path is that of a job or a parallel task.
std::optional<SpooledJob> read_spooled_job(os::Directory directory, uid_t admin_uid);

/// False on a slave host of a parallel job.
bool is_on_master_host(const SpooledJob& job);

/// True if the shepherd will move the job to a systemd scope, as Open Cluster Scheduler 9.1 can. That takes
/// the job out of a device cgroup.
bool gets_systemd_scope(const SpooledJob& job);

/// Leaves BatchJob::uid and has_saved_grant unset, because they cost system calls.
BatchJob make_batch_job(const SpooledJob& job);
/// Returns the uid of the job's owner, or unknown_uid.
unsigned find_owner_uid(const SpooledJob& job);

}  // namespace gpualloc::grid_engine
