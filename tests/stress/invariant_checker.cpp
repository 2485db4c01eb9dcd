// The invariants: no GPU is oversubscribed, every failure has a known cause, and the ledger is consistent.
#include "invariant_checker.hpp"

#include <sys/wait.h>
#include <sysexits.h>

#include <bit>
#include <csignal>
#include <sstream>

namespace stress {
namespace {

/// Indexed by CallType.
constexpr std::array call_type_labels{"shell grants", "commands", "steps", "gpufree", "status"};

bool contains_gpu(GpuMask gpus, int gpu_index) {
    return (gpus >> gpu_index & 1) != 0;
}

bool contains_text(const std::string& text, const char* fragment) {
    return text.find(fragment) != std::string::npos;
}

/// True if `stderr_text` has gpualloc's message for a ledger that is unparsable or missing.
bool reports_ledger_corruption(const std::string& stderr_text) {
    return contains_text(stderr_text, "damaged") || contains_text(stderr_text, "corrupt") ||
           contains_text(stderr_text, "vanished") || contains_text(stderr_text, "--repair");
}

/// Reads GPU indexes up to the first token that is not an integer.
GpuMask read_gpu_indexes(std::istream& tokens) {
    GpuMask gpus = 0;
    for (int index = 0; tokens >> index;) {
        if (index < 0 || index >= node_gpu_count)
            throw Violation("corrupt ledger: GPU index " + std::to_string(index) + " is out of range");
        gpus |= 1U << index;
    }
    return gpus;
}

}  // namespace

void InvariantChecker::handle_event(const Event& event) {
    Counters& counters = *counters_;
    switch (event.type) {
        case Event::call_started:
            if (event.grant.id != 0) grant_ids_by_proxy_[event.pid] = event.grant.id;
            ++counters["operations"];
            ++counters[std::string("calls: ") +
                       call_type_labels.at(static_cast<std::size_t>(event.call_type))];
            counters["calls with --wait"] += event.has_wait_option ? 1 : 0;
            counters["calls under a low limit"] += event.has_resource_limit ? 1 : 0;
            break;
        case Event::call_ended: check_exit_status(event); break;
        case Event::granted: add_holder(event); break;
        case Event::releasing: remove_holder(event.grant.id, event.pid); break;
        case Event::idle:
            if (!killed_pids_.contains(event.pid)) idle_pids_.insert(event.pid);
            break;
        case Event::invalid_output: throw Violation(std::string("invalid output: ") + event.text.data());
    }
}

void InvariantChecker::mark_killed(pid_t pid) {
    killed_pids_.insert(pid);
    idle_pids_.erase(pid);
    if (is_proxy(pid)) grant_ids_with_killed_proxy_.insert(grant_ids_by_proxy_.at(pid));
    for (auto& entry : live_grants_) {
        std::erase_if(entry.second.holders, [&](const auto& holder) {
            return is_holder_killed(entry.first, holder.first, holder.second);
        });
    }
    std::erase_if(live_grants_, [](const auto& entry) { return entry.second.holders.empty(); });
}

bool InvariantChecker::is_holder_killed(std::uint64_t grant_id, pid_t pid, HolderType type) const {
    return killed_pids_.contains(pid) ||
           (type == HolderType::command && grant_ids_with_killed_proxy_.contains(grant_id));
}

void InvariantChecker::remove_holder(std::uint64_t grant_id, pid_t pid) {
    const auto live = live_grants_.find(grant_id);
    if (live == live_grants_.end()) return;
    live->second.holders.erase(pid);
    if (live->second.holders.empty()) live_grants_.erase(live);
}

std::set<pid_t> InvariantChecker::get_idle_supervisor_pids() const {
    std::set<pid_t> pids;
    for (const auto& [id, live] : live_grants_) {
        // A command whose supervisor was killed early has reported its proxy or the driver as its parent.
        const pid_t pid = live.grant.supervisor_pid;
        if (live.grant.is_idle && pid != 0 && pid != ::getpid() && !is_proxy(pid)) pids.insert(pid);
    }
    return pids;
}

GpuMask InvariantChecker::get_held_gpus() const {
    GpuMask gpus = 0;
    for (const auto& [id, live] : live_grants_) gpus |= live.grant.gpus;
    return gpus;
}

void InvariantChecker::add_holder(const Event& event) {
    const Grant& grant = event.grant;
    const auto make_violation = [&](const std::string& description) {
        return Violation("invalid output: PID " + std::to_string(event.pid) + " received " + description);
    };
    if (const int received_count = std::popcount(grant.gpus); received_count != grant.gpu_count) {
        throw make_violation(std::to_string(received_count) + " GPUs, expected " +
                             std::to_string(grant.gpu_count));
    }
    if (const auto previous = live_grants_.find(grant.id); previous != live_grants_.end()) {
        if (previous->second.grant.gpus != grant.gpus)
            throw make_violation("different GPUs for a repeated request");
    }
    if (counted_grant_ids_.insert(grant.id).second)
        ++(*counters_)[grant.share < shares_per_gpu ? "grants of a fraction" : "grants of whole GPUs"];
    if (event.holder_type == HolderType::daemon)
        ++(*counters_)[grant.supervisor_pid != 0 ? "daemons of commands" : "daemons of shells"];
    if (const auto parent = live_grants_.find(grant.ancestor_ids[0]); parent != live_grants_.end()) {
        if ((grant.gpus & ~parent->second.grant.gpus) != 0)
            throw make_violation("a step outside its parent's GPUs");
    }
    live_grants_.try_emplace(grant.id, LiveGrant{grant}).first->second.holders[event.pid] = event.holder_type;
    for (int gpu_index = 0; gpu_index < node_gpu_count; ++gpu_index) {
        if (contains_gpu(grant.gpus, gpu_index)) check_gpu_capacity(gpu_index);
    }
    // A killed process was running when it sent this event, so the checks apply, but it reports no release.
    if (is_holder_killed(grant.id, event.pid, event.holder_type)) remove_holder(grant.id, event.pid);
}

const InvariantChecker::LiveGrant* InvariantChecker::find_enclosing_grant(const Grant& grant,
                                                                          int gpu_index) const {
    for (const std::uint64_t ancestor_id : grant.ancestor_ids) {
        const auto ancestor = live_grants_.find(ancestor_id);
        if (ancestor != live_grants_.end() && contains_gpu(ancestor->second.grant.gpus, gpu_index))
            return &ancestor->second;
    }
    return nullptr;
}

void InvariantChecker::check_gpu_capacity(int gpu_index) const {
    std::map<const LiveGrant*, int> used_shares;  // by enclosing grant; null is the node
    std::string holder_list;
    bool is_oversubscribed = false;
    for (const auto& [id, live] : live_grants_) {
        if (!contains_gpu(live.grant.gpus, gpu_index)) continue;
        const LiveGrant* enclosing = find_enclosing_grant(live.grant, gpu_index);
        const int capacity = enclosing ? enclosing->grant.share : shares_per_gpu;
        // If a step's parent has died and its grandparent holds a fraction, the step may have been allocated
        // from the grandparent or from the rest of the GPU. It is counted against neither.
        const bool is_grandparent = enclosing && enclosing->grant.id != live.grant.ancestor_ids[0];
        if (is_grandparent && capacity < shares_per_gpu) continue;

        used_shares[enclosing] += live.grant.share;
        is_oversubscribed |= used_shares[enclosing] > capacity;
        holder_list += ", PID " + live.format_holder_pid() + " holds " + std::to_string(live.grant.share) +
                       "/" + std::to_string(shares_per_gpu);
        if (enclosing) holder_list += " from PID " + enclosing->format_holder_pid();
    }
    if (is_oversubscribed)
        throw Violation("double allocation: GPU " + std::to_string(gpu_index) + holder_list);
}

void InvariantChecker::check_exit_status(const Event& event) {
    const std::string stderr_text = event.text.data();
    if (reports_ledger_corruption(stderr_text)) throw Violation("corrupt ledger: " + stderr_text);

    const int exit_status =
        WIFEXITED(event.wait_status) ? WEXITSTATUS(event.wait_status) : 128 + WTERMSIG(event.wait_status);
    const bool requests_gpus = event.call_type != CallType::release && event.call_type != CallType::status;
    Counters& counters = *counters_;
    if (exit_status == 0) {
        ++counters["ended: success"];
    } else if (exit_status == EX_TEMPFAIL && requests_gpus) {
        ++counters["ended: GPUs unavailable"];
    } else if (exit_status == 128 + SIGKILL &&
               (killed_pids_.contains(event.pid) || pids_with_killed_descendant_.contains(event.pid))) {
        ++counters["ended: killed"];
    } else if (exit_status == EX_IOERR && contains_text(stderr_text, "No space left")) {
        ++counters["ended: disk full"];
    } else if (event.has_resource_limit) {
        ++counters["ended: resource limit"];
    } else {
        throw Violation("unexpected failure: PID " + std::to_string(event.pid) + " exited with status " +
                        std::to_string(exit_status) + ", which no injected fault explains: " + stderr_text);
    }
}

GpuMask check_ledger(const std::string& text) {
    if (!text.starts_with("VERSION 2\n") || !text.ends_with("\nEND\n"))
        throw Violation("corrupt ledger: the VERSION 2 line or the END line is missing");
    GpuMask allocated_gpus = 0;
    GpuMask granted_gpus = 0;
    std::set<std::string> grant_ids;
    std::istringstream lines(text);
    for (std::string line, record_type, id; std::getline(lines, line);) {
        std::istringstream tokens(line);
        tokens >> record_type;
        if (record_type == "ALLOC") allocated_gpus = read_gpu_indexes(tokens);
        if (record_type != "JOBID" && record_type != "STEP") continue;
        tokens >> id;
        if (!grant_ids.insert(id).second) throw Violation("corrupt ledger: duplicate grant ID " + id);
        granted_gpus |= read_gpu_indexes(tokens);
    }
    if (allocated_gpus != granted_gpus)
        throw Violation("corrupt ledger: ALLOC differs from the GPUs of the JOBID and STEP records");
    return allocated_gpus;
}

}  // namespace stress
