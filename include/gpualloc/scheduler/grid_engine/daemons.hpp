// Identifies Grid Engine's daemons, sge_execd and sge_shepherd. No other file decides that a process is one.
//
// The process name and real uid 0 are not sufficient: any user gets both by running a setuid program through
// a symbolic link with a daemon's name. Where the caller can read the links in /proc/PID, which requires
// root, the executable must also be the daemon's, and a trusted pid file in its working directory must name
// the process.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <set>
#include <string>

#include "gpualloc/base/process_id.hpp"
#include "gpualloc/os/directory.hpp"
#include "gpualloc/os/file_io.hpp"
#include "gpualloc/os/process_source.hpp"

namespace gpualloc::grid_engine {

enum class DaemonType { execd, shepherd };

/// A trusted directory whose pid file names a daemon: execd's spool, or the directory of a shepherd's job.
struct DaemonDirectory {
    os::Directory directory;
    uid_t admin_uid = 0;  ///< Grid Engine's admin user, who owns the spool
};

struct Daemon {
    DaemonType type = DaemonType::execd;
    ProcessId id;
    uid_t effective_uid = 0;
    /// The directory of its executable. nullopt if the caller cannot read it, and for gpualloc's wrapper,
    /// which runs under the shepherd's name.
    std::optional<std::string> program_directory;
    /// nullopt if the caller cannot read its working directory. Its pid file is then unverified.
    std::optional<DaemonDirectory> spool;
};

/// Returns the process name of a daemon, which is also the name of its executable.
const char* get_daemon_name(DaemonType type);
/// Returns the PID in the pid file of a daemon that runs in `directory`, if that file is trusted.
std::optional<int> read_daemon_pid(const os::Directory& directory, DaemonType type, uid_t admin_uid);

class DaemonFinder {
public:
    /// Returns the target of a symbolic link in /proc, or nullopt if it is unreadable.
    using LinkReader = std::function<std::optional<std::string>(const std::string&)>;

    /// Keeps a reference to `processes`. If `admin_uid` is nullopt, the admin user is the owner of a daemon's
    /// directory, who must be root or the daemon's effective user.
    explicit DaemonFinder(const os::ProcessSource& processes, std::optional<uid_t> admin_uid = std::nullopt,
                          LinkReader read_link = os::try_read_symlink);

    /// Returns nullopt unless `process` is a live daemon of `type`. Makes no system call if its name differs.
    [[nodiscard]] std::optional<Daemon> identify_daemon(const os::ProcessInfo& process,
                                                        DaemonType type) const;
    /// Like identify_daemon, for either type.
    [[nodiscard]] std::optional<Daemon> identify_any_daemon(const os::ProcessInfo& process) const;
    /// Opens `path`, which must contain no symbolic link, if it is trusted and its pid file names `daemon`.
    /// Throws if it exists and cannot be read.
    [[nodiscard]] std::optional<DaemonDirectory> open_daemon_directory(const Daemon& daemon,
                                                                       const std::string& path) const;

    /// Returns the execd that runs on this host.
    [[nodiscard]] std::optional<Daemon> find_running_execd() const;
    /// Returns the spool directories of execd and of the shepherds, which may outlive it. Requires root.
    [[nodiscard]] std::set<std::string> list_spool_paths() const;

private:
    /// Returns false if the executable is readable and is not the daemon's. Sets Daemon::program_directory.
    [[nodiscard]] bool verify_executable(Daemon& daemon) const;
    /// Returns true if `uid` is root or the daemon's effective user. Waits up to 1 s while that is root.
    [[nodiscard]] bool is_admin_user(const Daemon& daemon, uid_t uid) const;

    const os::ProcessSource* processes_;
    std::optional<uid_t> admin_uid_;
    LinkReader read_link_;
};

}  // namespace gpualloc::grid_engine
