// The wrapper (--shepherd) that execd runs as its shepherd_cmd on every host.
#include "gpualloc/scheduler/grid_engine/hooks/shepherd_wrapper.hpp"

#include <fmt/format.h>
#include <pwd.h>
#include <unistd.h>

#include <chrono>
#include <utility>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/log.hpp"
#include "gpualloc/os/exec.hpp"
#include "gpualloc/os/privileges.hpp"
#include "gpualloc/os/procfs.hpp"
#include "gpualloc/scheduler/grid_engine/client_commands.hpp"
#include "gpualloc/scheduler/grid_engine/daemons.hpp"
#include "gpualloc/scheduler/grid_engine/hooks/exit_codes.hpp"
#include "gpualloc/scheduler/grid_engine/hooks/hook_command.hpp"
#include "gpualloc/scheduler/grid_engine/hooks/job_start.hpp"
#include "gpualloc/scheduler/grid_engine/spool/job_lookup.hpp"
#include "gpualloc/scheduler/grid_engine/spool/shepherd_status.hpp"

namespace gpualloc::grid_engine {
namespace {

void start_job_in_wrapper(const SpooledJob& job, const std::string& directory) {
    constexpr std::chrono::seconds no_wait{0};
    if (!job.is_parallel_task && !can_run_hooks(job)) disable_our_hooks(job);
    if (job.is_parallel_task || !runs_our_prolog(job)) {
        // qrsh exits without a message if its job has started but does not connect.
        start_job(job, directory, job.is_interactive ? no_wait : hook_wait_timeout);
        return;
    }
    // Only the prolog can write to the job's output, so it stays enabled if there is a message or an error.
    // It then repeats the allocation.
    try {
        const std::string no_gpu_message = start_job(job, directory, no_wait);
        if (no_gpu_message.empty()) disable_our_hook(job, "prolog");
    } catch (const std::exception& error) {
        log::debug(error.what());
    }
}

/// A shepherd expects root's real ids and the admin user's effective ids. The effective gid must be looked
/// up, because executing the setgid binary replaced it.
void set_effective_user(uid_t admin_uid) {
    const passwd* account = ::getpwuid(admin_uid);
    if (!account || ::setegid(account->pw_gid) != 0 || ::seteuid(admin_uid) != 0)
        os::throw_errno(fmt::format("cannot switch to Grid Engine's admin user (uid {})", admin_uid));
}

}  // namespace

void run_shepherd_wrapper(const std::string& directory, std::vector<std::string> next_args) {
    if (::getuid() != 0 || ::seteuid(0) != 0)
        throw Error(ErrorCode::permission_denied, "--shepherd is for Grid Engine's execd to run, as root");
    const SpooledJob job = read_wrapper_job();
    try {
        write_provisional_status(job, shepherd_exit_requeue);
        if (next_args.empty()) next_args = find_shepherd_command(job.admin_uid);
        // A name without '/' is searched in execd's own PATH.
        if (next_args.front().find('/') != std::string::npos)
            require_trusted_program(next_args.front(), job.admin_uid);
        start_job_in_wrapper(job, directory);

        std::vector<std::string> environment = os::read_original_environment();
        os::drop_setgid_permanently();  // before the effective gid is changed, which this would undo
        clear_provisional_status(job);
        set_effective_user(job.admin_uid);
        os::exec_program(next_args, std::move(environment), {});
    } catch (const Error& error) {
        write_failure_status(job, get_shepherd_exit_code(error.get_code()), error.what());
        throw;
    } catch (const std::exception& error) {
        write_failure_status(job, shepherd_exit_requeue, error.what());
        throw;
    }
}

std::vector<std::string> find_shepherd_command(unsigned admin_uid) {
    const DaemonFinder finder(os::get_procfs(), admin_uid);
    for (const os::ProcessInfo& process : os::get_procfs().read_ancestry(::getppid())) {
        const auto execd = finder.identify_daemon(process, DaemonType::execd);
        if (execd && execd->program_directory)
            return {*execd->program_directory + '/' + get_daemon_name(DaemonType::shepherd), "-bg"};
    }
    throw Error(ErrorCode::usage,
                "cannot find sge_shepherd, since no sge_execd is among this process's ancestors; "
                "--shepherd is for execd to run, as its shepherd_cmd");
}

}  // namespace gpualloc::grid_engine
