// Tests which cached health results are reused, and their stored format.
#include "gpualloc/core/health_cache.hpp"

#include "catch.hpp"
#include "gpualloc/store/health_file.hpp"

namespace gpualloc {
namespace {

constexpr std::int64_t health_probe_time_ms = 50'000;

/// Returns what remains to be queried of an idle GPU, `age_ms` after the probe that yielded `record`.
PendingQuery get_query_after(HealthRecord record, std::int64_t age_ms) {
    record.gpu_id = "card";
    record.time_ms = health_probe_time_ms;
    Node node{
        .gpus = {{.id = "card", .status = {.pending_query = PendingQuery::health, .has_cuda_client = false}}},
        .driver_version = 580};
    apply_health_cache({.records = {record}}, health_probe_time_ms + age_ms, node);
    return node.gpus.front().status.pending_query;
}

}  // namespace

TEST_CASE("apply_health_cache reuses a good result for 10 s") {
    CHECK(get_query_after({}, 0) == PendingQuery::none);
    CHECK(get_query_after({}, 10'000) == PendingQuery::none);
    CHECK(get_query_after({}, 10'001) == PendingQuery::health);
    CHECK(get_query_after({}, -1) == PendingQuery::health);
}

TEST_CASE("apply_health_cache reuses a stall, but not a fault") {
    CHECK(get_query_after({.is_faulty = true}, 0) == PendingQuery::health);
    CHECK(get_query_after({.is_faulty = true, .is_stalled = true}, 0) == PendingQuery::retry);
    CHECK(get_query_after({.is_faulty = true, .is_stalled = true}, 10'001) == PendingQuery::health);
}

TEST_CASE("HealthCache::merge keeps the newer record of each GPU") {
    HealthCache cache{.records = {{.gpu_id = "a", .time_ms = 2}, {.gpu_id = "b", .time_ms = 2}}};
    cache.merge({.records = {{.gpu_id = "a", .time_ms = 1}, {.gpu_id = "b", .time_ms = 3}}});
    CHECK(cache == HealthCache{.records = {{.gpu_id = "a", .time_ms = 2}, {.gpu_id = "b", .time_ms = 3}}});
}

TEST_CASE("parse_health_cache returns the formatted cache only in the same boot") {
    const HealthCache cache{.records = {{"0000:1a:00.0", 5, 2, true, true, true, true, true}, {"MIG-1", 6}},
                            .is_client_list_confirmed = true};
    const std::string contents = store::format_health_cache(cache, "boot");
    CHECK(store::parse_health_cache(contents, "boot") == cache);
    CHECK(store::parse_health_cache(contents, "other") == HealthCache());
}

}  // namespace gpualloc
