// Selects the GPUs for a request from the node or from a parent grant.
#pragma once

#include <ctime>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "gpualloc/core/gpu_pool.hpp"
#include "gpualloc/core/rejection.hpp"
#include "gpualloc/core/wait_queue.hpp"

namespace gpualloc {

/// What a decision needs to know about the running system, besides the node and the ledger.
struct RuntimeState {
    std::time_t now = 0;
    std::vector<GpuProcess> strays;
    StoppedWaiters stopped_waiters;
    /// The running processes that the requester started after it received its previous grant.
    std::vector<Holder> users_of_previous_grant;
    /// Set if a request that cannot be granted yet is to be queued.
    std::optional<std::string> wake_address;
    /// HOOKS=yes, and the caller is not root.
    bool is_node_reserved_for_hooks = false;
};

struct GpuSelection {
    GpuList gpus;
    GpuList free_gpus;                         ///< the unused GPUs before the selection
    std::vector<UnavailableGpu> skipped_gpus;  ///< those that were out of service
};

using SelectionResult = std::variant<GpuSelection, Rejection>;

/// Selects GPUs for all `requests` or for none, from `parent` or, if that is null, from the node. Leaves
/// enough for the waiters that precede `queued_process`; with nullopt, ignores the queue. Never selects a GPU
/// that has a PendingQuery: the result is then RejectionReason::needs_probe.
SelectionResult select_gpus(const Node& node, const Ledger& ledger, const Grant* parent,
                            const std::vector<GpuRequest>& requests, std::optional<ProcessId> queued_process,
                            const RuntimeState& runtime);

}  // namespace gpualloc
