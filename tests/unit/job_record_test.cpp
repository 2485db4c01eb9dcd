// Tests the parser of execd's job record on generated records, and on saved ones of Open Cluster Scheduler.
#include "gpualloc/scheduler/grid_engine/spool/job_record.hpp"

#include <bit>
#include <cmath>
#include <map>
#include <random>

#include "catch.hpp"
#include "gpualloc/os/file_io.hpp"

namespace gpualloc::grid_engine {
namespace {

/// Serialized values by field index. The other fields are zero or empty.
using PackedFields = std::map<std::size_t, std::string>;

std::string pack_word(std::uint64_t value, int byte_count = 4) {
    std::string bytes;
    while (byte_count-- > 0) bytes += static_cast<char>(value >> (8 * byte_count));
    return bytes;
}

std::string pack_string(const std::string& value) {
    return value + '\0';
}

const std::map<char, std::pair<int, int>> type_code_and_size = {{'d', {2, 8}},  {'w', {3, 4}}, {'b', {6, 4}},
                                                                {'s', {8, 1}},  {'l', {9, 4}}, {'o', {10, 4}},
                                                                {'r', {11, 0}}, {'h', {12, 1}}};

std::string pack_descriptor(const std::string& types) {
    std::string bytes = pack_word(types.size());
    for (const char type : types)
        bytes += pack_word(1234) + pack_word(0x2000 | type_code_and_size.at(type).first);
    return bytes;
}

std::string pack_element(const std::string& types, const PackedFields& fields, bool has_descriptor = false) {
    std::string bytes = has_descriptor ? pack_word(1) + pack_descriptor(types) : pack_word(2);
    bytes += pack_word(types.size()) + std::string((types.size() + 7) / 8, '\0');
    for (std::size_t i = 0; i < types.size(); ++i) {
        bytes +=
            fields.contains(i) ? fields.at(i) : std::string(type_code_and_size.at(types[i]).second, '\0');
    }
    return bytes;
}

std::string pack_list(const std::string& types, const std::vector<PackedFields>& elements) {
    std::string bytes = pack_word(1) + pack_word(elements.size()) + pack_string("a list") + pack_word(0) +
                        pack_descriptor(types);
    for (const PackedFields& fields : elements) bytes += pack_element(types, fields);
    return bytes;
}

PackedFields make_request_fields(const std::string& name, double amount, int consumable) {
    return {{0, pack_string(name)},
            {4, pack_word(std::bit_cast<std::uint64_t>(amount), 8)},
            {6, pack_word(consumable)}};
}

std::string pack_requests(const std::vector<PackedFields>& elements) {
    return pack_list("sswsdwwswsdwwws", elements);
}

/// Returns the record of task 7 of array job 1234, on two hosts. It ends with the last byte that the parser
/// needs.
std::string pack_record(PackedFields overrides = {}, bool has_descriptor = false) {
    const std::string types = "wswllllllsssssswswwwswswssbwbwwlwlllwsowwlllbllllwlsllsslllllllll";
    const std::string trailing_types = "hrllwwwwllddddddwwwl";
    const std::string queue =
        pack_word(1) + pack_descriptor("hr") + pack_element("hr", {{0, pack_string("a")}});
    const std::string queues =
        pack_list("swhwo", {{{2, pack_string("a.example")}, {3, pack_word(2)}, {4, queue}},
                            {{2, pack_string("b")}, {3, pack_word(3)}},
                            {{2, pack_string("A.example")}, {3, pack_word(4)}}});
    overrides.insert(
        {{0, pack_word(1234)},
         {1, pack_string("train")},
         {20, pack_string("alice")},
         {27, pack_word(0x80)},
         {45, pack_requests({make_request_fields("gpu", 2, 2), make_request_fields("share", 0.5, 1)})},
         {64, pack_list("wwwwwswl", {{{0, pack_word(7)}, {7, queues}}})}});
    for (std::size_t i = 0; i < trailing_types.size(); ++i) overrides[types.size() + i] = "";
    return pack_word(0) + pack_word(0x10020000) +
           pack_element(types + trailing_types, overrides, has_descriptor);
}

TEST_CASE("parse_job_record: a valid record yields the job, its requests and its slots") {
    const auto job = parse_job_record(pack_record({}, GENERATE(false, true)));
    REQUIRE(job);
    CHECK(std::tie(job->job_number, job->task_number, job->name, job->owner) ==
          std::tuple(1234U, 7U, "train", "alice"));
    CHECK(job->is_array);
    CHECK_FALSE(job->is_interactive);
    CHECK(job->requests == std::vector<ResourceRequest>{{"gpu", 2, ConsumableType::per_job},
                                                        {"share", 0.5, ConsumableType::per_slot}});
    CHECK(count_host_slots(job->queue_slots, "a") == 6);
    CHECK(count_host_slots(job->queue_slots, "b.example") == 3);
    CHECK(count_host_slots(job->queue_slots, "c") == 0);
}

TEST_CASE("parse_job_record: qlogin and qrsh are interactive, and qsub -now -b y is not") {
    for (const int type : {0x05, 0x49, 0x11})
        CHECK(parse_job_record(pack_record({{27, pack_word(type)}}))->is_interactive);
    CHECK_FALSE(parse_job_record(pack_record({{27, pack_word(0x41)}}))->is_interactive);
}

TEST_CASE("parse_job_record: request lists in other fields are ignored") {
    const std::string forged = pack_requests({make_request_fields("gpu", 8, 2)});
    const auto job = parse_job_record(pack_record({{33, forged}, {45, pack_word(0)}, {46, forged}}));
    REQUIRE(job);
    CHECK(job->requests.empty());
}

TEST_CASE("parse_job_record: a negative, infinite or NaN amount is clamped") {
    const auto job = parse_job_record(
        pack_record({{45, pack_requests({make_request_fields("a", -1, 0), make_request_fields("b", NAN, 0),
                                         make_request_fields("c", INFINITY, 0)})}}));
    CHECK(job->requests == std::vector<ResourceRequest>{{"a", 0}, {"b", 0}, {"c", 1e6}});
}

TEST_CASE("parse_job_record: a record truncated at any byte yields nullopt") {
    const std::string complete_record = pack_record();
    for (std::size_t size = 0; size < complete_record.size(); ++size)
        REQUIRE_FALSE(parse_job_record(complete_record.substr(0, size)));
}

TEST_CASE("parse_job_record: an unknown version or layout yields nullopt") {
    CHECK_FALSE(parse_job_record(pack_record().replace(4, 4, pack_word(0x10021000))));
    CHECK_FALSE(parse_job_record(pack_record().replace(12, 4, pack_word(86))));
    CHECK_FALSE(parse_job_record(pack_record({}, true).replace(20, 4, pack_word(6))));
    CHECK_FALSE(parse_job_record(pack_record({{45, pack_list("sswswww", {{}})}})));
    CHECK_FALSE(parse_job_record(pack_record({{45, pack_requests({make_request_fields("gpu", 1, 3)})}})));
}

TEST_CASE("parse_job_record: an excessive list length or nesting depth yields nullopt") {
    CHECK_FALSE(
        parse_job_record(pack_record({{33, pack_list("", {}).replace(4, 4, pack_word(0xffffffff))}})));
    std::string nested = pack_word(0);
    for (int depth = 0; depth < 1000; ++depth) nested = pack_list("l", {{{0, nested}}});
    CHECK_FALSE(parse_job_record(pack_record({{33, nested}})));
}

TEST_CASE("parse_job_record: a corrupted record yields nullopt or values within bounds") {
    std::mt19937 rng(1);
    const std::string complete_record = pack_record();
    int parsed_count = 0;
    for (int iteration = 0; iteration < 20000; ++iteration) {
        std::string bytes = complete_record;
        for (int change_count = 0; change_count <= iteration % 3; ++change_count)
            bytes[rng() % bytes.size()] = static_cast<char>(rng());
        const auto job = parse_job_record(bytes);
        if (!job) continue;
        ++parsed_count;
        REQUIRE(count_host_slots(job->queue_slots, "a") >= 0);
        for (const ResourceRequest& request : job->requests)
            REQUIRE((request.amount >= 0 && request.amount <= 1e6));
    }
    CHECK(parsed_count > 1000);
}

std::string read_saved_record(const std::string& version, const std::string& host) {
    const std::string path =
        GPUALLOC_TEST_DATA_DIRECTORY "/open-cluster-scheduler/" + version + '-' + host + ".record";
    return os::read_file(path, 1 << 20).value();
}

TEST_CASE("parse_job_record: a record of Open Cluster Scheduler yields scopes and the ids of each host") {
    using enum ConsumableType;
    const std::string host = GENERATE("node1", "node2");
    const auto job = parse_job_record(read_saved_record(GENERATE("9.0.11", "9.1.4"), host));
    REQUIRE(job);
    CHECK(std::tie(job->job_number, job->task_number, job->name, job->owner) ==
          std::tuple(2U, 1U, "train", "alice"));
    CHECK(count_host_slots(job->queue_slots, host) == 2);
    CHECK_THAT(job->requests, Catch::UnorderedEquals(
                                  std::vector<ResourceRequest>{{"card", 2, per_host},
                                                               {"gpu", 3, per_slot, RequestScope::master},
                                                               {"gpu", 1, per_slot, RequestScope::slave}}));
    CHECK_THAT(job->granted_resources,
               Catch::UnorderedEquals(std::vector<GrantedResource>{{"card", "node1", 2, {"2", "3"}},
                                                                   {"gpu", "node1", 5},
                                                                   {"card", "node2", 2, {"0", "1"}},
                                                                   {"gpu", "node2", 2}}));
}

TEST_CASE("parse_job_record: a truncated record of Open Cluster Scheduler yields nullopt or all resources") {
    const std::string record = read_saved_record(GENERATE("9.0.11", "9.1.4"), "node2");
    for (std::size_t size = 0; size < record.size(); size += 3) {
        const auto job = parse_job_record(std::string_view(record).substr(0, size));
        REQUIRE((!job || job->granted_resources.size() == 4));
    }
}

TEST_CASE("lacks_resource_names: is true only for a readable record without the names") {
    const std::string record = read_saved_record("9.1.4", "node1");
    CHECK(lacks_resource_names(record, "alice", {"a100"}));
    CHECK_FALSE(lacks_resource_names(record, "alice", {"a100", "card"}));
    CHECK_FALSE(lacks_resource_names("compressed", "alice", {"a100"}));
}

}  // namespace
}  // namespace gpualloc::grid_engine
