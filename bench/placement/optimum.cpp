#include "optimum.hpp"

#include <algorithm>
#include <bit>
#include <deque>
#include <limits>
#include <map>
#include <numeric>
#include <set>

namespace gpualloc::bench {
namespace {

struct ArrivalTransition {
    int target_state;
    GpuMask allocated_gpus;
};

struct MarkovState {
    std::vector<int> departure_targets;
    /// The possible placements for each job size of the workload that fits.
    std::vector<std::vector<ArrivalTransition>> arrival_choices;
};

std::vector<MarkovState> enumerate_reachable_states(const PlacementEvaluator& evaluator,
                                                    const Workload& workload) {
    using RunningJobs = std::set<GpuMask>;
    std::deque<RunningJobs> jobs_by_state(1);  // a deque, because it grows while an element is referenced
    std::map<RunningJobs, int> state_indexes{{{}, 0}};
    // Returns the index of the state in which `job` has started or, if it is in `jobs`, has ended.
    const auto toggle_job = [&](RunningJobs jobs, GpuMask job) {
        if (jobs.erase(job) == 0) jobs.insert(job);
        const auto [entry, is_new] = state_indexes.try_emplace(jobs, jobs_by_state.size());
        if (is_new) jobs_by_state.push_back(jobs);
        return entry->second;
    };

    std::vector<MarkovState> states;
    while (states.size() < jobs_by_state.size()) {
        const RunningJobs& jobs = jobs_by_state[states.size()];
        MarkovState& state = states.emplace_back();
        for (const GpuMask job : jobs) state.departure_targets.push_back(toggle_job(jobs, job));
        const GpuMask free_gpus = evaluator.get_all_gpus() - std::reduce(jobs.begin(), jobs.end());
        for (const int job_size : workload.job_sizes) {
            if (job_size > std::popcount(free_gpus)) continue;
            auto& transitions = state.arrival_choices.emplace_back();
            for (GpuMask subset = free_gpus; subset != 0; subset = (subset - 1) & free_gpus) {
                if (std::popcount(subset) == job_size)
                    transitions.push_back({toggle_job(jobs, subset), subset});
            }
        }
    }
    return states;
}

/// Returns the minimum long-run rate of placements for which `has_cost` is true.
template <class Predicate>
double compute_min_cost_rate(const std::vector<MarkovState>& states, const Workload& workload, int gpu_count,
                             Predicate has_cost) {
    constexpr double tolerance = 1e-5;
    const double arrival_rate = workload.get_arrival_rate(gpu_count);
    const double rate_per_size = arrival_rate / static_cast<double>(workload.job_sizes.size());
    // Uniformization: the total transition rate of every state is below one per step.
    const double time_step = 1 / (arrival_rate + gpu_count + 1);
    std::vector<double> values(states.size());
    std::vector<double> drifts(states.size());
    while (true) {
        for (std::size_t index = 0; index < states.size(); ++index) {
            drifts[index] = 0;
            for (const int target : states[index].departure_targets)
                drifts[index] += values[target] - values[index];
            for (const auto& transitions : states[index].arrival_choices) {
                double min_value = std::numeric_limits<double>::max();
                for (const auto [target, allocated_gpus] : transitions) {
                    min_value = std::min(min_value, values[target] + (has_cost(allocated_gpus) ? 1 : 0));
                }
                drifts[index] += rate_per_size * (min_value - values[index]);
            }
        }
        const auto [lower_bound, upper_bound] = std::ranges::minmax(drifts);
        if (upper_bound - lower_bound < tolerance) return std::max(lower_bound, 0.0);
        for (std::size_t index = 0; index < states.size(); ++index)
            values[index] += time_step * drifts[index];
    }
}

}  // namespace

double compute_optimum_percent(const PlacementEvaluator& evaluator, const Workload& workload) {
    const int gpu_count = std::popcount(evaluator.get_all_gpus());
    const std::vector<MarkovState> states = enumerate_reachable_states(evaluator, workload);
    const auto is_suboptimal = [&](GpuMask gpus) { return evaluator.is_suboptimal(gpus); };
    const auto is_multi_gpu = [](GpuMask gpus) { return std::popcount(gpus) > 1; };
    return 100 * compute_min_cost_rate(states, workload, gpu_count, is_suboptimal) /
           compute_min_cost_rate(states, workload, gpu_count, is_multi_gpu);
}

}  // namespace gpualloc::bench
