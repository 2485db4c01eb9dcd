// The prolog and the epilog.
#include "gpualloc/scheduler/grid_engine/hooks/prolog_epilog.hpp"

#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <system_error>

#include "gpualloc/alloc/release.hpp"
#include "gpualloc/base/error.hpp"
#include "gpualloc/base/log.hpp"
#include "gpualloc/isolation/device_cgroup.hpp"
#include "gpualloc/os/procfs.hpp"
#include "gpualloc/scheduler/grid_engine/grid_engine_scheduler.hpp"
#include "gpualloc/scheduler/grid_engine/hooks/job_start.hpp"
#include "gpualloc/scheduler/grid_engine/spool/job_files.hpp"
#include "gpualloc/scheduler/grid_engine/spool/job_lookup.hpp"
#include "gpualloc/store/ledger_codec.hpp"

namespace gpualloc::grid_engine {
namespace {

/// Discards the submitter's environment, umask and resource limits. Returns false if a limit remains, because
/// only root can raise a hard limit.
bool reset_process_environment() {
    ::clearenv();
    ::umask(022);
    bool is_unlimited = true;
    for (const auto resource : {RLIMIT_FSIZE, RLIMIT_AS, RLIMIT_DATA, RLIMIT_CPU}) {
        const rlimit no_limit{RLIM_INFINITY, RLIM_INFINITY};
        is_unlimited &= ::setrlimit(resource, &no_limit) == 0;
    }
    return is_unlimited;
}

/// Returns the process that holds the job's grant and names its cgroup. This is the shepherd, or a site's
/// wrapper that gpualloc's wrapper executed and that runs the shepherd as its child.
ProcessId find_job_controller(const SpooledJob& job, const os::Ancestry& ancestry) {
    const Ledger saved_ledger = store::salvage_ledger(read_saved_grant(job).value_or(""));
    for (const Grant& grant : saved_ledger.grants) {
        if (std::ranges::count(ancestry, grant.request_process, &os::ProcessInfo::id) > 0)
            return grant.request_process;
    }
    return job.shepherd;
}

/// `option` names the hook in error messages.
SpooledJob find_hook_job(std::string_view option) {
    const os::Ancestry ancestry = os::get_procfs().read_ancestry(::getpid());
    std::optional<SpooledJob> job = find_enclosing_job(ancestry);
    if (!job) {
        throw Error(
            ErrorCode::permission_denied,
            fmt::format("{} is for Grid Engine to run, and no shepherd started this process", option));
    }
    if (::getuid() != 0 && ::getuid() != job->admin_uid) {
        throw Error(
            ErrorCode::permission_denied,
            fmt::format("{} must run as root; put root@ before its path in Grid Engine's configuration",
                        option));
    }
    job->shepherd = find_job_controller(*job, ancestry);
    return std::move(*job);
}

}  // namespace

void run_prolog(const std::string& directory) {
    const bool is_unlimited = reset_process_environment();
    const SpooledJob job = find_hook_job("--prolog");
    rethrow_deferred_error(job);
    try {
        const std::string no_gpu_message = start_job(job, directory, hook_wait_timeout);
        if (!no_gpu_message.empty()) log::warn(no_gpu_message);
    } catch (const std::system_error& error) {
        // Exceeding the submitter's file size limit must put the job, not the queue, in the error state.
        if (is_unlimited || error.code() != std::errc::file_too_large) throw;
        throw Error(ErrorCode::unsatisfiable, fmt::format("{}; submit with a larger h_fsize", error.what()));
    }
}

void run_epilog(const std::string& directory) {
    reset_process_environment();
    const SpooledJob job = find_hook_job("--epilog");
    if (::geteuid() == 0) isolation::remove_job_cgroup(job.shepherd);
    GridEngineScheduler scheduler(job);
    alloc::NodeContext context = open_hook_context(directory, scheduler);
    alloc::release_job_grants(context, job.shepherd, read_job_exit_status(job));
    log::info(fmt::format("job {} has ended", job.id));
}

}  // namespace gpualloc::grid_engine
