// The ProcessSource that reads /proc, and its parsers.
#include "gpualloc/os/procfs.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/file_io.hpp"
#include "gpualloc/os/pidfd.hpp"
#include "gpualloc/os/process_marker.hpp"
#include "gpualloc/os/system_info.hpp"

namespace gpualloc::os {
namespace {

/// The fields of /proc/PID/stat, numbered as in proc(5).
enum StatField : std::size_t {
    stat_state = 3,
    stat_parent_pid = 4,
    stat_process_group = 5,
    stat_session_id = 6,
    stat_flags = 9,
    stat_thread_count = 20,
    stat_start_time = 22,
};

constexpr unsigned fork_no_exec_flag = 0x40;  // the kernel's PF_FORKNOEXEC

std::optional<std::vector<std::string>> read_null_separated(const std::string& path) {
    const auto contents = try_read_file(path);
    if (!contents) return std::nullopt;
    std::vector<std::string> strings;
    for (std::string_view remaining = *contents; !remaining.empty();) {
        strings.emplace_back(text::consume_until(remaining, '\0'));
    }
    return strings;
}

/// Skips the tokens that are not numbers.
void append_pids(const auto& tokens, std::vector<int>& pids) {
    for (const std::string_view token : tokens) {
        if (const auto pid = text::parse_integer<int>(token)) pids.push_back(*pid);
    }
}

/// A SIGKILL that was sent to the process stays in its shared pending set until the process has exited.
bool has_pending_sigkill(std::string_view status) {
    constexpr std::string_view label = "\nShdPnd:";
    const std::size_t position = status.find(label);
    if (position == std::string_view::npos) return false;
    status.remove_prefix(position + label.size());
    const auto pending_signals =
        text::parse_integer<std::uint64_t>(text::consume_token(status), 16).value_or(0);
    return (pending_signals >> (SIGKILL - 1) & 1U) != 0;
}

class Procfs final : public ProcessSource {
public:
    [[nodiscard]] int get_own_pid() const override { return ::getpid(); }
    [[nodiscard]] uid_t get_own_uid() const override { return own_uid_; }

    [[nodiscard]] std::optional<ProcessInfo> read_process(int pid) const override {
        // This runs for every ancestor and holder. One read suffices, as the kernel returns the whole line.
        const FileDescriptor file(::open(make_proc_path(pid, "stat").c_str(), O_RDONLY | O_CLOEXEC));
        std::array<char, 2048> line;
        const ssize_t size = file ? ::read(file.get(), line.data(), line.size()) : -1;
        return size > 0 ? parse_proc_stat({line.data(), static_cast<std::size_t>(size)}) : std::nullopt;
    }

    [[nodiscard]] std::optional<Credentials> read_credentials(int pid) const override {
        const auto contents = try_read_file(make_proc_path(pid, "status"));
        return contents ? parse_proc_status(*contents) : std::nullopt;
    }

    [[nodiscard]] std::optional<std::vector<std::string>> read_arguments(int pid) const override {
        return read_null_separated(make_proc_path(pid, "cmdline"));
    }

    [[nodiscard]] std::optional<std::vector<std::string>> read_environment(int pid) const override {
        // A setgid process can read its own environment only while it is dumpable. Its saved gid still
        // prevents the user from tracing it.
        const bool needs_dumpable_flag = pid == ::getpid() && ::prctl(PR_GET_DUMPABLE) != 1;
        if (needs_dumpable_flag) ::prctl(PR_SET_DUMPABLE, 1L);
        auto environment = read_null_separated(make_proc_path(pid, "environ"));
        if (needs_dumpable_flag) ::prctl(PR_SET_DUMPABLE, 0L);
        return environment;
    }

    [[nodiscard]] std::optional<std::string> read_cgroups(int pid) const override {
        return try_read_file(make_proc_path(pid, "cgroup"));
    }

    [[nodiscard]] std::vector<int> list_pids() const override {
        // An empty result would imply that all processes have exited, so a failure must throw.
        const auto names = list_directory_at(AT_FDCWD, "/proc");
        if (!names) throw_errno("cannot list /proc");
        std::vector<int> pids;
        append_pids(*names, pids);
        if (!is_in_initial_pid_namespace()) return pids;

        // A large machine has thousands of kernel threads. They are the children of kthreadd.
        constexpr int kthreadd_pid = 2;
        std::vector<int> kernel_threads = list_thread_children(kthreadd_pid, kthreadd_pid);
        std::ranges::sort(kernel_threads);
        std::erase_if(pids, [&](int pid) { return std::ranges::binary_search(kernel_threads, pid); });
        return pids;
    }

    [[nodiscard]] std::vector<int> list_threads(int pid) const override {
        std::vector<int> thread_ids;
        append_pids(try_list_directory(make_proc_path(pid, "task")), thread_ids);
        return thread_ids;
    }

    [[nodiscard]] std::vector<int> list_thread_children(int pid, int thread_id) const override {
        const auto contents =
            try_read_file(make_proc_path(pid, "task/" + std::to_string(thread_id) + "/children"));
        std::vector<int> child_pids;
        if (contents) append_pids(text::split(*contents), child_pids);
        return child_pids;
    }

    [[nodiscard]] std::optional<ProcessMarker> read_marker(int pid) const override {
        return read_process_marker(pid);
    }
    [[nodiscard]] bool can_write_marker(int pid) const override { return can_write_process_marker(pid); }
    void write_marker(int pid, ProcessMarker marker) const override { write_process_marker(pid, marker); }

    [[nodiscard]] bool wait_if_killed(ProcessId id, std::chrono::milliseconds timeout) const override {
        const FileDescriptor pidfd = open_pidfd(id.pid);
        const auto status = try_read_file(make_proc_path(id.pid, "status"));
        if (get_process_state(id) == ProcessState::dead) return true;
        return pidfd && status && has_pending_sigkill(*status) && wait_until_readable({pidfd.get()}, timeout);
    }

    [[nodiscard]] bool may_belong_to_user(int pid, uid_t uid) const override {
        if (uid == 0) return true;  // root's descendants can become any user
        // A user may signal all their processes, including those of setuid and setgid programs.
        if (uid == own_uid_) return ::kill(pid, 0) == 0 || errno != EPERM;
        // The directory of a setuid or setgid program belongs to root.
        struct stat status{};
        return ::stat(make_proc_path(pid, "").c_str(), &status) != 0 || status.st_uid == uid ||
               status.st_uid == 0;
    }

    [[nodiscard]] bool user_has_processes(uid_t uid) const override {
        errno = 0;
        // To getpriority, uid 0 means the caller. Root always has processes.
        return uid == 0 || ::getpriority(PRIO_USER, uid) != -1 || errno != ESRCH;
    }

    [[nodiscard]] int get_session_id(int pid) const override { return ::getsid(pid); }
    [[nodiscard]] int get_process_group(int pid) const override { return ::getpgid(pid); }
    [[nodiscard]] bool pid_exists(int pid) const override { return ::kill(pid, 0) == 0 || errno != ESRCH; }

    [[nodiscard]] bool pid_or_pgid_or_sid_exists(int id) const override {
        // F_SETOWN is the only call that looks up an id of any of the three types. Any descriptor will do.
        const FileDescriptor file(::open("/", O_RDONLY | O_CLOEXEC));
        return ::fcntl(file.get(), F_SETOWN, id) == 0 || errno != ESRCH;
    }

private:
    uid_t own_uid_ = ::getuid();
};

}  // namespace

const ProcessSource& get_procfs() {
    static const Procfs procfs;
    return procfs;
}

std::optional<ProcessInfo> parse_proc_stat(std::string_view contents) {
    // The name may contain whitespace and parentheses, but the fields after the last ')' cannot.
    const std::size_t name_open = contents.find('(');
    const std::size_t name_close = contents.rfind(')');
    if (name_close == std::string_view::npos || name_open >= name_close) return std::nullopt;
    std::array<std::string_view, stat_start_time + 1> fields;
    std::string_view remaining = contents.substr(name_close + 1);
    for (std::size_t index = stat_state; index < fields.size(); ++index)
        fields[index] = text::consume_token(remaining);

    const auto pid = text::parse_integer<int>(text::trim(contents.substr(0, name_open)));
    const auto start_ticks = text::parse_integer<std::uint64_t>(fields[stat_start_time]);
    if (!pid || !start_ticks) return std::nullopt;
    const auto parse_field = [&](StatField field) {
        return text::parse_integer<int>(fields[field]).value_or(0);
    };
    const unsigned flags = text::parse_integer<unsigned>(fields[stat_flags]).value_or(0);
    return ProcessInfo{.id = {*start_ticks, *pid},
                       .name = std::string(contents.substr(name_open + 1, name_close - name_open - 1)),
                       .state = fields[stat_state].front(),
                       .parent_pid = parse_field(stat_parent_pid),
                       .process_group = parse_field(stat_process_group),
                       .session_id = parse_field(stat_session_id),
                       .thread_count = parse_field(stat_thread_count),
                       .forked_without_exec = (flags & fork_no_exec_flag) != 0};
}

std::optional<Credentials> parse_proc_status(std::string_view contents) {
    std::optional<Credentials> credentials;
    while (!contents.empty()) {
        std::string_view line = text::consume_until(contents, '\n');
        const std::string_view key = text::consume_token(line);
        if (key == "Uid:") {
            const auto real_uid = text::parse_integer<uid_t>(text::consume_token(line));
            const auto effective_uid = text::parse_integer<uid_t>(text::consume_token(line));
            if (real_uid && effective_uid) credentials = Credentials{*real_uid, *effective_uid};
        } else if (key == "Groups:" && credentials) {
            while (const auto gid = text::parse_integer<gid_t>(text::consume_token(line))) {
                credentials->supplementary_groups.push_back(*gid);
            }
        } else if (key == "NSpid:" && credentials) {
            credentials->pid_namespace_depth = static_cast<int>(text::split(line).size()) - 1;
            break;
        }
    }
    return credentials;
}

std::string make_proc_path(int pid, std::string_view entry) {
    return std::string("/proc/").append(std::to_string(pid)).append("/").append(entry);
}

}  // namespace gpualloc::os
