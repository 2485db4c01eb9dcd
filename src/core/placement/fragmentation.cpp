// Estimates how much a placement fragments the node for later jobs.
#include "gpualloc/core/placement/fragmentation.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <utility>

namespace gpualloc::placement {
namespace {

constexpr int max_mask_cards = std::numeric_limits<CardMask>::digits;
/// Per size class. With more islands than this, one is nearly always free.
constexpr int max_islands = 48;
constexpr int max_clique_search_steps = 4'000;

// The weights and probabilities below were fitted to replays of bench/placement, whose results are
// insensitive to their exact values.
constexpr int max_modelled_job_size = 8;
/// Pairs of GPU count and weight, by ascending count.
constexpr std::array<std::pair<int, double>, 4> job_size_weights{
    {{2, 2.0}, {3, 1.0}, {4, 1.0}, {max_modelled_job_size, 0.5}}};
/// That an island with enough free GPUs still has them when the next job arrives.
constexpr double island_stays_free_probability = 0.8;
/// That a GPU in use has been released when the next job arrives.
constexpr double gpu_release_probability = 0.04;

CardMask get_card_bit(int card_index) {
    return CardMask{1} << card_index;
}

CardMask to_card_mask(const GpuList& gpus) {
    CardMask mask = 0;
    for (const int gpu : gpus) {
        if (gpu < max_mask_cards) mask |= get_card_bit(gpu);
    }
    return mask;
}

/// Finds islands as the maximal cliques in a graph of the allocatable cards. Edges are added strongest first,
/// until a clique of the requested size exists.
class IslandFinder {
public:
    IslandFinder(const Node& node, const AffinityMatrix& affinities) {
        const int gpu_count = std::min(max_mask_cards, static_cast<int>(node.gpus.size()));
        for (int card = 0; card < gpu_count; ++card) {
            const Gpu& gpu = node.gpus[card];
            if (gpu.is_excluded || gpu.is_partitioned || gpu.is_slice()) continue;
            for (CardMask remaining = vertices_; remaining != 0; remaining &= remaining - 1) {
                const int other_card = std::countr_zero(remaining);
                const int strength = affinities.get_affinity(card, other_card).get_link_strength();
                pending_edges_.push_back({strength, card, other_card});
            }
            vertices_ |= get_card_bit(card);
        }
        std::ranges::sort(pending_edges_, {}, &Edge::strength);
    }

    /// Edges are never removed, so `min_size` must not decrease between calls.
    std::vector<CardMask> find_islands(int min_size) {
        std::vector<CardMask> islands;
        while (true) {
            collect_cliques(min_size, 0, vertices_, 0, islands);
            if (!islands.empty() || pending_edges_.empty() || remaining_steps_ <= 0) return islands;
            add_strongest_edges();
        }
    }

private:
    struct Edge {
        int strength;
        int first_card;
        int second_card;
    };

    void add_strongest_edges() {
        const int strength = pending_edges_.back().strength;
        while (!pending_edges_.empty() && pending_edges_.back().strength == strength) {
            const Edge& edge = pending_edges_.back();
            neighbours_[edge.first_card] |= get_card_bit(edge.second_card);
            neighbours_[edge.second_card] |= get_card_bit(edge.first_card);
            pending_edges_.pop_back();
        }
    }

    /// The Bron-Kerbosch algorithm with a pivot. Appends to `cliques` the maximal cliques that extend
    /// `clique` with some of `candidates` and none of `excluded`.
    void collect_cliques(int min_size, CardMask clique, CardMask candidates, CardMask excluded,
                         std::vector<CardMask>& cliques) {
        if (--remaining_steps_ < 0) return;
        if (std::popcount(clique | candidates) < min_size || std::ssize(cliques) == max_islands) return;
        if ((candidates | excluded) == 0) {
            cliques.push_back(clique);
            return;
        }
        const int pivot = std::countr_zero(candidates | excluded);
        for (CardMask remaining = candidates & ~neighbours_[pivot]; remaining != 0;
             remaining &= remaining - 1) {
            const int card = std::countr_zero(remaining);
            collect_cliques(min_size, clique | get_card_bit(card), candidates & neighbours_[card],
                            excluded & neighbours_[card], cliques);
            candidates &= ~get_card_bit(card);
            excluded |= get_card_bit(card);
        }
    }

    CardMask vertices_ = 0;
    std::vector<Edge> pending_edges_;  ///< not yet in the graph; strongest last
    std::array<CardMask, max_mask_cards> neighbours_{};
    int remaining_steps_ = max_clique_search_steps;
};

}  // namespace

FragmentationModel::FragmentationModel(const Node& node, const AffinityMatrix& affinities,
                                       const GpuList& free_gpus)
    : free_cards_(to_card_mask(free_gpus)) {
    const auto card_count = std::ranges::count(node.gpus, false, &Gpu::is_slice);
    if (card_count > max_mask_cards) return;
    IslandFinder finder(node, affinities);
    for (const auto& [gpu_count, weight] : job_size_weights) {
        size_classes_.push_back({gpu_count, weight, finder.find_islands(gpu_count)});
    }
}

double FragmentationModel::estimate_fragmentation(const GpuList& chosen_gpus) const {
    // The first term is for the node as it is. The second is for when all other running jobs have ended.
    const CardMask chosen_cards = to_card_mask(chosen_gpus);
    return estimate_misfit_probability(free_cards_ & ~chosen_cards) +
           estimate_misfit_probability(~chosen_cards);
}

double FragmentationModel::estimate_misfit_probability(CardMask free_cards) const {
    double weighted_sum = 0;
    for (const auto& [gpu_count, weight, islands] : size_classes_) {
        // An island's deficit is the number of free GPUs that it lacks. Multiplying in order of deficit, and
        // not of island, gives symmetric placements the same floating-point rounding.
        std::array<int, max_modelled_job_size + 1> island_count_by_deficit{};
        for (const CardMask island : islands) {
            ++island_count_by_deficit[std::max(0, gpu_count - std::popcount(island & free_cards))];
        }

        double misfit_probability = 1;
        double deficit_release_probability = 1;
        for (int deficit = 0; deficit <= gpu_count; ++deficit) {
            const double fit_probability =
                deficit == 0 ? island_stays_free_probability : deficit_release_probability;
            for (int island = 0; island < island_count_by_deficit[deficit]; ++island) {
                misfit_probability *= 1 - fit_probability;
            }
            deficit_release_probability *= gpu_release_probability;
        }
        weighted_sum += weight * misfit_probability;
    }
    return weighted_sum;
}

}  // namespace gpualloc::placement
