// A cached view of all processes, for several searches in one call.
#include "gpualloc/os/process_table.hpp"

namespace gpualloc::os {

int ProcessTable::Entry::get_session_id() {
    if (!session_id_ && session_id_.emplace(source_->get_session_id(pid_)) < 0) process_.reset();
    return *session_id_;
}

int ProcessTable::Entry::get_process_group() {
    if (!process_group_ && process_group_.emplace(source_->get_process_group(pid_)) < 0) process_.reset();
    return *process_group_;
}

bool ProcessTable::Entry::may_belong_to_user(uid_t uid) {
    if (!user_match_ || user_match_->first != uid)
        user_match_ = {uid, source_->may_belong_to_user(pid_, uid)};
    return user_match_->second;
}

const std::optional<ProcessInfo>& ProcessTable::Entry::get_process() {
    return process_ ? *process_ : process_.emplace(source_->read_process(pid_));
}

const std::optional<Credentials>& ProcessTable::Entry::get_credentials() {
    if (!credentials_ && !credentials_.emplace(source_->read_credentials(pid_))) process_.reset();
    return *credentials_;
}

const std::optional<ProcessMarker>& ProcessTable::Entry::get_marker() {
    if (!marker_ && !marker_.emplace(source_->read_marker(pid_))) process_.reset();
    return *marker_;
}

void ProcessTable::record_exit(int pid) {
    const bool is_new_exit = exited_pids_.insert(pid).second;
    needs_rescan_ |= is_new_exit;
}

void ProcessTable::scan() {
    // The first scan can miss both a process that exits during it and that process's child, if the child has
    // a lower PID.
    needs_rescan_ = entries_.empty();

    for (const int pid : source_->list_pids()) entries_.try_emplace(entries_.end(), pid, *source_, pid);
}

ProcessTable::ProcessMap ProcessTable::find_matching(const std::function<bool(Entry&)>& predicate) {
    constexpr int max_passes = 8;
    ProcessMap matches;
    for (int pass = 0; pass < max_passes; ++pass) {
        if (needs_rescan_) scan();
        for (auto& [pid, entry] : entries_) {
            if (!predicate(entry)) continue;
            if (entry.get_process() && !entry.get_process()->has_exited()) {
                matches.emplace(pid, &entry);
            } else {
                record_exit(pid);
            }
        }

        if (!needs_rescan_) break;
    }
    return matches;
}

}  // namespace gpualloc::os
