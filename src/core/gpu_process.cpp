// Compute processes on GPUs, and their attribution to grants.
#include "gpualloc/core/gpu_process.hpp"

#include <algorithm>

namespace gpualloc {

namespace {

bool belongs_to_grant(const GpuProcess& process, const Grant& grant) {
    if (!std::ranges::binary_search(grant.gpus, process.gpu_index)) return false;
    // An imported grant has no holders, so any process on its GPUs may be its own.
    if (grant.kind == GrantKind::imported || grant.has_marker(process.marker)) return true;
    if (process.job_controller_pid != 0) {
        const auto is_controller = [&](const Holder& holder) {
            return holder.process.pid == process.job_controller_pid;
        };
        if (std::ranges::any_of(grant.holders, is_controller)) return true;
    }
    // A container runtime's daemon starts the process, so nothing links it to the job that asked for it.
    if (process.is_in_container && started_before(grant.request_process, process.ancestry.front()))
        return true;
    return std::ranges::any_of(process.ancestry,
                               [&](ProcessId ancestor) { return grant.is_held_by(ancestor); });
}

}  // namespace

std::vector<GpuProcess> find_strays(const std::vector<GpuProcess>& processes, const Ledger& ledger) {
    std::vector<GpuProcess> strays;
    for (const GpuProcess& process : processes) {
        const auto is_owner = [&](const Grant& grant) { return belongs_to_grant(process, grant); };
        if (std::ranges::none_of(ledger.grants, is_owner)) strays.push_back(process);
    }
    return strays;
}

}  // namespace gpualloc
