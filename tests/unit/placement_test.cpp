// Tests which GPUs find_best_placement selects, and how explain_placement describes the result.
#include "gpualloc/core/placement/placement.hpp"

#include <algorithm>
#include <bit>
#include <climits>
#include <numeric>
#include <random>

#include "catch.hpp"
#include "gpualloc/alloc/placement_explanation.hpp"

namespace gpualloc::placement {
namespace {

/// `get_link` is called with two card indexes, the lower one first.
template <class GetLink>
Node make_linked_node(int card_count, GetLink get_link) {
    Node node{.gpus = std::vector<Gpu>(card_count), .links = LinkMatrix(card_count)};
    for (int second = 0; second < card_count; ++second) {
        for (int first = 0; first < second; ++first)
            node.links.set_link(first, second, get_link(first, second));
    }
    return node;
}

Node make_node_without_topology(int card_count) {
    return {.gpus = std::vector<Gpu>(card_count)};
}

/// Four cards, with NVLinks between 0 and 2 and between 1 and 3.
Node make_nvlink_pairs_node() {
    return make_linked_node(4, [](int first, int second) {
        return second - first == 2 ? Link{PciePath::node, 4} : Link{PciePath::node};
    });
}

Node make_islands_node(int card_count, int island_size) {
    return make_linked_node(card_count, [=](int first, int second) {
        return Link{first / island_size == second / island_size ? PciePath::pix : PciePath::sys};
    });
}

Node make_partitioned_node(int card_count, int slices_per_card) {
    Node node = make_islands_node(card_count, 2);
    for (int card = 0; card < card_count; ++card) {
        node.gpus[card].is_partitioned = true;
        node.gpus.insert(node.gpus.end(), slices_per_card, Gpu{.card_index = card});
    }
    return node;
}

GpuList make_index_range(int first, int count) {
    GpuList indexes(count);
    std::iota(indexes.begin(), indexes.end(), first);
    return indexes;
}

/// Every free GPU is a candidate.
GpuList place_on_free_gpus(const Node& node, const GpuList& free_gpus, int count) {
    return find_best_placement(node, free_gpus, free_gpus, count);
}

/// Returns the strength of the weakest link and the total lane count, without using the code under test.
std::pair<int, int> compute_reference_score(const Node& node, const GpuList& gpus) {
    int min_strength = INT_MAX;
    int lane_count = 0;
    for (const int first : gpus) {
        for (const int second : gpus) {
            if (first >= second) continue;
            const Link link = node.links.get_link(first, second);
            min_strength = std::min(
                min_strength, link.lane_count > 0 ? 100 * link.lane_count : static_cast<int>(link.path));
            lane_count += link.lane_count;
        }
    }
    return {min_strength, lane_count};
}

std::pair<int, int> find_best_score_exhaustively(const Node& node, const GpuList& candidates, int count) {
    std::pair<int, int> best_score;
    for (unsigned mask = 0; mask < 1U << candidates.size(); ++mask) {
        if (std::popcount(mask) != count) continue;
        GpuList subset;
        for (unsigned remaining = mask; remaining != 0; remaining &= remaining - 1) {
            subset.push_back(candidates[std::countr_zero(remaining)]);
        }
        best_score = std::max(best_score, compute_reference_score(node, subset));
    }
    return best_score;
}

}  // namespace

TEST_CASE("find_best_placement selects an NVLink pair for two GPUs") {
    CHECK(place_on_free_gpus(make_nvlink_pairs_node(), {0, 1, 2, 3}, 2) == GpuList{0, 2});
    CHECK(place_on_free_gpus(make_nvlink_pairs_node(), {1, 2, 3}, 2) == GpuList{1, 3});
}

TEST_CASE("find_best_placement avoids splitting a free island, even one with GPUs that are not candidates") {
    CHECK(place_on_free_gpus(make_nvlink_pairs_node(), {0, 2, 3}, 1) == GpuList{3});
    CHECK(find_best_placement(make_nvlink_pairs_node(), {0, 2, 3}, {0, 3}, 1) == GpuList{3});
    CHECK(place_on_free_gpus(make_islands_node(8, 4), {0, 1, 2, 3, 6, 7}, 2) == GpuList{6, 7});
}

TEST_CASE("find_best_placement prefers a GPU whose peer is excluded to one whose peer is in use") {
    Node node = make_nvlink_pairs_node();
    CHECK(place_on_free_gpus(node, {0, 1}, 1) == GpuList{0});
    node.gpus[3].is_excluded = true;
    CHECK(place_on_free_gpus(node, {0, 1}, 1) == GpuList{1});
}

TEST_CASE("find_best_placement breaks a tie in links by NUMA node and then by model") {
    Node node = make_linked_node(4, [](int, int) { return Link{PciePath::sys}; });
    node.gpus[0].model = node.gpus[3].model = "other";
    CHECK(place_on_free_gpus(node, {0, 1, 2, 3}, 2) == GpuList{0, 3});
    SECTION("with NUMA node numbers") {
        for (int gpu = 0; gpu < 4; ++gpu) node.gpus[gpu].numa_node = gpu % 2;
    }
    SECTION("with local CPUs only") {
        for (int gpu = 0; gpu < 4; ++gpu) node.gpus[gpu].local_cpus = gpu % 2 == 0 ? "0-7" : "8-15";
    }
    CHECK(place_on_free_gpus(node, {0, 1, 2, 3}, 2) == GpuList{0, 2});
    CHECK(place_on_free_gpus(node, {0, 2, 3}, 1) == GpuList{3});
}

TEST_CASE("find_best_placement selects the lowest indexes if the topology is unknown") {
    CHECK(place_on_free_gpus(make_node_without_topology(8), {1, 4, 5, 7}, 2) == GpuList{1, 4});
    CHECK(place_on_free_gpus(make_node_without_topology(max_gpus), make_index_range(0, max_gpus), 100) ==
          make_index_range(0, 100));
}

TEST_CASE("find_best_placement packs slices onto the fewest cards") {
    const Node node = make_partitioned_node(8, 8);
    CHECK(place_on_free_gpus(node, make_index_range(8, 64), 56) == make_index_range(8, 56));
    CHECK(place_on_free_gpus(node, {8, 9, 10, 16, 17, 24}, 1) == GpuList{24});
    CHECK(place_on_free_gpus(node, {8, 9, 10, 16, 17, 24}, 2) == GpuList{16, 17});
    CHECK(place_on_free_gpus(node, {8, 24, 32}, 2) == GpuList{24, 32});
}

TEST_CASE("find_best_placement selects a complete island on a node of max_gpus") {
    const Node node = make_islands_node(max_gpus, 32);
    CHECK(place_on_free_gpus(node, make_index_range(1, max_gpus - 1), 32) == make_index_range(32, 32));
}

TEST_CASE("find_best_placement matches an exhaustive search on random nodes of up to 12 GPUs") {
    std::mt19937 rng(1);
    const auto draw_below = [&](int limit) { return static_cast<int>(rng() % static_cast<unsigned>(limit)); };
    for (int iteration = 0; iteration < 400; ++iteration) {
        const int card_count = 2 + draw_below(11);
        const int path_limit = 1 + draw_below(3);
        const int lane_limit = 1 + draw_below(3);
        Node node = make_linked_node(card_count, [&](int, int) {
            return Link{static_cast<PciePath>(1 + draw_below(path_limit)),
                        static_cast<std::uint8_t>(draw_below(lane_limit))};
        });
        GpuList candidates;
        for (int gpu = 0; gpu < card_count; ++gpu) {
            node.gpus[gpu].numa_node = draw_below(2);
            if (gpu == 0 || draw_below(6) > 0) candidates.push_back(gpu);
        }
        const int count = 1 + draw_below(static_cast<int>(candidates.size()));

        CAPTURE(iteration);
        const GpuList chosen_gpus =
            find_best_placement(node, make_index_range(0, card_count), candidates, count);
        REQUIRE(std::ssize(chosen_gpus) == count);
        REQUIRE(std::ranges::is_sorted(chosen_gpus));
        REQUIRE(std::ranges::includes(candidates, chosen_gpus));
        REQUIRE(compute_reference_score(node, chosen_gpus) ==
                find_best_score_exhaustively(node, candidates, count));
    }
}

TEST_CASE("explain_placement names the weakest link and the remaining GPUs") {
    CHECK(alloc::explain_placement(make_nvlink_pairs_node(), {0, 1, 2, 3}, {0, 2}) ==
          "chose 0,2 of the free 0-3; weakest link NV4; leaves 1,3, with best link NV4");
    CHECK(alloc::explain_placement(make_nvlink_pairs_node(), {0, 1}, {0, 1}) ==
          "chose 0-1 of the free 0-1; weakest link NODE (the empty node offers NV4); leaves none");
    CHECK(alloc::explain_placement(make_node_without_topology(4), {0, 1, 2, 3}, {0, 1}) ==
          "chose 0-1 of the free 0-3; leaves 2-3");
}

}  // namespace gpualloc::placement
