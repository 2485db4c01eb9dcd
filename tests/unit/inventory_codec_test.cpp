// Tests the probe's record stream and the inventory cache.
#include "gpualloc/gpu/inventory_codec.hpp"

#include <fmt/format.h>

#include <functional>
#include <random>

#include "catch.hpp"

namespace gpualloc::gpu {
namespace {

/// Card 0 has two slices. Card 1 has no known attributes.
Inventory make_sample_inventory() {
    Inventory inventory = make_blank_inventory(2);
    inventory.cards[0].gpu = {.pci_address = "0000:3b:00.0",
                              .uuid = "GPU-1",
                              .model = "two words,\n100%",
                              .memory_mib = 81920,
                              .numa_node = 1,
                              .local_cpus = "0-3,8",
                              .device_files = {{195, 2}},
                              .is_partitioned = true};
    inventory.cards[0].slices = {
        {.uuid = "MIG-a", .mig_profile = "1g.10gb", .device_files = {{195, 2}, {236, 9}}},
        {.uuid = "MIG-b", .mig_profile = "2g.20gb", .memory_mib = 19968}};
    inventory.links.set_link(0, 1, {PciePath::pxb, 12});
    return inventory;
}

/// The records of a probe that has reported the status of card 0 only.
std::string encode_unfinished_probe_records() {
    const Inventory inventory = make_sample_inventory();
    return encode_inventory_records(inventory) + encode_status_records(0, inventory.cards[0]);
}

}  // namespace

TEST_CASE("parse_cache restores a serialized inventory, and build_node lists slices after cards") {
    const auto inventory = parse_cache(serialize_cache(make_sample_inventory(), "key"), "key");
    REQUIRE(inventory);
    const Node node = build_node(*inventory, Vendor::nvidia);
    REQUIRE(node.gpus.size() == 4);
    CHECK(node.gpus[0].id == "0000:3b:00.0");
    CHECK(node.gpus[0].model == "two words,\n100%");
    CHECK(node.gpus[0].is_partitioned);
    CHECK(node.gpus[1].id.empty());
    CHECK(node.gpus[1].numa_node == -1);
    CHECK(node.gpus[2].device_files == std::vector<DeviceFile>{{195, 2}, {236, 9}});
    CHECK(node.gpus[3].id == "MIG-b");
    CHECK(node.gpus[3].card_index == 0);
    CHECK(node.gpus[3].local_cpus == "0-3,8");
    CHECK(node.gpus[3].memory_mib == 19968);
    CHECK(node.links == make_sample_inventory().links);
}

TEST_CASE("parse_cache returns nullopt for another key, any truncation or any changed byte") {
    const std::string cache = serialize_cache(make_sample_inventory(), "key");
    CHECK_FALSE(parse_cache(cache, "key2"));
    for (std::size_t offset = 0; offset < cache.size(); ++offset) {
        std::string corrupted_cache = cache;
        corrupted_cache[offset] ^= 1;
        REQUIRE_FALSE(parse_cache(corrupted_cache, "key"));
        REQUIRE_FALSE(parse_cache(cache.substr(0, offset), "key"));
    }
}

TEST_CASE("parse_cache returns nullopt for an inventory-1 cache with valid hashes") {
    const auto build_cache = [](std::string_view version, std::string_view records) {
        const std::hash<std::string_view> hash;
        return fmt::format("{} {:x} {:x}\n{}", version, hash("key"), hash(records), records);
    };
    const std::string current_records = encode_inventory_records(make_sample_inventory());
    REQUIRE(parse_cache(build_cache("inventory-3", current_records), "key"));
    CHECK_FALSE(parse_cache(build_cache("inventory-1", current_records), "key"));
    CHECK_FALSE(parse_cache(
        build_cache("inventory-1", "cards 1\ncard 0 0000:3b:00.0 GPU-1 X 1 0 0-3 1 195 0 0 \n"), "key"));
}

TEST_CASE("apply_records transfers a card's status, and build_node copies its fault to its slices") {
    Card probed_card = make_sample_inventory().cards[0];
    probed_card.gpu.status = {
        .fault = "too hot", .is_lost = true, .utilisation_percent = 0, .persistence_mode = false};
    probed_card.slices[1].status = {.compute_pids = {7, 4000000}, .used_memory_mib = 5};
    Inventory inventory = make_sample_inventory();
    REQUIRE(apply_records(encode_status_records(0, probed_card), inventory));
    CHECK(inventory.cards[0].has_status);
    CHECK_FALSE(inventory.cards[1].has_status);

    const Node node = build_node(inventory, Vendor::nvidia);
    CHECK(node.gpus[0].status.utilisation_percent == 0);
    CHECK(node.gpus[0].status.persistence_mode == false);
    CHECK_FALSE(node.gpus[0].status.used_memory_mib);
    CHECK(node.gpus[1].status.fault.empty());
    CHECK(node.gpus[2].status.compute_pids.empty());
    CHECK(node.gpus[3].status.compute_pids == std::vector<int>{7, 4000000});
    CHECK(node.gpus[3].status.fault == "too hot");
    CHECK(node.gpus[3].status.is_lost);
}

TEST_CASE("apply_records transfers a driver error and whether the inventory is cacheable") {
    const bool is_cacheable = GENERATE(false, true);
    Inventory inventory;
    REQUIRE(
        apply_records(encode_error_record("two\nlines, 100%") + encode_done_record(is_cacheable), inventory));
    CHECK(inventory.driver_error == "two\nlines, 100%");
    CHECK(inventory.is_cacheable == is_cacheable);
}

TEST_CASE("apply_records accepts a stream truncated at any byte, and does not mark it finished") {
    const std::string records = encode_unfinished_probe_records() + encode_done_record(true);
    for (std::size_t length = 0; length <= records.size(); ++length) {
        Inventory inventory;
        REQUIRE(apply_records(records.substr(0, length), inventory));
        REQUIRE(inventory.is_probe_finished == (length == records.size()));
    }
}

TEST_CASE("apply_records returns false for an unknown record or a value out of range") {
    const std::string line =
        GENERATE("inventory 1025", "card 2", "card -1", "card 0 colour=red", "status 0 2", "status 0 -2",
                 "links 1", "links 1 1:0,1:0", "links 1 7:0", "links 1 1:256", "done 2", "cards 1");
    CAPTURE(line);
    Inventory inventory = make_sample_inventory();
    CHECK_FALSE(apply_records(line + "\n", inventory));
}

TEST_CASE("apply_records keeps links and slices within the node for a corrupted stream") {
    const std::string records = encode_unfinished_probe_records();
    const std::string_view replacement_bytes = "0123456789 \n-%:,=";
    std::mt19937 rng(5);
    for (int iteration = 0; iteration < 3000; ++iteration) {
        std::string corrupted_records = records;
        for (int change = 0; change < 3; ++change) {
            corrupted_records[rng() % records.size()] = replacement_bytes[rng() % replacement_bytes.size()];
        }
        Inventory inventory;
        apply_records(corrupted_records, inventory);
        const Node node = build_node(inventory, Vendor::nvidia);
        REQUIRE(node.links.get_card_count() == std::ssize(inventory.cards));
        for (const Gpu& gpu : node.gpus) REQUIRE(gpu.card_index < node.links.get_card_count());
    }
}

}  // namespace gpualloc::gpu
