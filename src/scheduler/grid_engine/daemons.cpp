// Identifies Grid Engine's daemons, sge_execd and sge_shepherd.
#include "gpualloc/scheduler/grid_engine/daemons.hpp"

#include <chrono>
#include <string_view>
#include <thread>
#include <utility>

#include "gpualloc/base/log.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/procfs.hpp"
#include "gpualloc/os/trusted_path.hpp"
#include "gpualloc/scheduler/grid_engine/spool/spool_file.hpp"

namespace gpualloc::grid_engine {
namespace {

/// The kernel appends a suffix to the link of an executable that an upgrade has replaced.
std::string_view strip_deleted_suffix(std::string_view path) {
    constexpr std::string_view suffix = " (deleted)";
    if (path.ends_with(suffix)) path.remove_suffix(suffix.size());
    return path;
}

/// Returns the spool directory, given it or a job's directory in it. The host name at the end of the path is
/// Grid Engine's, and so cannot be derived from the kernel's.
std::string strip_job_directory(const std::string& path) {
    return path.substr(0, path.rfind("/active_jobs/"));
}

}  // namespace

const char* get_daemon_name(DaemonType type) {
    return type == DaemonType::execd ? "sge_execd" : "sge_shepherd";
}

std::optional<int> read_daemon_pid(const os::Directory& directory, DaemonType type, uid_t admin_uid) {
    const SpoolFile pid_file(directory, type == DaemonType::execd ? "execd.pid" : "pid", admin_uid);
    return text::parse_integer<int>(pid_file.get_first_token());
}

DaemonFinder::DaemonFinder(const os::ProcessSource& processes, std::optional<uid_t> admin_uid,
                           LinkReader read_link)
    : processes_(&processes), admin_uid_(admin_uid), read_link_(std::move(read_link)) {}

std::optional<Daemon> DaemonFinder::identify_daemon(const os::ProcessInfo& process, DaemonType type) const {
    if (process.name != get_daemon_name(type) || process.has_exited()) return std::nullopt;
    const auto credentials = processes_->read_credentials(process.id.pid);
    if (!credentials || credentials->real_uid != 0) return std::nullopt;

    Daemon daemon{.type = type, .id = process.id, .effective_uid = credentials->effective_uid};
    if (!verify_executable(daemon)) return std::nullopt;

    auto working_directory = read_link_(os::make_proc_path(process.id.pid, "cwd"));
    if (!working_directory) return daemon;
    // execd changes to a job's directory while it forks the shepherd.
    if (type == DaemonType::execd) working_directory = strip_job_directory(*working_directory);
    daemon.spool = open_daemon_directory(daemon, *working_directory);
    if (!daemon.spool) return std::nullopt;
    return daemon;
}

std::optional<Daemon> DaemonFinder::identify_any_daemon(const os::ProcessInfo& process) const {
    if (auto shepherd = identify_daemon(process, DaemonType::shepherd)) return shepherd;
    return identify_daemon(process, DaemonType::execd);
}

std::optional<DaemonDirectory> DaemonFinder::open_daemon_directory(const Daemon& daemon,
                                                                   const std::string& path) const {
    auto directory = os::Directory::open(path);
    if (!directory) return std::nullopt;
    const struct stat status = directory->get_fd().get_status();
    const uid_t admin_uid = admin_uid_.value_or(status.st_uid);
    if (read_daemon_pid(*directory, daemon.type, admin_uid) != daemon.id.pid) return std::nullopt;
    if (!admin_uid_ && !is_admin_user(daemon, admin_uid)) return std::nullopt;

    // The descriptor is checked too, because `path` may have named another directory when it was opened.
    const os::TrustPolicy policy = make_admin_trust_policy(admin_uid);
    auto violation = os::check_inode_trust(status, path, policy);
    if (!violation) violation = os::check_path_trust(path, policy);
    if (violation) {
        log::warn("ignoring " + std::string(get_daemon_name(daemon.type)) + " in " + path + ": " +
                  os::describe_violation(*violation) + "; run " + os::format_violation_fix(*violation));
        return std::nullopt;
    }
    return DaemonDirectory{std::move(*directory), admin_uid};
}

std::optional<Daemon> DaemonFinder::find_running_execd() const {
    for (const int pid : processes_->list_pids()) {
        const auto process = processes_->read_process(pid);
        if (!process) continue;
        if (auto execd = identify_daemon(*process, DaemonType::execd)) return execd;
    }
    return std::nullopt;
}

std::set<std::string> DaemonFinder::list_spool_paths() const {
    std::set<std::string> spool_paths;
    for (const int pid : processes_->list_pids()) {
        const auto process = processes_->read_process(pid);
        const auto daemon = process ? identify_any_daemon(*process) : std::nullopt;
        if (daemon && daemon->spool)
            spool_paths.insert(strip_job_directory(daemon->spool->directory.get_path()));
    }
    return spool_paths;
}

bool DaemonFinder::verify_executable(Daemon& daemon) const {
    const auto link = read_link_(os::make_proc_path(daemon.id.pid, "exe"));
    if (!link) return true;
    const std::string_view path = strip_deleted_suffix(*link);
    const std::string program_name = os::get_base_name(path);
    // A site may install the daemon as a symbolic link to a file with a suffix, such as sge_shepherd-8.1.9.
    if (program_name.starts_with(get_daemon_name(daemon.type))) {
        daemon.program_directory = os::get_parent_path(path);
        return true;
    }
    // gpualloc's wrapper has the shepherd's process name until it executes the next program.
    if (daemon.type != DaemonType::shepherd) return false;
    return program_name == "gpualloc" ||
           path == strip_deleted_suffix(read_link_("/proc/self/exe").value_or(""));
}

bool DaemonFinder::is_admin_user(const Daemon& daemon, uid_t uid) const {
    // A daemon runs as the admin user, but briefly switches to root to write its trace or to send a signal.
    constexpr std::chrono::microseconds retry_interval{500};
    constexpr int max_retry_count = 2000;
    if (uid == 0) return true;
    uid_t effective_uid = daemon.effective_uid;
    for (int retry_count = 0; effective_uid == 0 && retry_count < max_retry_count; ++retry_count) {
        std::this_thread::sleep_for(retry_interval);
        const auto credentials = processes_->read_credentials(daemon.id.pid);
        if (!credentials) return false;
        effective_uid = credentials->effective_uid;
    }
    return effective_uid == uid;
}

}  // namespace gpualloc::grid_engine
