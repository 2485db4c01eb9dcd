// Groups a node report by GPU, for the table, JSON and metrics of --status.
#include "gpualloc/cli/output/gpu_rows.hpp"

#include <algorithm>
#include <array>
#include <unordered_map>

namespace gpualloc::cli {
namespace {

GpuState compute_gpu_state(const GpuRow& row) {
    const Gpu& gpu = *row.gpu;
    if (gpu.is_excluded) return GpuState::excluded;
    if (gpu.is_partitioned) return GpuState::partitioned;
    if (!gpu.status.fault.empty()) return GpuState::faulty;
    if (gpu.drain_reason) return GpuState::drained;
    if (!row.strays.empty()) return GpuState::stray;
    if (row.granted_share <= 0) return GpuState::free;
    const bool can_be_shared = row.granted_share < shares_per_gpu && !gpu.status.is_exclusive;
    return can_be_shared ? GpuState::shared : GpuState::held;
}

/// Returns the grants in depth-first order. It is iterative because users control the depth of the tree.
std::vector<const Grant*> list_grants_depth_first(const Ledger& ledger) {
    std::unordered_map<std::string_view, std::vector<const Grant*>> grants_by_parent;
    for (const Grant& grant : ledger.grants) grants_by_parent[grant.parent_id].push_back(&grant);

    std::vector<const Grant*> ordered_grants;
    const std::vector<const Grant*>& root_grants = grants_by_parent[""];
    std::vector<const Grant*> stack(root_grants.rbegin(), root_grants.rend());
    while (!stack.empty()) {
        const Grant* grant = stack.back();
        stack.pop_back();
        ordered_grants.push_back(grant);
        if (const auto steps = grants_by_parent.find(grant->id); steps != grants_by_parent.end()) {
            stack.insert(stack.end(), steps->second.rbegin(), steps->second.rend());
        }
    }
    return ordered_grants;
}

}  // namespace

std::string_view get_gpu_state_name(GpuState state) {
    constexpr std::array<std::string_view, gpu_state_count> names{
        "free", "shared", "held", "stray", "drained", "faulty", "partitioned", "excluded", "gone"};
    return names.at(static_cast<std::size_t>(state));
}

bool GpuRow::is_idle() const {
    const GpuStatus& status = gpu->status;
    const bool was_probed = status.utilisation_percent || status.used_memory_mib;
    return granted_share > 0 && was_probed && status.fault.empty() && status.compute_pids.empty() &&
           status.utilisation_percent.value_or(0) == 0;
}

std::vector<GpuRow> make_gpu_rows(const alloc::NodeReport& report) {
    static const Gpu missing_gpu;
    const auto present_count = static_cast<int>(report.node.gpus.size());
    const GpuList granted_gpus = report.ledger.get_granted_gpus();
    std::vector<GpuRow> rows(std::max(present_count, granted_gpus.empty() ? 0 : granted_gpus.back() + 1));

    for (const Grant* grant : list_grants_depth_first(report.ledger)) {
        for (const int gpu_index : grant->gpus) {
            GpuRow& row = rows[gpu_index];
            row.grants.push_back(grant);
            if (grant->parent_id.empty()) {
                row.granted_share = std::min(row.granted_share + grant->share, shares_per_gpu);
            }
        }
    }
    for (const GpuProcess& stray : report.strays) rows[stray.gpu_index].strays.push_back(&stray);
    for (int gpu_index = 0; gpu_index < std::ssize(rows); ++gpu_index) {
        GpuRow& row = rows[gpu_index];
        const bool is_present = gpu_index < present_count;
        row.gpu_index = gpu_index;
        row.gpu = is_present ? &report.node.gpus[gpu_index] : &missing_gpu;
        row.state = is_present || !report.is_verified ? compute_gpu_state(row) : GpuState::gone;
    }
    std::erase_if(rows,
                  [&](const GpuRow& row) { return row.gpu_index >= present_count && row.grants.empty(); });
    return rows;
}

}  // namespace gpualloc::cli
