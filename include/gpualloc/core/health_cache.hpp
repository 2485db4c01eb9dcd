// Recent results of the probe, which let a call grant an idle GPU without starting the driver library.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gpualloc/core/node.hpp"

namespace gpualloc {

constexpr std::int64_t max_health_age_ms = 10'000;

/// The last result for one GPU.
struct HealthRecord {
    std::string gpu_id;
    std::int64_t time_ms = 0;         ///< since boot
    unsigned abnormal_end_count = 0;  ///< see Ledger::abnormal_end_counts
    bool is_faulty = false;           ///< a fault is never reused, so that a recovery is seen at once
    bool is_stalled = false;          ///< it did not respond in time
    bool may_be_lost = false;
    bool is_exclusive = false;
    bool has_unregistered_process = false;  ///< it had a compute process, but no GpuStatus::has_cuda_client

    [[nodiscard]] bool is_fresh(std::int64_t now_ms) const {
        return time_ms <= now_ms && now_ms - time_ms <= max_health_age_ms;
    }
    bool operator==(const HealthRecord&) const = default;
};

struct HealthCache {
    std::vector<HealthRecord> records;
    /// In this boot, the kernel has reported a CUDA client for a GPU on which the driver listed a process.
    bool is_client_list_confirmed = false;

    /// Keeps the newer record of each GPU.
    void merge(const HealthCache& other);
    bool operator==(const HealthCache&) const = default;
};

/// Returns the records of the GPUs that have GpuStatus::was_queried. `abnormal_end_counts` must have been
/// read before the probe.
HealthCache make_health_records(const Node& node, const std::vector<unsigned>& abnormal_end_counts,
                                std::int64_t now_ms);

/// Applies the records to the GPUs that have PendingQuery::health.
void apply_health_cache(const HealthCache& cache, std::int64_t now_ms, Node& node);

/// Restores PendingQuery::health for each GPU on which a job has ended abnormally since its cached result.
void discard_outdated_health(const std::vector<unsigned>& abnormal_end_counts, Node& node);

}  // namespace gpualloc
