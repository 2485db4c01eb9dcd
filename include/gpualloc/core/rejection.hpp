// Why a request was not granted, as data. alloc/rejection_message formats it for users.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpualloc/base/error.hpp"
#include "gpualloc/core/gpu_pool.hpp"
#include "gpualloc/core/gpu_request.hpp"
#include "gpualloc/core/ledger.hpp"
#include "gpualloc/core/node.hpp"

namespace gpualloc {

enum class RejectionReason {
    gpus_unavailable,  ///< the GPUs exist, but are granted, out of service or reserved for earlier waiters
    exceeds_capacity,  ///< the node or the parent grant has too few GPUs that pass the filter
    driver_missing,    ///< a batch job needs GPUs, and the node shows none
    driver_failed,     ///< the node seems to have too few GPUs, but has a Node::inventory_error
    needs_probe,      ///< the decision depends on GPUs with a PendingQuery; never returned by alloc::allocate
    multiple_slices,  ///< the driver lets a process use only one MIG slice
    user_limit,       ///< the user has max_entries_per_user grants and waiters
    hooks_only,       ///< HOOKS=yes, and the caller is not in a batch job
    grant_is_empty,   ///< the request was for the enclosing grant, which has no GPUs
    holder_exited,    ///< the intended holder exited while the request waited

};

/// The part of a grant that a message needs.
struct BlockingGrant {
    std::string id;
    GpuList gpus;
    int share = shares_per_gpu;
    unsigned uid = unknown_uid;
};

struct Rejection {
    RejectionReason reason = RejectionReason::gpus_unavailable;
    std::vector<GpuRequest> requests;
    std::string job_id;           ///< set if `requests` are those of a batch job
    std::optional<Grant> parent;  ///< the grant from which the GPUs were requested; nullopt for the node
    Node node;                    ///< set by alloc::allocate
    bool has_waited = false;      ///< set by alloc::allocate if the request had a deadline

    // For exceeds_capacity.
    GpuList pool_gpus;
    int pool_share = shares_per_gpu;

    // For gpus_unavailable.
    GpuList candidate_gpus;
    int free_count = 0;
    bool too_few_in_service = false;
    std::vector<BlockingGrant> blocking_grants;
    std::vector<UnavailableGpu> unavailable_gpus;
    std::string earlier_waiter_id;  ///< the first waiter for which candidates are reserved

    // For needs_probe.
    GpuList gpus_to_probe;

    [[nodiscard]] ErrorCode get_error_code() const;
};

/// Returns the children of `parent_id` that hold any of `gpus`.
std::vector<BlockingGrant> find_blocking_grants(const Ledger& ledger, const std::string& parent_id,
                                                const GpuList& gpus);

}  // namespace gpualloc
