// Recent results of the probe, which let a call grant an idle GPU without starting the driver library.
#include "gpualloc/core/health_cache.hpp"

#include <algorithm>

namespace gpualloc {

namespace {

unsigned get_abnormal_end_count(const std::vector<unsigned>& counts, int gpu_index) {
    return gpu_index < std::ssize(counts) ? counts[gpu_index] : 0;
}

/// The versions of NVIDIA's kernel module that are known to list each GPU that has a CUDA client.
bool is_client_list_known_reliable(int driver_version) {
    return driver_version >= 510 && driver_version <= 580;
}

}  // namespace

void HealthCache::merge(const HealthCache& other) {
    is_client_list_confirmed |= other.is_client_list_confirmed;
    for (const HealthRecord& record : other.records) {
        const auto existing = std::ranges::find(records, record.gpu_id, &HealthRecord::gpu_id);
        if (existing == records.end()) {
            records.push_back(record);
        } else if (record.time_ms >= existing->time_ms) {
            *existing = record;
        }
    }
}

HealthCache make_health_records(const Node& node, const std::vector<unsigned>& abnormal_end_counts,
                                std::int64_t now_ms) {
    HealthCache cache;
    for (int index = 0; index < std::ssize(node.gpus); ++index) {
        const GpuStatus& status = node.gpus[index].status;
        if (!status.was_queried || node.gpus[index].id.empty()) continue;
        const bool has_process = !status.compute_pids.empty();
        const bool has_client = status.has_cuda_client.value_or(false);
        cache.is_client_list_confirmed |= has_process && has_client;
        cache.records.push_back({.gpu_id = node.gpus[index].id,
                                 .time_ms = now_ms,
                                 .abnormal_end_count = get_abnormal_end_count(abnormal_end_counts, index),
                                 .is_faulty = !status.fault.empty(),
                                 .is_stalled = status.pending_query == PendingQuery::retry,
                                 .may_be_lost = status.may_be_lost || status.is_lost,
                                 .is_exclusive = status.is_exclusive,
                                 .has_unregistered_process = has_process && !has_client});
    }
    return cache;
}

void apply_health_cache(const HealthCache& cache, std::int64_t now_ms, Node& node) {
    const bool trusts_client_list =
        cache.is_client_list_confirmed || is_client_list_known_reliable(node.driver_version);
    for (Gpu& gpu : node.gpus) {
        GpuStatus& status = gpu.status;
        if (status.pending_query != PendingQuery::health) continue;
        const auto record = std::ranges::find(cache.records, gpu.id, &HealthRecord::gpu_id);
        if (record == cache.records.end()) continue;
        // This does not expire, because a call that only reports an existing grant does not probe.
        status.may_be_lost = record->may_be_lost;
        if (!record->is_fresh(now_ms)) continue;

        if (record->is_stalled) {
            status.fault = "state unknown: it did not respond to a recent query";
            status.pending_query = PendingQuery::retry;
        } else if (!record->is_faulty) {
            const bool is_idle =
                trusts_client_list && status.has_cuda_client == false && !record->has_unregistered_process;
            status.pending_query = is_idle ? PendingQuery::none : PendingQuery::processes;
            status.is_exclusive = record->is_exclusive;
            status.cached_abnormal_end_count = record->abnormal_end_count;
        }
    }
}

void discard_outdated_health(const std::vector<unsigned>& abnormal_end_counts, Node& node) {
    for (int index = 0; index < std::ssize(node.gpus); ++index) {
        GpuStatus& status = node.gpus[index].status;
        const unsigned count = get_abnormal_end_count(abnormal_end_counts, index);
        if (status.cached_abnormal_end_count.value_or(count) != count && !status.access_denied)
            status.pending_query = PendingQuery::health;
    }
}

}  // namespace gpualloc
