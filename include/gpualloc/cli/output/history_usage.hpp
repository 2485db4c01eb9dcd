// The input of the --history views, and the per-user totals that they end with.
#pragma once

#include <cstddef>
#include <functional>
#include <map>

#include "gpualloc/store/history.hpp"

namespace gpualloc::cli {

using HistoryVisitor = std::function<void(const store::HistoryEntry&)>;
/// Calls its argument for each entry, oldest first, so that the history is never all in memory.
using HistoryReader = std::function<void(const HistoryVisitor&)>;

struct UserUsage {
    std::size_t grant_count = 0;
    double exact_gpu_hours = 0;
    double inexact_gpu_hours = 0;  ///< an upper bound for the grants whose end was detected later

    void add_entry(const store::HistoryEntry& entry) {
        ++grant_count;
        if (entry.start_time == 0 || entry.end_time < entry.start_time) return;
        const double gpu_amount = static_cast<double>(entry.gpus.size()) * entry.share / shares_per_gpu;
        const double gpu_hours = gpu_amount * static_cast<double>(entry.end_time - entry.start_time) / 3600;
        (entry.has_inexact_end() ? inexact_gpu_hours : exact_gpu_hours) += gpu_hours;
    }

    [[nodiscard]] double get_max_gpu_hours() const { return exact_gpu_hours + inexact_gpu_hours; }
};

using UsageByUid = std::map<unsigned, UserUsage>;

}  // namespace gpualloc::cli
