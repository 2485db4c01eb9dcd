// The interface to the system's processes. procfs implements it, and unit tests substitute a fake.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/base/process_id.hpp"
#include "gpualloc/base/process_marker.hpp"

namespace gpualloc::os {

struct ProcessInfo {
    ProcessId id;
    std::string name;  ///< arbitrary bytes, chosen by the process
    char state = '?';  ///< as in proc(5)
    int parent_pid = 0;
    int process_group = 0;
    int session_id = 0;
    int thread_count = 1;
    bool forked_without_exec = false;  ///< true for a subshell

    /// A zombie has exited, unless only its main thread has.
    [[nodiscard]] bool has_exited() const { return (state == 'Z' || state == 'X') && thread_count <= 1; }
};

/// A process and its ancestors, nearest first.
using Ancestry = std::vector<ProcessInfo>;

struct Credentials {
    uid_t real_uid = 0;
    uid_t effective_uid = 0;
    std::vector<gid_t> supplementary_groups;
    int pid_namespace_depth = 0;  ///< 0 in the namespace of /proc, and greater in a container
};

enum class ProcessState { running, stopped, dead };

/// Each read_ function returns nullopt if the process does not exist or is hidden from the caller.
class ProcessSource {
public:
    virtual ~ProcessSource() = default;

    [[nodiscard]] virtual int get_own_pid() const = 0;
    /// The real uid of this process.
    [[nodiscard]] virtual uid_t get_own_uid() const = 0;

    [[nodiscard]] virtual std::optional<ProcessInfo> read_process(int pid) const = 0;
    [[nodiscard]] virtual std::optional<Credentials> read_credentials(int pid) const = 0;
    [[nodiscard]] virtual std::optional<std::vector<std::string>> read_arguments(int pid) const = 0;
    /// The environment at the last exec, as NAME=value.
    [[nodiscard]] virtual std::optional<std::vector<std::string>> read_environment(int pid) const = 0;
    /// The contents of /proc/PID/cgroup.
    [[nodiscard]] virtual std::optional<std::string> read_cgroups(int pid) const = 0;
    /// Omits kernel threads.
    [[nodiscard]] virtual std::vector<int> list_pids() const = 0;
    [[nodiscard]] virtual std::vector<int> list_threads(int pid) const = 0;
    /// Returns the children that one thread of `pid` created or adopted.
    [[nodiscard]] virtual std::vector<int> list_thread_children(int pid, int thread_id) const = 0;

    /// Returns no_marker if the process has none.
    [[nodiscard]] virtual std::optional<ProcessMarker> read_marker(int pid) const = 0;
    /// True if the caller is permitted to call write_marker for `pid`.
    [[nodiscard]] virtual bool can_write_marker(int pid) const = 0;
    /// Sets the marker or, with no_marker, removes it. Ignores a process that has exited.
    virtual void write_marker(int pid, ProcessMarker marker) const = 0;

    /// If the process has received SIGKILL, waits up to `timeout` for it to exit. Returns true if it has
    /// exited.
    [[nodiscard]] virtual bool wait_if_killed(ProcessId id, std::chrono::milliseconds timeout) const = 0;

    // Each of these costs one system call, a tenth of read_process, and also works for hidden processes.

    /// Returns -1 if the process does not exist.
    [[nodiscard]] virtual int get_session_id(int pid) const = 0;
    /// Returns -1 if the process does not exist.
    [[nodiscard]] virtual int get_process_group(int pid) const = 0;
    /// Also true for a zombie and for a reused PID.
    [[nodiscard]] virtual bool pid_exists(int pid) const = 0;
    [[nodiscard]] virtual bool pid_or_pgid_or_sid_exists(int id) const = 0;
    [[nodiscard]] virtual bool user_has_processes(uid_t uid) const = 0;
    /// A filter that is cheaper than read_marker. False if the process is known to be another user's.
    [[nodiscard]] virtual bool may_belong_to_user(int pid, uid_t uid) const = 0;

    [[nodiscard]] std::vector<int> list_children(int pid) const;

    /// Returns `pid` and its ancestors, up to the first one that is hidden or whose PID was reused.
    [[nodiscard]] Ancestry read_ancestry(int pid) const;
    /// A zombie is dead. If the PID exists but the process cannot be read, it counts as running.
    [[nodiscard]] ProcessState get_process_state(ProcessId id) const;
};

/// Returns the value of `name` in a list of NAME=value.
std::optional<std::string> find_variable(const std::vector<std::string>& environment, std::string_view name);

}  // namespace gpualloc::os
