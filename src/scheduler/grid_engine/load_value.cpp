// Computes the value that the load sensor reports for a GPU resource.
#include "gpualloc/scheduler/grid_engine/load_value.hpp"

#include <algorithm>

#include "gpualloc/core/gpu_pool.hpp"
#include "gpualloc/scheduler/grid_engine/capacity.hpp"

namespace gpualloc::grid_engine {

std::int64_t compute_load_value(const Resource& resource, const Node& node, const Ledger& ledger,
                                const std::vector<GpuProcess>& strays) {
    const GpuList gpus = get_resource_gpus(resource, node);
    const GpuPool pool(node, ledger, nullptr, strays);
    // The scheduler has debited the GPUs of its own jobs, but not those of shells and commands.
    const bool is_granted_outside_scheduler = std::ranges::any_of(ledger.grants, [&](const Grant& grant) {
        return grant.parent_id.empty() && grant.kind == GrantKind::user &&
               std::ranges::find_first_of(grant.gpus, gpus) != grant.gpus.end();
    });
    if (!is_granted_outside_scheduler && pool.filter_in_service(gpus) == gpus)
        return std::ssize(gpus) * shares_per_gpu;

    std::int64_t free_shares = 0;
    for (const int gpu_index : gpus) free_shares += pool.get_free_share(gpu_index);
    return free_shares;
}

}  // namespace gpualloc::grid_engine
