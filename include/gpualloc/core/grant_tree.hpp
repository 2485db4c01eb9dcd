// Lookups in the tree of grants: which grant encloses a process, and which grants a user may release.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/core/allocation_request.hpp"
#include "gpualloc/core/ledger.hpp"

namespace gpualloc {

/// Returns the grant of the caller's nearest ancestor that holds one, or the grant whose marker it inherited,
/// or else the grant of its batch job. Skips grants that `excluded_requester` requested, and those that a
/// shell requested after starting the caller.
const Grant* find_enclosing_grant(const Ledger& ledger, const Caller& caller,
                                  ProcessId excluded_requester = {});

/// Returns the most recent grant of the batch job `job_id`.
const Grant* find_job_grant(const Ledger& ledger, std::string_view job_id);

/// Returns the most recent grant of `uid` that has `name` as its id or label.
const Grant* find_labelled_grant(const Ledger& ledger, unsigned uid, std::string_view name);

/// Returns the most recent grant that the same thread of `requester` received for `uid`. A non-empty `label`
/// must match. With `only_tentative`, all the grant's requesters must be tentative.
const Grant* find_previous_grant(const Ledger& ledger, unsigned uid, const Holder& requester,
                                 std::string_view label, bool only_tentative);

/// Returns the ids of the caller's grants that `requester` requested. If `is_job_script`, adds the grant that
/// any process of the caller's job created for that job.
std::vector<std::string> find_grants_by_requester(const Ledger& ledger, const Caller& caller,
                                                  ProcessId requester, bool is_job_script);

struct NamedGrants {
    std::vector<std::string> releasable_ids;
    const Grant* denied_grant = nullptr;  ///< a match that the user may not release
};

/// Finds the grants with the id or label `name`. A label is private to its user, except a batch job's id.
/// Root may release any grant, and other users their own unless a hook created it.
NamedGrants find_grants_by_name(const Ledger& ledger, unsigned uid, std::string_view name);

}  // namespace gpualloc
