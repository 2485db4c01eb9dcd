// Lookups in the tree of grants: which grant encloses a process, and which grants a user may release.
#include "gpualloc/core/grant_tree.hpp"

#include <algorithm>
#include <iterator>

namespace gpualloc {

namespace {

template <class Predicate>
const Grant* find_last_grant(const Ledger& ledger, Predicate predicate) {
    const auto grant = std::find_if(ledger.grants.rbegin(), ledger.grants.rend(), predicate);
    return grant == ledger.grants.rend() ? nullptr : &*grant;
}

/// If a script's output is captured, both the script and the capturing process are requesters. Returns true
/// if `grant` has a requester that is not an ancestor of `caller`: the grant then belongs to a sibling
/// script.
bool belongs_to_sibling(const Grant& grant, const Caller& caller) {
    return std::ranges::any_of(grant.holders, [&](const Holder& holder) {
        return holder.is_requester && std::ranges::count(caller.ancestry, holder.process) == 0;
    });
}

/// Returns true if `caller` descends from a child that the holder started before requesting `grant`. Such
/// callers do not inherit `grant`.
bool caller_predates_grant(const Grant& grant, const Caller& caller) {
    const auto holder =
        std::ranges::find_if(caller.ancestry, [&](ProcessId ancestor) { return grant.is_held_by(ancestor); });
    return holder != caller.ancestry.begin() && grant.was_requested_by(*holder) &&
           grant.was_requested_after(*std::prev(holder));
}

/// Returns false if `holder` is tentative and the caller's environment lacks the grant's device list.
bool encloses_caller(const Holder& holder, const Grant& grant, const Caller& caller) {
    return !holder.is_tentative || !caller.visible_devices ||
           *caller.visible_devices == grant.reported_devices;
}

const Grant* find_grant_of_ancestor(const Ledger& ledger, const Caller& caller,
                                    ProcessId excluded_requester) {
    for (const ProcessId ancestor : caller.ancestry) {
        const Grant* enclosing_grant = find_last_grant(ledger, [&](const Grant& grant) {
            // Skip other users' grants. Otherwise a grant on a common ancestor would capture everyone's
            // calls.
            if (grant.uid != caller.uid && grant.kind != GrantKind::hook) return false;
            const auto holder = std::ranges::find(grant.holders, ancestor, &Holder::process);
            if (holder == grant.holders.end()) return false;
            if (grant.kind != GrantKind::user) return true;
            return !grant.was_requested_by(excluded_requester) && !belongs_to_sibling(grant, caller) &&
                   !caller_predates_grant(grant, caller) && encloses_caller(*holder, grant, caller);
        });
        if (enclosing_grant) return enclosing_grant;
    }
    return nullptr;
}

/// Finds the grant of a caller that has been reparented. While the process that was given the marker is still
/// an ancestor, the ancestry decides, because that process may have released the grant.
const Grant* find_grant_of_marker(const Ledger& ledger, const Caller& caller, ProcessId excluded_requester) {
    if (caller.marker == no_marker) return nullptr;
    return find_last_grant(ledger, [&](const Grant& grant) {
        const auto matches = [&](const Holder& holder) {
            return holder.search_keys.markers.contains(caller.marker) &&
                   encloses_caller(holder, grant, caller) &&
                   std::ranges::count(caller.ancestry, holder.get_origin_pid(), &ProcessId::pid) == 0;
        };
        return grant.uid == caller.uid && std::ranges::any_of(grant.holders, matches) &&
               !grant.was_requested_by(excluded_requester);
    });
}

/// With hidepid, the controller of the caller's job is known only as the PID of a hidden parent.
const Grant* find_grant_of_hidden_parent(const Ledger& ledger, const Caller& caller) {
    const auto is_hidden_parent = [&](const Holder& holder) {
        return holder.process.pid == caller.hidden_parent_pid;
    };
    return find_last_grant(ledger, [&](const Grant& grant) {
        return grant.kind == GrantKind::hook && grant.uid == caller.uid &&
               std::ranges::any_of(grant.holders, is_hidden_parent);
    });
}

}  // namespace

const Grant* find_enclosing_grant(const Ledger& ledger, const Caller& caller, ProcessId excluded_requester) {
    const Grant* by_ancestor = find_grant_of_ancestor(ledger, caller, excluded_requester);
    const Grant* by_marker = find_grant_of_marker(ledger, caller, excluded_requester);
    // A step follows its parent in the ledger, so the later grant is the innermost.
    if (by_ancestor && by_marker) return std::max(by_ancestor, by_marker);
    if (by_ancestor || by_marker) return by_ancestor ? by_ancestor : by_marker;
    if (!caller.job_id.empty()) return find_job_grant(ledger, caller.job_id);
    return find_grant_of_hidden_parent(ledger, caller);
}

const Grant* find_job_grant(const Ledger& ledger, std::string_view job_id) {
    return find_last_grant(ledger,
                           [&](const Grant& grant) { return grant.is_batch_job() && grant.label == job_id; });
}

const Grant* find_labelled_grant(const Ledger& ledger, unsigned uid, std::string_view name) {
    return find_last_grant(ledger, [&](const Grant& grant) {
        return grant.uid == uid && (grant.id == name || grant.label == name);
    });
}

const Grant* find_previous_grant(const Ledger& ledger, unsigned uid, const Holder& requester,
                                 std::string_view label, bool only_tentative) {
    const auto is_same_requester = [&](const Holder& holder) {
        return holder.is_requester && holder.process == requester.process &&
               holder.thread_id == requester.thread_id;
    };
    const auto is_definite_requester = [](const Holder& holder) {
        return holder.is_requester && !holder.is_tentative;
    };
    return find_last_grant(ledger, [&](const Grant& grant) {
        if (grant.kind != GrantKind::user || grant.uid != uid || (!label.empty() && grant.label != label))
            return false;
        if (std::ranges::none_of(grant.holders, is_same_requester)) return false;
        return !only_tentative || std::ranges::none_of(grant.holders, is_definite_requester);
    });
}

std::vector<std::string> find_grants_by_requester(const Ledger& ledger, const Caller& caller,
                                                  ProcessId requester, bool is_job_script) {
    std::vector<std::string> ids;
    for (const Grant& grant : ledger.grants) {
        const bool is_own_job = is_job_script && grant.kind == GrantKind::job && grant.label == caller.job_id;
        if (grant.uid == caller.uid && (grant.was_requested_by(requester) || is_own_job))
            ids.push_back(grant.id);
    }
    return ids;
}

NamedGrants find_grants_by_name(const Ledger& ledger, unsigned uid, std::string_view name) {
    NamedGrants matches;
    for (const Grant& grant : ledger.grants) {
        const bool matches_label = grant.label == name && (grant.uid == uid || grant.is_batch_job());
        if (grant.id != name && !matches_label) continue;
        if (uid == 0 || (grant.uid == uid && grant.kind != GrantKind::hook)) {
            matches.releasable_ids.push_back(grant.id);
        } else {
            matches.denied_grant = &grant;
        }
    }
    return matches;
}

}  // namespace gpualloc
