// Collects the state of nodes for --status, --history and the scheduler's load reports.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "gpualloc/alloc/ledger_loader.hpp"
#include "gpualloc/alloc/node_context.hpp"
#include "gpualloc/core/gpu_process.hpp"
#include "gpualloc/core/ledger.hpp"
#include "gpualloc/gpu/discovery.hpp"
#include "gpualloc/store/history.hpp"

namespace gpualloc::alloc {

struct NodeReport {
    std::string name;
    Node node;
    Ledger ledger;  ///< aligned with `node`
    std::vector<GpuProcess> strays;
    bool is_verified = true;  ///< false for another node, whose holders and driver cannot be checked
    std::string problem;      ///< why the driver or the node's files could not be read

    /// True if the node's files could not be read, so that the other members are incomplete.
    [[nodiscard]] bool is_unreadable() const { return !is_verified && !problem.empty(); }
};

/// Reaps dead entries, probes the GPUs, and reports this node.
NodeReport read_node_report(NodeContext& context, gpu::ProbeLevel level,
                            MissingLedgerPolicy policy = MissingLedgerPolicy::reject);
/// Reports this node or, with `all_nodes`, every node that has files in the state directory, if there is one.
/// With `report_errors`, a failure to read this node gives an unreadable report instead of an exception.
std::vector<NodeReport> read_status_reports(NodeContext& context, bool all_nodes, bool report_errors);
/// Reaps dead entries, and then calls `visitor` for each ended grant, oldest first.
void read_grant_history(NodeContext& context, const std::function<void(const store::HistoryEntry&)>& visitor);

}  // namespace gpualloc::alloc
