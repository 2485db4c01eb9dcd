// Finds the processes that may be using a grant's GPUs besides its recorded holders.
#include "gpualloc/alloc/surviving_processes.hpp"

#include <algorithm>
#include <functional>
#include <iterator>
#include <set>
#include <utility>

namespace gpualloc::alloc {

namespace {

using ProcessEntry = os::ProcessTable::Entry;
using ProcessMap = os::ProcessTable::ProcessMap;

/// A concurrent gpualloc call that prints a device list uses no GPU.
bool is_device_list_request(const os::ProcessSource& processes, const os::ProcessInfo& process) {
    if (process.name != "gpualloc") return false;
    const auto args = processes.read_arguments(process.id.pid);
    return args && std::ranges::count(*args, "--") == 0;
}

/// Accumulates the results of several searches for the descendants of one holder.
class SurvivorSearch {
public:
    SurvivorSearch(const Holder& holder, const Grant& grant, const Ledger& ledger,
                   const os::ProcessSource& processes, os::ProcessTable& table)
        : holder_(holder), grant_(grant), ledger_(ledger), processes_(processes), table_(table) {}

    std::vector<Holder> survivors;
    bool is_incomplete = false;  ///< a survivor may have been missed

    /// Returns `process` as a holder that continues the search when it exits.
    [[nodiscard]] Holder make_successor(ProcessId process, int leader_pid = 0) const {
        SurvivorSearchKeys keys = holder_.search_keys;
        if (keys.markers != MarkerRange{}) keys.origin_pid = holder_.get_origin_pid();
        if (leader_pid != 0) keys.leader_pid = leader_pid;
        return {process, keys};
    }

    /// Adds the marked processes, except the children of the requester that was given the markers. If that
    /// one is still running, its children were examined when it gave up the grant, and later ones are
    /// unrelated.
    void search_markers() {
        const MarkerRange markers = holder_.search_keys.markers;
        if (markers == MarkerRange{}) return;
        ProcessMap members = find_matching([&](ProcessEntry& entry) {
            if (!entry.may_belong_to_user(grant_.uid)) return false;
            return entry.get_marker() ? markers.contains(*entry.get_marker()) : !entry.get_process();
        });
        is_incomplete |= is_owner_hidden() && processes_.user_has_processes(grant_.uid);
        // Only the origin can be older than the request, and its descendants must be judged one by one.
        std::erase_if(members, [&](const auto& member) { return member.first == holder_.get_origin_pid(); });
        // The proxy of a command adopts the descendants of a supervisor that was killed.
        const bool is_origin_proxy = holder_.get_origin_pid() == grant_.request_process.pid;
        for (const os::ProcessInfo* root : find_roots(members)) {
            if (is_origin_proxy || root->parent_pid != holder_.get_origin_pid()) add_survivor(root->id);
        }
    }

    /// Adds the children of `parent_pid` that pass `predicate` and belong to no other grant.
    void search_children(int parent_pid, const std::function<bool(const os::ProcessInfo&)>& predicate) {
        for (const int pid : processes_.list_children(parent_pid)) {
            const auto child = processes_.read_process(pid);
            if (child && !child->has_exited() && !belongs_to_other_grant(pid) && predicate(*child))
                add_survivor(child->id);
        }
    }

    void search_group_and_session(int leader_pid) {
        if (leader_pid == 0 || !processes_.pid_or_pgid_or_sid_exists(leader_pid)) return;
        // The kernel does not reuse a PID while its process group or session has a member.
        if (const auto process = processes_.read_process(leader_pid); process && !process->has_exited())
            return;

        const ProcessMap members = find_matching([&](ProcessEntry& entry) {
            return entry.get_session_id() == leader_pid || entry.get_process_group() == leader_pid ||
                   entry.get_process_group() < 0;
        });
        is_incomplete |= members.empty() && is_owner_hidden();
        for (const os::ProcessInfo* root : find_roots(members)) {
            if (!grant_.was_requested_after(root->id) && !belongs_to_other_grant(root->id.pid))
                add_survivor(root->id, leader_pid);
        }
    }

    void search_job_group() {
        const gid_t job_gid = holder_.search_keys.job_gid;
        if (job_gid == 0) return;
        const ProcessMap members = find_matching([&](ProcessEntry& entry) {
            if (entry.get_session_id() == 0) return false;
            const auto& credentials = entry.get_credentials();
            return credentials ? std::ranges::count(credentials->supplementary_groups, job_gid) > 0
                               : !entry.get_process();
        });
        is_incomplete |= is_owner_hidden();
        for (const os::ProcessInfo* root : find_roots(members)) {
            // A child of another job's controller belongs to a later job that reuses the gid.
            if (!belongs_to_other_grant(root->id.pid) && !holds_other_grant(root->parent_pid))
                add_survivor(root->id);
        }
    }

private:
    void add_survivor(ProcessId process, int leader_pid = 0) {
        if (std::ranges::count(survivors, process, &Holder::process) == 0)
            survivors.push_back(make_successor(process, leader_pid));
    }

    ProcessMap find_matching(const std::function<bool(ProcessEntry&)>& predicate) {
        ProcessMap members = table_.find_matching(predicate);
        is_incomplete |= table_.is_incomplete();
        return members;
    }

    /// Returns the members whose parent is not a member.
    static std::vector<const os::ProcessInfo*> find_roots(const ProcessMap& members) {
        std::vector<const os::ProcessInfo*> roots;
        for (const auto& [pid, entry] : members) {
            if (!members.contains(entry->get_process()->parent_pid)) roots.push_back(&*entry->get_process());
        }
        return roots;
    }

    [[nodiscard]] bool holds_other_grant(int pid) const {
        const auto has_pid = [&](const Holder& holder) { return holder.process.pid == pid; };
        return std::ranges::any_of(ledger_.grants, [&](const Grant& other) {
            return &other != &grant_ && std::ranges::any_of(other.holders, has_pid);
        });
    }

    /// A step keeps only its own GPUs, and a supervisor keeps none.
    [[nodiscard]] bool belongs_to_other_grant(int pid) const {
        const ProcessMarker marker = processes_.read_marker(pid).value_or(no_marker);
        if (holder_.search_keys.markers.contains(marker)) return false;
        const auto has_marker = [&](const Grant& other) {
            return &other != &grant_ && other.has_marker(marker);
        };
        return marker == supervisor_marker || holds_other_grant(pid) ||
               std::ranges::any_of(ledger_.grants, has_marker);
    }

    /// Returns true if /proc is mounted with hidepid and the grant belongs to another user.
    [[nodiscard]] bool is_owner_hidden() const {
        return grant_.uid != processes_.get_own_uid() && !processes_.read_process(1);
    }

    const Holder& holder_;
    const Grant& grant_;
    const Ledger& ledger_;
    const os::ProcessSource& processes_;
    os::ProcessTable& table_;
};

/// Returns the children of the threads of `holder` that have grants of their own.
std::set<int> list_children_of_other_threads(const Holder& holder, const Ledger& ledger,
                                             const os::ProcessSource& processes) {
    std::set<int> thread_ids;
    for (const Grant& grant : ledger.grants) {
        for (const Holder& other : grant.holders) {
            if (!other.is_requester || other.process != holder.process || other.thread_id == holder.thread_id)
                continue;
            // The main thread adopts the children of a thread that exits, so it cannot claim its children.
            if (other.thread_id != 0) thread_ids.insert(other.thread_id);
        }
    }
    std::set<int> pids;
    for (const int thread_id : thread_ids) {
        std::ranges::copy(processes.list_thread_children(holder.process.pid, thread_id),
                          std::inserter(pids, pids.end()));
    }
    return pids;
}

}  // namespace

std::optional<std::vector<Holder>> find_surviving_processes(const Holder& dead_holder, const Grant& grant,
                                                            const Ledger& ledger,
                                                            const os::ProcessSource& processes,
                                                            os::ProcessTable& table) {
    SurvivorSearch search(dead_holder, grant, ledger, processes, table);
    search.search_group_and_session(dead_holder.process.pid);
    search.search_group_and_session(dead_holder.search_keys.leader_pid);
    search.search_job_group();
    search.search_markers();
    if (grant.supervisor.pid != 0 &&
        processes.get_process_state(grant.supervisor) != os::ProcessState::dead) {
        search.search_children(grant.supervisor.pid, [](const os::ProcessInfo&) { return true; });
    }
    if (search.survivors.empty() && search.is_incomplete) return std::nullopt;
    return std::move(search.survivors);
}

std::vector<Holder> find_running_descendants(const Holder& holder, const Grant& grant, const Ledger& ledger,
                                             const os::ProcessSource& processes, const Caller& caller,
                                             ProcessId own_process) {
    // The holder's child that leads to this process. Later children are further stages of the same pipeline.
    const auto ancestor = std::ranges::find(caller.ancestry, holder.process);
    std::optional<ProcessId> current_child;
    if (ancestor != caller.ancestry.end())
        current_child = ancestor == caller.ancestry.begin() ? own_process : *std::prev(ancestor);

    os::ProcessTable table(processes);
    SurvivorSearch search(holder, grant, ledger, processes, table);
    // Children come first: one that daemonizes during the search is then found by its marker.
    search.search_children(holder.process.pid, [&](const os::ProcessInfo& child) {
        if (started_before(child.id, grant.request_process)) return false;
        if (current_child && !started_before(child.id, *current_child)) return false;
        return !is_device_list_request(processes, child);
    });
    search.search_markers();

    const std::set<int> other_threads_children = list_children_of_other_threads(holder, ledger, processes);
    std::erase_if(search.survivors, [&](const Holder& survivor) {
        return other_threads_children.contains(survivor.process.pid);
    });
    // The request's process has exited, so as a holder it makes the next call repeat the search.
    if (search.survivors.empty() && search.is_incomplete)
        return {search.make_successor(grant.request_process)};
    return std::move(search.survivors);
}

}  // namespace gpualloc::alloc
