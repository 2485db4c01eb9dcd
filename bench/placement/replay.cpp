#include "replay.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <climits>
#include <cmath>
#include <map>
#include <numeric>
#include <stdexcept>

namespace gpualloc::bench {

GpuList to_gpu_list(GpuMask mask) {
    GpuList gpus;
    for (; mask != 0; mask &= mask - 1) gpus.push_back(std::countr_zero(mask));
    return gpus;
}

GpuMask to_gpu_mask(const GpuList& gpus) {
    GpuMask mask = 0;
    for (const int gpu : gpus) mask |= 1U << gpu;
    return mask;
}

double Workload::get_arrival_rate(int gpu_count) const {
    return load * gpu_count * static_cast<double>(job_sizes.size()) /
           std::reduce(job_sizes.begin(), job_sizes.end());
}

std::vector<JobEvent> generate_events(const Workload& workload, int gpu_count, int job_count,
                                      RandomGenerator& rng) {
    const auto draw_exponential = [&] { return -std::log((static_cast<double>(rng()) + 1) / 0x1p32); };
    std::vector<JobEvent> events;
    std::multimap<double, JobEvent> running_jobs;  // by end time
    int free_count = gpu_count;
    double arrival_time = 0;
    double current_time = 0;  // later than arrival_time while a job waits in the queue
    for (int job_index = 0; job_index < job_count; ++job_index) {
        arrival_time += draw_exponential() / workload.get_arrival_rate(gpu_count);
        current_time = std::max(current_time, arrival_time);
        const int job_size = workload.job_sizes[draw_below(rng, static_cast<int>(workload.job_sizes.size()))];
        while (!running_jobs.empty()) {
            const auto [end_time, job] = *running_jobs.begin();
            const bool must_wait = workload.has_queue && free_count < job_size;
            if (end_time > current_time && !must_wait) break;
            running_jobs.erase(running_jobs.begin());
            current_time = std::max(current_time, end_time);
            free_count += job.gpu_count;
            events.push_back({job.job_index, 0});
        }
        if (free_count < job_size) continue;
        free_count -= job_size;
        events.push_back({job_index, job_size});
        running_jobs.emplace(current_time + draw_exponential(), events.back());
    }
    return events;
}

PlacementEvaluator::PlacementEvaluator(const Node& node)
    : min_link_strengths_(1U << node.gpus.size(), INT_MAX), best_strengths_(node.gpus.size() + 1) {
    for (GpuMask subset = 1; subset <= get_all_gpus(); ++subset) {
        const GpuMask other_gpus = subset & (subset - 1);
        int min_strength = min_link_strengths_[other_gpus];
        for (const int other_gpu : to_gpu_list(other_gpus)) {
            const Link link = node.links.get_link(std::countr_zero(subset), other_gpu);
            min_strength = std::min(
                min_strength, link.lane_count > 0 ? 100 * link.lane_count : static_cast<int>(link.path));
        }
        min_link_strengths_[subset] = min_strength;
        int& best_strength = best_strengths_[std::popcount(subset)];
        best_strength = std::max(best_strength, min_strength);
    }
}

bool PlacementEvaluator::is_suboptimal(GpuMask gpus) const {
    return min_link_strengths_[gpus] < best_strengths_[std::popcount(gpus)];
}

double replay_events(const std::vector<JobEvent>& events, const PlacementEvaluator& evaluator,
                     const Policy& policy) {
    std::vector<GpuMask> gpus_by_job(std::ranges::max(events, {}, &JobEvent::job_index).job_index + 1);
    GpuMask free_gpus = evaluator.get_all_gpus();
    int multi_gpu_count = 0;
    int suboptimal_count = 0;
    for (const auto [job_index, gpu_count] : events) {
        if (gpu_count == 0) {
            free_gpus |= gpus_by_job[job_index];
            continue;
        }
        const GpuMask gpus = policy(free_gpus, gpu_count);
        if (std::popcount(gpus) != gpu_count || (gpus & ~free_gpus) != 0) {
            throw std::logic_error(fmt::format("a policy returned the mask {:#b}, expected {} GPUs of {:#b}",
                                               gpus, gpu_count, free_gpus));
        }
        gpus_by_job[job_index] = gpus;
        free_gpus &= ~gpus;
        if (gpu_count > 1) ++multi_gpu_count;
        if (evaluator.is_suboptimal(gpus)) ++suboptimal_count;
    }
    return 100.0 * suboptimal_count / std::max(multi_gpu_count, 1);
}

}  // namespace gpualloc::bench
