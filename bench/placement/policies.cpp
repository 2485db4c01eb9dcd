#include "policies.hpp"

#include <bit>
#include <unordered_map>

#include "gpualloc/core/placement/placement.hpp"

namespace gpualloc::bench {
namespace {

GpuMask get_lowest_bit(GpuMask gpus) {
    return gpus & ~(gpus - 1);
}

GpuMask make_memo_key(GpuMask free_gpus, int count) {
    return free_gpus | (static_cast<GpuMask>(count) << max_replay_gpus);
}

/// `policy` must be deterministic.
Policy memoize_policy(Policy policy) {
    return [policy = std::move(policy), results = std::unordered_map<GpuMask, GpuMask>()](GpuMask free_gpus,
                                                                                          int count) mutable {
        GpuMask& result = results[make_memo_key(free_gpus, count)];
        if (result == 0) result = policy(free_gpus, count);
        return result;
    };
}

/// Finds the same partition as an exhaustive search in lexicographic order, by dynamic programming over
/// subsets.
class PartitionPolicy {
public:
    explicit PartitionPolicy(const Node& node) : subset_scores_(1U << node.gpus.size()) {
        for (GpuMask subset = 1; subset < subset_scores_.size(); ++subset) {
            const GpuMask other_gpus = subset - get_lowest_bit(subset);
            subset_scores_[subset] = subset_scores_[other_gpus];
            for (const int other_gpu : to_gpu_list(other_gpus)) {
                const Link link = node.links.get_link(std::countr_zero(subset), other_gpu);
                subset_scores_[subset] += (10 * static_cast<int>(link.path)) + (100 * link.lane_count);
            }
        }
    }

    GpuMask operator()(GpuMask free_gpus, int count) {
        GpuMask best_subset = 0;
        while (free_gpus != 0) {
            const GpuMask subset = find_best_partition(free_gpus, count).first_subset;
            const bool is_better = best_subset == 0 || subset_scores_[subset] > subset_scores_[best_subset];
            if (std::popcount(subset) == count && is_better) best_subset = subset;
            free_gpus -= subset;
        }
        return best_subset;
    }

private:
    struct Partition {
        int score = -1;
        GpuMask first_subset = 0;  ///< the one that contains the lowest GPU
    };

    Partition find_best_partition(GpuMask gpus, int count) {
        if (gpus == 0) return {0, 0};
        Partition& best_partition = best_partitions_[make_memo_key(gpus, count)];
        if (best_partition.first_subset == 0) {
            const GpuMask lowest_gpu = get_lowest_bit(gpus);
            search_first_subsets(gpus, count, lowest_gpu, gpus - lowest_gpu, best_partition);
        }
        return best_partition;
    }

    /// Evaluates each first subset that extends `subset` with some of `candidates`. One subset of a partition
    /// may be smaller than `count`, and holds the remainder.
    void search_first_subsets(GpuMask gpus, int count, GpuMask subset, GpuMask candidates,
                              Partition& best_partition) {
        const int subset_size = std::popcount(subset);
        while (subset_size < count && candidates != 0) {
            const GpuMask next_gpu = get_lowest_bit(candidates);
            candidates -= next_gpu;
            search_first_subsets(gpus, count, subset | next_gpu, candidates, best_partition);
        }
        if (subset_size != count && subset_size != std::popcount(gpus) % count) return;
        const int score = subset_scores_[subset] + find_best_partition(gpus - subset, count).score;
        if (score > best_partition.score) best_partition = {score, subset};
    }

    std::vector<int> subset_scores_;  ///< by GpuMask
    std::unordered_map<GpuMask, Partition> best_partitions_;
};

}  // namespace

Policy make_random_policy() {
    return [rng = RandomGenerator(1)](GpuMask free_gpus, int count) mutable {
        GpuList gpus = to_gpu_list(free_gpus);
        while (std::ssize(gpus) > count)
            gpus.erase(gpus.begin() + draw_below(rng, static_cast<int>(gpus.size())));
        return to_gpu_mask(gpus);
    };
}

Policy make_first_fit_policy() {
    return [](GpuMask free_gpus, int count) {
        GpuList gpus = to_gpu_list(free_gpus);
        gpus.resize(count);
        return to_gpu_mask(gpus);
    };
}

Policy make_nvidia_policy(const Node& node) {
    return memoize_policy(PartitionPolicy(node));
}

Policy make_gpualloc_policy(const Node& node) {
    return memoize_policy([&node](GpuMask free_gpus, int count) {
        const GpuList gpus = to_gpu_list(free_gpus);
        return to_gpu_mask(placement::find_best_placement(node, gpus, gpus, count));
    });
}

}  // namespace gpualloc::bench
