// A ProcessSource whose process tree a test builds and changes by hand.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpualloc/os/process_source.hpp"

namespace gpualloc::testing {

class FakeProcessSource : public os::ProcessSource {
public:
    static constexpr uid_t default_uid = 1000;

    struct Process {
        os::ProcessInfo info;
        os::Credentials credentials{default_uid, default_uid};
        std::vector<std::string> environment{"HOME=/home/alice"};
        ProcessMarker marker = no_marker;
        int parent_thread_id = 0;  ///< 0: its parent's main thread
        bool is_killed = false;    ///< it has received SIGKILL, and exits when someone waits for it
        bool is_hidden = false;    ///< as with hidepid: system calls see it, but it has no entry in /proc
    };

    FakeProcessSource() {
        processes_[1] = {{.id = {1, 1}, .name = "init", .state = 'S', .process_group = 1, .session_id = 1},
                         {}};
    }

    /// Creates a child that inherits from its parent, and starts one clock tick after the previous process.
    ProcessId spawn(ProcessId parent, const std::string& name, int pid = 0) {
        Process child = processes_.at(parent.pid);
        child.info.id = {++clock_ticks_, pid != 0 ? pid : ++last_pid_};
        child.info.name = name;
        child.info.parent_pid = parent.pid;
        return processes_.insert_or_assign(child.info.id.pid, child).first->second.info.id;
    }

    /// Creates a shell of an ordinary user that leads its own session.
    ProcessId spawn_login_shell(uid_t uid = default_uid) {
        const ProcessId shell = spawn({1, 1}, "bash");
        start_session(shell);
        get_process(shell).credentials = {uid, uid};
        return shell;
    }

    void start_session(ProcessId id) {
        get_process(id).info.session_id = get_process(id).info.process_group = id.pid;
    }

    /// Removes the process. init adopts its children.
    void terminate(ProcessId id) {
        processes_.erase(id.pid);
        for (auto& [pid, process] : processes_) {
            if (process.info.parent_pid == id.pid) process.info.parent_pid = 1;
        }
    }

    Process& get_process(ProcessId id) { return processes_.at(id.pid); }

    int own_pid = 0;
    uid_t own_uid = default_uid;

    [[nodiscard]] int get_own_pid() const override { return own_pid; }
    [[nodiscard]] uid_t get_own_uid() const override { return own_uid; }
    [[nodiscard]] std::optional<os::ProcessInfo> read_process(int pid) const override {
        return read_member(pid, &Process::info);
    }
    [[nodiscard]] std::optional<os::Credentials> read_credentials(int pid) const override {
        return read_member(pid, &Process::credentials);
    }
    [[nodiscard]] std::optional<std::vector<std::string>> read_arguments(int pid) const override {
        const auto info = read_process(pid);
        return info ? std::optional(std::vector{info->name}) : std::nullopt;
    }
    /// Like the kernel, shows an environment only to its owner and to root.
    [[nodiscard]] std::optional<std::vector<std::string>> read_environment(int pid) const override {
        const auto credentials = read_credentials(pid);
        const bool is_permitted = credentials && (own_uid == 0 || credentials->real_uid == own_uid);
        return is_permitted ? read_member(pid, &Process::environment) : std::nullopt;
    }
    [[nodiscard]] std::vector<int> list_pids() const override {
        std::vector<int> pids;
        for (const auto& [pid, process] : processes_) {
            if (!process.is_hidden) pids.push_back(pid);
        }
        return pids;
    }
    [[nodiscard]] std::optional<std::string> read_cgroups(int /*pid*/) const override { return "0::/\n"; }
    /// Lists the main thread and those that have children.
    [[nodiscard]] std::vector<int> list_threads(int parent_pid) const override {
        std::set<int> thread_ids{parent_pid};
        for (const auto& [pid, process] : processes_) {
            if (process.info.parent_pid == parent_pid && process.parent_thread_id != 0)
                thread_ids.insert(process.parent_thread_id);
        }
        return {thread_ids.begin(), thread_ids.end()};
    }
    [[nodiscard]] std::vector<int> list_thread_children(int parent_pid, int thread_id) const override {
        std::vector<int> pids = list_pids();
        std::erase_if(pids, [&](int pid) {
            const Process& process = processes_.at(pid);
            return process.info.parent_pid != parent_pid ||
                   process.parent_thread_id != (thread_id == parent_pid ? 0 : thread_id);
        });
        return pids;
    }
    [[nodiscard]] std::optional<ProcessMarker> read_marker(int pid) const override {
        return read_member(pid, &Process::marker);
    }
    [[nodiscard]] bool can_write_marker(int pid) const override { return pid_exists(pid); }
    void write_marker(int pid, ProcessMarker marker) const override {
        if (pid_exists(pid)) processes_.at(pid).marker = marker;
    }
    [[nodiscard]] bool wait_if_killed(ProcessId id, std::chrono::milliseconds /*timeout*/) const override {
        return processes_.at(id.pid).is_killed && processes_.erase(id.pid) > 0;
    }
    [[nodiscard]] bool may_belong_to_user(int pid, uid_t uid) const override {
        return !pid_exists(pid) || processes_.at(pid).credentials.real_uid == uid;
    }

    [[nodiscard]] bool user_has_processes(uid_t uid) const override {
        return std::ranges::any_of(
            processes_, [&](const auto& entry) { return entry.second.credentials.real_uid == uid; });
    }
    [[nodiscard]] int get_session_id(int pid) const override {
        return pid_exists(pid) ? processes_.at(pid).info.session_id : -1;
    }
    [[nodiscard]] int get_process_group(int pid) const override {
        return pid_exists(pid) ? processes_.at(pid).info.process_group : -1;
    }
    [[nodiscard]] bool pid_exists(int pid) const override { return processes_.contains(pid); }
    [[nodiscard]] bool pid_or_pgid_or_sid_exists(int id) const override {
        return std::ranges::any_of(processes_, [&](const auto& entry) {
            const os::ProcessInfo& info = entry.second.info;
            return info.id.pid == id || info.process_group == id || info.session_id == id;
        });
    }

private:
    template <class Value>
    [[nodiscard]] std::optional<Value> read_member(int pid, Value Process::* member) const {
        const auto entry = processes_.find(pid);
        if (entry == processes_.end() || entry->second.is_hidden) return std::nullopt;
        return entry->second.*member;
    }

    mutable std::map<int, Process> processes_;
    std::uint64_t clock_ticks_ = 1;
    int last_pid_ = 100;
};

}  // namespace gpualloc::testing
