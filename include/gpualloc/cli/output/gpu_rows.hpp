// Groups a node report by GPU, for the table, JSON and metrics of --status.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/alloc/node_report.hpp"

namespace gpualloc::cli {

/// If several apply to a GPU, it has the last of them.
enum class GpuState { free, shared, held, stray, drained, faulty, partitioned, excluded, gone };
constexpr int gpu_state_count = static_cast<int>(GpuState::gone) + 1;

/// The name in JSON and in metric labels.
std::string_view get_gpu_state_name(GpuState state);

struct GpuRow {
    int gpu_index = 0;
    const Gpu* gpu = nullptr;  ///< has default values if the GPU is granted but missing from the node
    GpuState state = GpuState::free;
    int granted_share = 0;
    std::vector<const Grant*> grants;  ///< each grant is followed by its steps
    std::vector<const GpuProcess*> strays;

    /// True if the GPU is granted, and the driver reports no compute process and no utilisation.
    [[nodiscard]] bool is_idle() const;
};

/// The rows point into `report`.
std::vector<GpuRow> make_gpu_rows(const alloc::NodeReport& report);

}  // namespace gpualloc::cli
