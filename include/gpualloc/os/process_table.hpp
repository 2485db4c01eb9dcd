// A cached view of all processes, for several searches in one call.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "gpualloc/os/process_source.hpp"

namespace gpualloc::os {

/// Includes every surviving descendant of processes that exited before construction.
class ProcessTable {
public:
    class Entry {
    public:
        Entry(const ProcessSource& source, int pid) : source_(&source), pid_(pid) {}

        /// Is read again after another attribute could not be read, because the process may have exited.
        const std::optional<ProcessInfo>& get_process();
        const std::optional<Credentials>& get_credentials();
        const std::optional<ProcessMarker>& get_marker();

        // See ProcessSource.
        int get_session_id();
        int get_process_group();
        bool may_belong_to_user(uid_t uid);

    private:
        /// The outer optional is empty until the attribute has been read.
        template <class Value>
        using Cached = std::optional<std::optional<Value>>;

        const ProcessSource* source_;
        int pid_;
        Cached<ProcessInfo> process_;
        Cached<Credentials> credentials_;
        Cached<ProcessMarker> marker_;
        std::optional<int> session_id_;
        std::optional<int> process_group_;
        std::optional<std::pair<uid_t, bool>> user_match_;  ///< the last result of may_belong_to_user
    };

    /// Live processes by PID. get_process() has a value for each.
    using ProcessMap = std::map<int, Entry*>;

    /// `exited_pids` lists processes known to have exited, whose zombies then cause no rescan.
    explicit ProcessTable(const ProcessSource& source, std::set<int> exited_pids = {})
        : source_(&source), exited_pids_(std::move(exited_pids)) {}

    /// `predicate` must also return true for a process that it cannot judge because it has exited: its
    /// children may then need another scan.
    ProcessMap find_matching(const std::function<bool(Entry&)>& predicate);
    /// True if processes were created and exited so fast that the last search may have missed one.
    [[nodiscard]] bool is_incomplete() const { return needs_rescan_; }

private:
    void scan();

    void record_exit(int pid);

    const ProcessSource* source_;
    std::map<int, Entry> entries_;
    std::set<int> exited_pids_;

    bool needs_rescan_ = true;  ///< a process exited since the last scan, and may have left an unlisted child
};

}  // namespace gpualloc::os
