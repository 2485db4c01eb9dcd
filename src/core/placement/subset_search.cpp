// Searches for the best-connected subsets of a list of GPUs.
#include "gpualloc/core/placement/subset_search.hpp"

#include <algorithm>
#include <span>
#include <utility>

namespace gpualloc::placement {
namespace {

// One step evaluates one pair of GPUs.
constexpr int max_greedy_steps = 150'000;
constexpr int max_branch_steps = 16'000;
constexpr int max_tied_subsets = 128;

/// A GPU that can be added to a subset, with its links to the GPUs that are already in that subset.
struct SubsetExtension {
    int gpu = 0;
    int min_link_strength = std::numeric_limits<int>::max();
    Affinity added_affinity;
};

/// The minimum link strength and the total lane count. Greater is better.
using SubsetScore = std::pair<int, int>;

SubsetScore get_subset_score(const GpuSubset& subset) {
    return {subset.min_link_strength, subset.total_affinity.lane_count};
}

void extend_subset(GpuSubset& subset, const SubsetExtension& extension) {
    subset.gpus.push_back(extension.gpu);
    subset.min_link_strength = std::min(subset.min_link_strength, extension.min_link_strength);
    subset.total_affinity += extension.added_affinity;
}

class SubsetSearch {
public:
    SubsetSearch(const AffinityMatrix& affinities, const GpuList& candidates, int subset_size)
        : affinities_(affinities),
          subset_size_(subset_size),
          equivalent_predecessors_(candidates.back() + 1, -1) {
        for (const int gpu : candidates) {
            if (!candidates_.empty() && affinities.are_equivalent(candidates_.back().gpu, gpu)) {
                equivalent_predecessors_[gpu] = candidates_.back().gpu;
            } else {
                seed_indexes_.push_back(static_cast<int>(candidates_.size()));
            }
            candidates_.push_back({gpu});
        }
    }

    std::vector<GpuSubset> run() && {
        if (seed_indexes_.size() == 1) return {build_lowest_subset()};
        run_greedy_phase();
        if (subset_size_ > 1) run_branch_and_bound();
        return std::move(best_subsets_);
    }

private:
    /// Returns `extension` as it is after `added_gpu` has been added to the subset.
    [[nodiscard]] SubsetExtension update_extension(SubsetExtension extension, int added_gpu) const {
        const Affinity affinity = affinities_.get_affinity(added_gpu, extension.gpu);
        extension.min_link_strength = std::min(extension.min_link_strength, affinity.get_link_strength());
        extension.added_affinity += affinity;
        return extension;
    }

    /// Adds `subset` to the results unless they are better, and discards them if they are worse.
    void record_subset(const GpuSubset& subset) {
        if (!best_subsets_.empty()) {
            const SubsetScore best_score = get_subset_score(best_subsets_[0]);
            if (get_subset_score(subset) < best_score) return;
            if (get_subset_score(subset) > best_score) {
                best_subsets_.clear();
                remaining_ties_ = max_tied_subsets;
            }
        }
        best_subsets_.push_back(subset);
        std::ranges::sort(best_subsets_.back().gpus);
        --remaining_ties_;
    }

    /// Requires that all candidates are equivalent. All pairs then have the same affinity, so one running
    /// extension serves for every GPU.
    [[nodiscard]] GpuSubset build_lowest_subset() const {
        GpuSubset subset;
        SubsetExtension extension;
        for (const SubsetExtension& candidate : std::span(candidates_).first(subset_size_)) {
            extension.gpu = candidate.gpu;
            if (!subset.gpus.empty()) extension = update_extension(extension, subset.gpus.back());
            extend_subset(subset, extension);
        }
        return subset;
    }

    /// Builds a subset from as many evenly spaced seeds as max_greedy_steps allows.
    void run_greedy_phase() {
        const int seed_count = static_cast<int>(seed_indexes_.size());
        const int steps_per_subset = subset_size_ * static_cast<int>(candidates_.size());
        const int subset_count = std::clamp(max_greedy_steps / steps_per_subset, 1, seed_count);
        for (int index = 0; index < subset_count; ++index) {
            record_subset(build_greedy_subset(seed_indexes_[index * seed_count / subset_count]));
        }
    }

    /// Starts with the candidate at `seed_index`, and repeatedly adds the best-connected remaining one.
    [[nodiscard]] GpuSubset build_greedy_subset(int seed_index) const {
        GpuSubset subset;
        std::vector<SubsetExtension> extensions = candidates_;
        const auto get_priority = [&](const SubsetExtension& extension) {
            return std::pair(std::min(subset.min_link_strength, extension.min_link_strength),
                             extension.added_affinity);
        };
        auto selected = extensions.begin() + seed_index;
        while (true) {
            extend_subset(subset, *selected);
            if (std::ssize(subset.gpus) == subset_size_) return subset;
            extensions.erase(selected);
            for (SubsetExtension& extension : extensions)
                extension = update_extension(extension, subset.gpus.back());
            selected = std::ranges::max_element(extensions, {}, get_priority);
        }
    }

    /// Requires a result from the greedy phase, which is the initial bound.
    void run_branch_and_bound() {
        for (const int seed_index : seed_indexes_) {
            for (const SubsetExtension& other : std::span(candidates_).subspan(seed_index + 1)) {
                const Affinity affinity = affinities_.get_affinity(candidates_[seed_index].gpu, other.gpu);
                max_pair_lane_count_ = std::max(max_pair_lane_count_, affinity.lane_count);
            }
        }
        remaining_ties_ = max_tied_subsets;
        extension_buffers_.resize(subset_size_);
        GpuSubset empty_subset;
        branch_on_extensions(empty_subset, candidates_);
    }

    /// Tries each of `extensions` as the next GPU of `subset`. Restores `subset` before it returns.
    void branch_on_extensions(GpuSubset& subset, std::span<const SubsetExtension> extensions) {
        const int missing_count = subset_size_ - static_cast<int>(subset.gpus.size());
        const int saved_link_strength = subset.min_link_strength;
        const Affinity saved_affinity = subset.total_affinity;
        for (; std::ssize(extensions) >= missing_count && remaining_steps_ > 0;
             extensions = extensions.subspan(1)) {
            // Symmetry breaking: a GPU is added only directly after its equivalent predecessor.
            const int predecessor = equivalent_predecessors_[extensions[0].gpu];
            if (predecessor >= 0 && (subset.gpus.empty() || subset.gpus.back() != predecessor)) continue;
            extend_subset(subset, extensions[0]);
            complete_subset(subset, extensions.subspan(1), missing_count - 1);
            subset.gpus.pop_back();
            subset.min_link_strength = saved_link_strength;
            subset.total_affinity = saved_affinity;
        }
    }

    /// Continues the search after a GPU was added to `subset`. Prunes it if its upper bound is too low.
    void complete_subset(GpuSubset& subset, std::span<const SubsetExtension> extensions, int missing_count) {
        --remaining_steps_;
        if (missing_count == 0) {
            if (is_score_acceptable(get_subset_score(subset))) record_subset(subset);
            return;
        }
        std::vector<SubsetExtension>& viable_extensions = extension_buffers_[missing_count];
        viable_extensions.clear();
        int max_added_lane_count = 0;
        for (const SubsetExtension& previous : extensions) {
            const SubsetExtension extension = update_extension(previous, subset.gpus.back());
            if (extension.min_link_strength < best_subsets_[0].min_link_strength) continue;
            viable_extensions.push_back(extension);
            max_added_lane_count = std::max(max_added_lane_count, extension.added_affinity.lane_count);
        }
        remaining_steps_ -= static_cast<int>(extensions.size());

        const int missing_pair_count = missing_count * (missing_count - 1) / 2;
        const int lane_count_bound = subset.total_affinity.lane_count +
                                     (missing_count * max_added_lane_count) +
                                     (missing_pair_count * max_pair_lane_count_);
        if (is_score_acceptable({subset.min_link_strength, lane_count_bound}))
            branch_on_extensions(subset, viable_extensions);
    }

    [[nodiscard]] bool is_score_acceptable(SubsetScore score) const {
        const SubsetScore best_score = get_subset_score(best_subsets_[0]);
        return remaining_ties_ > 0 ? score >= best_score : score > best_score;
    }

    const AffinityMatrix& affinities_;
    int subset_size_;
    /// Every candidate, as an extension of the empty subset.
    std::vector<SubsetExtension> candidates_;
    /// By GPU index: the preceding candidate if the two are equivalent, otherwise -1.
    std::vector<int> equivalent_predecessors_;
    /// The index in candidates_ of the first of each run of equivalent GPUs.
    std::vector<int> seed_indexes_;
    int max_pair_lane_count_ = 0;

    /// One per recursion depth, reused to avoid allocations.
    std::vector<std::vector<SubsetExtension>> extension_buffers_;
    std::vector<GpuSubset> best_subsets_;
    int remaining_ties_ = 0;
    int remaining_steps_ = max_branch_steps;
};

}  // namespace

std::vector<GpuSubset> find_best_subsets(const AffinityMatrix& affinities, const GpuList& candidates,
                                         int count) {
    return SubsetSearch(affinities, candidates, count).run();
}

}  // namespace gpualloc::placement
