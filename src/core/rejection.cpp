// Why a request was not granted, as data.
#include "gpualloc/core/rejection.hpp"

#include <algorithm>

namespace gpualloc {

ErrorCode Rejection::get_error_code() const {
    switch (reason) {
        case RejectionReason::gpus_unavailable:
        case RejectionReason::driver_missing:
        case RejectionReason::driver_failed:
        case RejectionReason::needs_probe:
        case RejectionReason::user_limit:
        case RejectionReason::holder_exited: return ErrorCode::temporarily_unavailable;
        case RejectionReason::hooks_only: return ErrorCode::permission_denied;
        case RejectionReason::exceeds_capacity:
        case RejectionReason::multiple_slices:
        case RejectionReason::grant_is_empty: break;
    }
    return ErrorCode::unsatisfiable;
}

std::vector<BlockingGrant> find_blocking_grants(const Ledger& ledger, const std::string& parent_id,
                                                const GpuList& gpus) {
    const auto is_listed = [&](int index) { return std::ranges::binary_search(gpus, index); };
    std::vector<BlockingGrant> blocking_grants;
    for (const Grant& grant : ledger.grants) {
        if (grant.parent_id == parent_id && std::ranges::any_of(grant.gpus, is_listed)) {
            blocking_grants.push_back({grant.id, grant.gpus, grant.share, grant.uid});
        }
    }
    return blocking_grants;
}

}  // namespace gpualloc
