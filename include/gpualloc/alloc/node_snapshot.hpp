// Reads the node's GPUs and their processes. This may take seconds, so it never runs under the ledger's lock.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "gpualloc/alloc/node_context.hpp"
#include "gpualloc/core/gpu_process.hpp"
#include "gpualloc/core/node.hpp"
#include "gpualloc/gpu/discovery.hpp"

namespace gpualloc::alloc {

struct NodeSnapshot {
    Node node;  ///< with the data file, the topology file and the drains applied
    std::vector<GpuProcess> gpu_processes;
    std::string warning;           ///< set if the driver hung or failed
    bool needs_inventory = false;  ///< see gpu::DiscoveryResult
};

/// A GPU that `level` does not query gets its status from the health cache. The results of a probe are added
/// to that cache; without `ledger` they serve only until a job on the GPU has ended abnormally in this boot.
NodeSnapshot read_node_snapshot(NodeContext& context, gpu::ProbeLevel level, const Ledger* ledger = nullptr);

/// Like read_node_snapshot, for a caller that will use the GPUs: also marks those that its cgroup denies.
/// `existing_grant` is the grant of `ledger` that the caller will be given. If it is null, GPUs must be
/// selected, and the snapshot has only gpu::ProbeLevel::files.
NodeSnapshot read_caller_snapshot(NodeContext& context, const Ledger& ledger, const Grant* existing_grant);

/// The probes of one attempt at an allocation. Together they end within gpu::max_probe_duration, and each
/// makes progress, so a caller can repeat them until it has no RejectionReason::needs_probe.
class NodeProber {
public:
    /// Keeps a reference to `context`. `marks_denied_gpus` is as for read_caller_snapshot.
    NodeProber(NodeContext& context, bool marks_denied_gpus)
        : context_(&context), marks_denied_gpus_(marks_denied_gpus) {}

    /// Returns a newer snapshot that has the inventory, and in which `gpus` of `node` have been queried,
    /// unless another call of the same user was probing. A wait for a GPU with PendingQuery::retry ends early
    /// if `should_cancel` returns true.
    NodeSnapshot probe_gpus(const Node& node, const GpuList& gpus, const Ledger& ledger,
                            const std::function<bool()>& should_cancel = {});

private:
    NodeContext* context_;
    bool marks_denied_gpus_;
    std::chrono::steady_clock::time_point deadline_ =
        std::chrono::steady_clock::now() + gpu::max_probe_duration;
    std::vector<std::string> queried_addresses_;  ///< accumulated, because process lists are not cached
    bool has_tried_lock_ = false;
};

/// Like read_node_snapshot, but does not open the state directory, so it uses no cache and applies no drains.
NodeSnapshot read_stateless_snapshot(NodeContext& context, gpu::ProbeLevel level);

}  // namespace gpualloc::alloc
