// Finds jobs in execd's spool: the job of a process, the job that the wrapper is starting, and all jobs.
#include "gpualloc/scheduler/grid_engine/spool/job_lookup.hpp"

#include <unistd.h>

#include <algorithm>
#include <span>
#include <stdexcept>
#include <utility>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/file_io.hpp"
#include "gpualloc/os/procfs.hpp"
#include "gpualloc/os/trusted_path.hpp"
#include "gpualloc/scheduler/grid_engine/daemons.hpp"
#include "gpualloc/scheduler/grid_engine/spool/spool_file.hpp"

namespace gpualloc::grid_engine {
namespace {

/// Returns the path of `directory` without symbolic links. A job's id is parsed from its path, so a link must
/// not be able to change that.
std::optional<std::string> read_resolved_path(const os::Directory& directory) {
    return os::try_read_symlink("/proc/self/fd/" + std::to_string(directory.get_fd().get()));
}

std::optional<SpooledJob> read_shepherd_job(DaemonDirectory job_directory, ProcessId shepherd) {
    auto job = read_spooled_job(std::move(job_directory.directory), job_directory.admin_uid);
    if (job) job->shepherd = shepherd;
    return job;
}

/// Returns the value of SGE_JOB_SPOOL_DIR with which `pid` started.
std::optional<std::string> read_job_directory_variable(int pid) {
    const auto environment = os::get_procfs().read_environment(pid);
    return environment ? os::find_variable(*environment, "SGE_JOB_SPOOL_DIR") : std::nullopt;
}

/// The PID of a live shepherd can also be in the pid file of a finished job, under KEEP_ACTIVE, or in that of
/// another host's job, in a shared spool. `shepherd_parent` is null if it is hidden.
bool is_running_on_this_host(const SpooledJob& job, const os::ProcessInfo* shepherd_parent) {
    const auto record_status = job.directory.stat_file(job.record_path);
    if (!record_status ||
        os::check_inode_trust(*record_status, job.record_path, make_admin_trust_policy(job.admin_uid))) {
        return false;
    }
    // After a restart of execd, the shepherd is not its child.
    if (!shepherd_parent || shepherd_parent->name != get_daemon_name(DaemonType::execd)) return true;
    const auto spool = os::Directory::open(job.spool_path);
    return spool && read_daemon_pid(*spool, DaemonType::execd, job.admin_uid) == shepherd_parent->id.pid;
}

/// Returns the job that the environment of `pid` names, if it is the job of `shepherd`.
std::optional<SpooledJob> find_job_by_variable(int pid, const DaemonFinder& finder, const Daemon& shepherd,
                                               const os::ProcessInfo* shepherd_parent) {
    try {
        const auto variable = read_job_directory_variable(pid);
        const auto unverified_directory = variable ? os::Directory::open(*variable) : std::nullopt;
        const auto path = unverified_directory ? read_resolved_path(*unverified_directory) : std::nullopt;
        auto directory = path ? finder.open_daemon_directory(shepherd, *path) : std::nullopt;
        auto job = directory ? read_shepherd_job(std::move(*directory), shepherd.id) : std::nullopt;
        if (!job || !is_running_on_this_host(*job, shepherd_parent)) return std::nullopt;
        return job;
    } catch (const std::runtime_error&) {
        return std::nullopt;  // The variable can name any path.
    }
}

/// Returns the PIDs of `job_processes` (nearest first) and of this process, topmost first: the job has had
/// the least opportunity to change the environment of that one.
std::vector<int> list_variable_sources(std::span<const os::ProcessInfo> job_processes) {
    std::vector<int> pids;
    for (auto process = job_processes.rbegin(); process != job_processes.rend(); ++process)
        pids.push_back(process->id.pid);
    if (pids.empty() || pids.back() != ::getpid()) pids.push_back(::getpid());
    return pids;
}

/// Returns the shepherd that is running in `directory`.
std::optional<ProcessId> find_directory_shepherd(const os::Directory& directory, uid_t admin_uid) {
    const os::ProcessSource& processes = os::get_procfs();
    const auto pid = read_daemon_pid(directory, DaemonType::shepherd, admin_uid);
    const auto process = pid ? processes.read_process(*pid) : std::nullopt;
    if (!process) return std::nullopt;
    const auto shepherd = DaemonFinder(processes, admin_uid).identify_daemon(*process, DaemonType::shepherd);
    if (!shepherd) return std::nullopt;
    const bool runs_other_job =
        shepherd->spool && shepherd->spool->directory.get_path() != directory.get_path();
    return runs_other_job ? std::nullopt : std::optional(shepherd->id);
}

/// On a slave host only the tasks have shepherds, so a running task represents the job.
std::optional<SpooledJob> read_running_job(os::Directory directory, uid_t admin_uid) {
    std::optional<ProcessId> shepherd = find_directory_shepherd(directory, admin_uid);
    const bool is_slave_host = !directory.stat_file("config");
    if (is_slave_host) {
        for (const std::string& name : os::try_list_directory(directory.get_path())) {
            const bool is_task_name = text::parse_integer<int>(name.substr(0, name.find('.'))).has_value();
            if (!is_task_name) continue;
            auto task_directory = os::Directory::open(directory.join_path(name));
            shepherd = task_directory ? find_directory_shepherd(*task_directory, admin_uid) : std::nullopt;
            if (!shepherd) continue;
            directory = std::move(*task_directory);
            break;
        }
    }
    auto job = read_shepherd_job({std::move(directory), admin_uid}, shepherd.value_or(ProcessId{}));
    if (!job || !job->directory.stat_file(job->record_path)) return std::nullopt;
    return job;
}

}  // namespace

std::optional<SpooledJob> find_enclosing_job(const os::Ancestry& ancestry) {
    const DaemonFinder finder(os::get_procfs());
    for (std::size_t index = 0; index < ancestry.size(); ++index) {
        std::optional<Daemon> shepherd = finder.identify_daemon(ancestry[index], DaemonType::shepherd);
        if (!shepherd) continue;
        if (shepherd->spool) {
            if (auto job = read_shepherd_job(std::move(*shepherd->spool), shepherd->id)) return job;
            continue;
        }
        const os::ProcessInfo* parent = index + 1 < ancestry.size() ? &ancestry[index + 1] : nullptr;
        for (const int pid : list_variable_sources(std::span(ancestry).first(index))) {
            if (auto job = find_job_by_variable(pid, finder, *shepherd, parent)) return job;
        }
        const bool is_admin_user = shepherd->effective_uid != 0 && shepherd->effective_uid == ::getuid();
        if (is_admin_user) {
            throw Error(ErrorCode::unsatisfiable,
                        "SGE_JOB_SPOOL_DIR does not name this job's directory, and only root can find it "
                        "otherwise; submit the job without that variable, or run the hook as root@");
        }
    }
    return std::nullopt;
}

SpooledJob read_wrapper_job() {
    const std::string path = os::try_read_symlink("/proc/self/cwd").value_or(".");
    auto directory = os::Directory::open(path);
    std::optional<SpooledJob> job;
    if (directory && directory->stat_file("config")) {
        const uid_t admin_uid = directory->get_fd().get_status().st_uid;
        os::require_trusted(os::check_path_trust(path, make_admin_trust_policy(admin_uid)), path,
                            ErrorCode::usage);
        const ProcessId own_process = os::get_procfs().read_process(::getpid()).value().id;
        job = read_shepherd_job({std::move(*directory), admin_uid}, own_process);
    }
    if (!job) {
        throw Error(ErrorCode::usage,
                    path + no_wrapper_job_message + "; --shepherd is for execd to run, as its shepherd_cmd");
    }
    return std::move(*job);
}

std::vector<SpooledJob> list_jobs_in_spool(const std::string& spool_path) {
    const auto active_jobs = os::Directory::open(spool_path + "/active_jobs");
    if (!active_jobs) return {};
    const uid_t admin_uid = active_jobs->get_fd().get_status().st_uid;
    const std::string path = read_resolved_path(*active_jobs).value_or(active_jobs->get_path());
    os::require_trusted(os::check_path_trust(path, make_admin_trust_policy(admin_uid)), path,
                        ErrorCode::permission_denied);

    std::vector<SpooledJob> jobs;
    for (const std::string& name : active_jobs->list_names()) {
        const auto status = active_jobs->stat_file(name);
        if (!status || !S_ISDIR(status->st_mode)) continue;
        auto directory = os::Directory::open(std::string(path).append("/").append(name));
        auto job = directory ? read_running_job(std::move(*directory), admin_uid) : std::nullopt;
        if (job) jobs.push_back(std::move(*job));
    }
    std::ranges::sort(jobs, {},
                      [](const SpooledJob& job) { return std::pair(job.job_number, job.task_number); });
    return jobs;
}

}  // namespace gpualloc::grid_engine
