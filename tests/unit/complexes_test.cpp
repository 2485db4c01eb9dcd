// Tests the parser of `qconf -sc`.
#include "gpualloc/scheduler/grid_engine/complexes.hpp"

#include "catch.hpp"

namespace gpualloc::grid_engine {

TEST_CASE("find_consumable_type: a full name yields its consumable column and a shortcut yields nullopt") {
    const std::vector<Complex> complexes = parse_complexes(
        "#name shortcut type relop requestable consumable default urgency\n"
        "ngpu  gpu      INT  <=    YES         NO         0       0\n"
        "gpu   g        INT  <=    YES         YES        0       0\n"
        "card  c        INT  <=    FORCED      JOB        0       0\n"
        "mig   m        RSMAP <=   YES         HOST       NONE    0\n");
    CHECK(find_consumable_type(complexes, "gpu") == ConsumableType::per_slot);
    CHECK(find_consumable_type(complexes, "card") == ConsumableType::per_job);
    CHECK(find_consumable_type(complexes, "ngpu") == ConsumableType::per_job);
    CHECK(find_consumable_type(complexes, "mig") == ConsumableType::per_host);
    CHECK_FALSE(find_consumable_type(complexes, "g"));
}

TEST_CASE("parse_complexes: only a numeric consumable can count GPUs") {
    const std::vector<Complex> complexes = parse_complexes(
        "gpu   g DOUBLE <= YES JOB 0.5  0\n"
        "ngpu  n INT    <= YES NO  0    0\n"
        "h_rss r MEMORY <= YES YES NONE 0\n");
    REQUIRE(complexes.size() == 3);
    CHECK(complexes[0].can_count_gpus());
    CHECK(complexes[0].default_request == 0.5);
    CHECK_FALSE(complexes[1].can_count_gpus());
    CHECK_FALSE(complexes[2].can_count_gpus());
}

}  // namespace gpualloc::grid_engine
