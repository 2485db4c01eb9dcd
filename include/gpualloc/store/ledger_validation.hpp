// The constraints on a ledger's values. The parser applies them record by record and the serializer to the
// whole ledger, so that a ledger that was written can always be read. Each function throws ParseError.
#pragma once

#include <memory_resource>
#include <string>
#include <unordered_set>

#include "gpualloc/core/ledger.hpp"

namespace gpualloc::store {

/// Give it a monotonic_buffer_resource to avoid one allocation per grant.
using GrantIdSet = std::pmr::unordered_set<std::string>;

bool is_valid_share(int share);
bool is_valid_exit_status(int exit_status);

/// Checks the fields of the NODE record.
void validate_node_record(const Ledger& ledger);
/// Checks the id and GPUs of `grant`, and adds the id to `ids`, which holds those of the preceding grants.
void register_grant(const Grant& grant, GrantIdSet& ids);
/// Checks the values of the STAMP and ABOUT records. Call it after register_grant.
void validate_grant_details(const Grant& grant, const GrantIdSet& ids);
/// Checks that the grant has a holder or a liveness file, unless it is imported.
void validate_grant_liveness(const Grant& grant);
void validate_holder(const Holder& holder);
void validate_waiter(const Waiter& waiter);

/// Applies all of the above.
void validate_ledger(const Ledger& ledger);

}  // namespace gpualloc::store
