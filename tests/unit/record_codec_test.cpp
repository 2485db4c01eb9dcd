// Tests the name=value codec with a record that has a field of each supported type.
#include "gpualloc/base/record_codec.hpp"

#include <cstdint>
#include <limits>

#include "catch.hpp"

namespace gpualloc::record_codec_test {
namespace {

struct Version {
    unsigned major_number = 0;
    unsigned minor_number = 0;

    bool operator==(const Version&) const = default;
};

void append_value(std::string& output, const Version& version) {
    output += std::to_string(version.major_number) + "." + std::to_string(version.minor_number);
}

bool parse_value(std::string_view token, Version& version) {
    const std::string_view major_number = text::consume_until(token, '.');
    return record::parse_value(major_number, version.major_number) &&
           record::parse_value(token, version.minor_number);
}

struct SampleRecord {
    bool is_enabled = false;
    int index = -1;
    std::uint64_t size = 0;
    std::string name;
    std::optional<bool> mode;
    std::optional<std::string> note;
    std::vector<int> pids;
    ProcessId process;
    std::vector<Version> versions;

    bool operator==(const SampleRecord&) const = default;
};

constexpr auto sample_fields = [](auto& sample, auto visit) {
    visit("enabled", sample.is_enabled, false);
    visit("index", sample.index, -1);
    visit("size", sample.size, 0U);
    visit("name", sample.name, "");
    visit("mode", sample.mode, std::nullopt);
    visit("note", sample.note, std::nullopt);
    visit("pids", sample.pids, std::vector<int>());
    visit("process", sample.process, ProcessId{});
    visit("versions", sample.versions, std::vector<Version>());
};

std::string format_sample(const SampleRecord& sample) {
    std::string output;
    record::append_fields(output, sample, sample_fields);
    return output;
}

SampleRecord parse_sample(std::string_view fields) {
    SampleRecord sample;
    record::parse_fields(fields, sample, sample_fields);
    return sample;
}

TEST_CASE("append_fields omits fields that have their default value") {
    CHECK(format_sample({}) == "\n");
    CHECK(format_sample({.index = 0}) == " index=0\n");
}

TEST_CASE("append_fields and parse_fields round-trip a value of each type") {
    const SampleRecord sample{.is_enabled = true,
                              .index = -7,
                              .size = std::numeric_limits<std::uint64_t>::max(),
                              .name = "a b=%\n",
                              .mode = false,
                              .note = "",
                              .pids = {3, -1},
                              .process = {.start_ticks = 90, .pid = 9},
                              .versions = {{1, 2}, {3, 4}}};
    const std::string fields = format_sample(sample);
    CHECK(fields ==
          " enabled=1 index=-7 size=18446744073709551615 name=a%20b=%25%0A mode=0 note= pids=3,-1 "
          "process=9@90 versions=1.2,3.4\n");
    CHECK(parse_sample(fields) == sample);
}

TEST_CASE("parse_fields accepts any order and leaves absent fields unchanged") {
    CHECK(parse_sample("name=x\tenabled=1") == SampleRecord{.is_enabled = true, .name = "x"});
}

TEST_CASE("parse_fields throws a ParseError that quotes an unknown or malformed field") {
    const std::string field =
        GENERATE(as<std::string>(), "unknown=1", "enabled=2", "index", "index=2147483648", "size=-1",
                 "name=%4", "mode=", "pids=1,,2", "process=9", "versions=1");
    CHECK_THROWS_AS(parse_sample(field), ParseError);
    CHECK_THROWS_WITH(parse_sample(field), "invalid field \"" + field + "\"");
}

}  // namespace
}  // namespace gpualloc::record_codec_test
