// Tests the text formats of the ledger, the drains file and the history.
#include "gpualloc/store/ledger_codec.hpp"

#include "catch.hpp"
#include "gpualloc/base/escaping.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/store/drains.hpp"
#include "gpualloc/store/history.hpp"

namespace gpualloc::store {
namespace {

constexpr const char* text_with_special_characters = "a b\n%41\"\x1b[0m\xff END";

/// Has every record type of version 1, which all later releases must read.
constexpr std::string_view version1_ledger = R"(VERSION 1
NODE boot=b00t space=1-2 gpus=4
ALLOC 0 2
GPU 2 0000:3b:00.0
JOBID 7.2 0 2
STAMP 7.2 2027-01-02T14:40:18Z
ABOUT 7.2 kind=hook uid=1000 name=a%20b asked=9@90 label=7.2 request=2%20GPUs fenced=1 record=/spool/7 turn=3
HOLDER 7.2 process=9@90 tag=20001
STEP sh-12 2
STAMP sh-12 2027-01-02T14:41:00Z
ABOUT sh-12 kind=user uid=1000 parent=7.2 share=500000 asked=13@95 told=1
HOLDER sh-12 process=12@94 asker=1 orphans=10
HOLDER sh-12 process=14@96 leader=11
NOGPU 8
STAMP 8 2027-01-02T14:42:00Z
ABOUT 8 kind=job uid=0 note=too%20few
HOLDER 8 process=20@99
WAIT sh-30 process=30@100 uid=1001 since=1798900900 usable=0-3 bell=0a1b2 count=2 parked=1
END
)";

Ledger parse_test_ledger(std::string_view contents) {
    return parse_ledger(contents, "n.alloc");
}

/// Returns version1_ledger with the first occurrence of `old_text` replaced.
std::string edit_version1_ledger(std::string_view old_text, std::string_view new_text) {
    return std::string(version1_ledger).replace(version1_ledger.find(old_text), old_text.size(), new_text);
}

TEST_CASE("parse_ledger reads all records of version 1, and format_ledger writes them as version 2") {
    const Ledger ledger = parse_test_ledger(version1_ledger);
    REQUIRE(ledger.grants.size() == 3);
    CHECK(ledger.grants[0].start_time == 1798900818);
    CHECK(ledger.grants[0].name == "a b");
    CHECK(ledger.grants[1].share == shares_per_gpu / 2);
    CHECK(ledger.grants[1].holders[0] ==
          Holder{.process = {94, 12}, .is_requester = true, .unknown_fields = " orphans=10"});
    CHECK(ledger.waiters.at(0).candidate_gpus == GpuList{0, 1, 2, 3});
    CHECK(format_ledger(ledger) == edit_version1_ledger(" request=2%20GPUs", "").replace(0, 9, "VERSION 2"));
}

TEST_CASE("parse_ledger and salvage_ledger convert the request text of version 1 to a filter") {
    const auto [request, expected_filter] = GENERATE(table<std::string, GpuFilter>(
        {{"0.5 GPU", GpuFilter{}},
         {"1 GPU among 0-1,3", GpuFilter{"", 0, {0, 1, 3}}},
         {"1 GPU of model a among b", GpuFilter{"a among b", 0, {}}},
         {"2 GPUs of model RTX 4090 with at least 100 MiB among 2", GpuFilter{"RTX 4090", 100, {2}}}}));
    const std::string contents =
        edit_version1_ledger("told=1", "request=" + text::percent_encode(request) + " told=1");
    for (const Ledger& ledger : {parse_test_ledger(contents), salvage_ledger(contents + "x")}) {
        CHECK(ledger.grants.at(1).filter == expected_filter);
        CHECK(ledger.grants.at(1).unknown_fields.empty());
    }
}

TEST_CASE("format_ledger reproduces the fields of version 2 and the unknown fields of each record") {
    constexpr std::string_view contents = R"(VERSION 2
NODE boot=b gpus=4 new_node=1
ALLOC 0
JOBID a 0
STAMP a 2027-01-02T14:40:18Z
ABOUT a kind=user exit_status=0 supervisor=8@80 model=A%20100 min_memory=5 devices=0-1 x=%20 y=
HOLDER a process=9@90 tentative=1 thread=10 marker=47000000000000ab origin=7 new_holder=a=b
HOLDER a process=11@90 marker=47000000000000ab-47000000000000ad
WAIT w process=30@100 new_waiter=1
END
)";
    const Ledger ledger = parse_test_ledger(contents);
    CHECK(ledger.grants.at(0).filter == GpuFilter{"A 100", 5, {0, 1}});
    CHECK(ledger.grants[0].holders.at(0).search_keys.markers ==
          MarkerRange{marker_prefix + 0xab, marker_prefix + 0xab});
    CHECK(format_ledger(ledger) == contents);
}

TEST_CASE("parse_ledger rejects a ledger that is truncated at any byte") {
    // Only the final newline is optional.
    for (std::size_t size = 0; size + 1 < version1_ledger.size(); ++size) {
        INFO(size);
        const std::string_view truncated = version1_ledger.substr(0, size);
        CHECK(capture_error([&] { parse_test_ledger(truncated); }).get_code() == ErrorCode::state);
        CHECK(salvage_ledger(truncated).grants.size() <= 3);
    }
    CHECK(salvage_ledger(version1_ledger.substr(0, version1_ledger.find("NOGPU"))).grants.size() == 2);
}

TEST_CASE("parse_ledger rejects a ledger that lacks a required line") {
    const std::string line_prefix =
        GENERATE(as<std::string>(), "VERSION", "NODE", "ALLOC", "JOBID", "ABOUT 7.2", "STEP", "HOLDER 8");
    std::string contents(version1_ledger);
    const std::size_t line_start = contents.find(line_prefix);
    contents.erase(line_start, contents.find('\n', line_start) + 1 - line_start);
    CHECK(message_contains(capture_error([&] { parse_test_ledger(contents); }), "n.alloc is damaged"));
}

TEST_CASE("parse_ledger names an invalid value, and salvage_ledger returns a ledger that can be written") {
    const auto [old_text, new_text, expected_message] = GENERATE(table<std::string, std::string, std::string>(
        {{"gpus=4", "gpus=-4", "invalid NODE record: gpus=-4"},
         {"asked=9@90", "asked=-9@90", "line 7: invalid ABOUT record: asked=-9"},
         {"share=500000", "share=0", "line 11: invalid ABOUT record: share=0, expected 1 to 1000000"},
         {"parent=7.2", "parent=8", "line 11: step \"sh-12\" has the parent \"8\""},
         {"leader=11", "leader=-11", "line 13: invalid HOLDER record: leader=-11"},
         {"leader=11", "thread=-1", "line 13: invalid HOLDER record: thread=-1"},
         {"leader=11", "marker=5", "line 13: invalid HOLDER record: marker=5"},
         {"leader=11", "marker=4700000000000002-4700000000000001", "line 13: invalid HOLDER record: marker"},
         {"leader=11", "no_value", "line 13: invalid field"},
         {"told=1", "exit_status=256", "line 11: invalid ABOUT record: exit_status=256"},
         {"told=1", "supervisor=-1@1", "line 11: invalid ABOUT record: supervisor=-1"},
         {"NOGPU 8", "NOGPU %37.2", "line 14: duplicate grant id \"7.2\""},
         {"since=1798900900", "since=-1", "line 18: invalid WAIT record: since=-1"}}));
    const std::string contents = edit_version1_ledger(old_text, new_text);
    CHECK(message_contains(capture_error([&] { parse_test_ledger(contents); }), expected_message));
    CHECK_NOTHROW(format_ledger(salvage_ledger(contents)));
}

TEST_CASE("parse_ledger advises an upgrade for a later version") {
    CHECK(message_contains(capture_error([] { parse_test_ledger("VERSION 3\nEND\n"); }), "upgrade"));
}

TEST_CASE("the ledger, drains and history round-trip text with special characters") {
    const std::string value = text_with_special_characters;
    Ledger ledger = parse_test_ledger(version1_ledger);
    ledger.grants[0].id = ledger.grants[1].parent_id = ledger.grants[0].name = ledger.waiters[0].id = value;
    const std::string contents = format_ledger(ledger);
    CHECK(parse_test_ledger(contents).grants == ledger.grants);
    CHECK(parse_test_ledger(contents).waiters == ledger.waiters);
    CHECK(text::split(contents, "\n").size() == text::split(version1_ledger, "\n").size());

    CHECK(parse_drains(format_drains({{1, "", 5, value}}), "").at(0).reason == value);
    const HistoryEntry entry{10, 20, EndReason::replaced, 1000, {0, 1, 5}, shares_per_gpu, value, value};
    CHECK(parse_history_line(format_history_line(entry)) == entry);
}

TEST_CASE("escape_unprintable keeps valid UTF-8 and escapes control characters and invalid bytes") {
    CHECK(text::escape_unprintable("\xc3\xa9\n\x1b\xc2\x9b\xff") == "\xc3\xa9\\x0A\\x1B\\xC2\\x9B\\xFF");
}

TEST_CASE("drains and history distinguish the value \"-\" from an empty one") {
    const std::string value = GENERATE(as<std::string>(), "-", "");
    CHECK(parse_drains(format_drains({{1, value, 5, value}}), "").at(0).gpu_id == value);
    const HistoryEntry entry{.gpus = {0}, .id = "-", .name = value};
    CHECK(parse_history_line(format_history_line(entry)) == entry);
}

TEST_CASE("parse_drains and parse_history_line read version 1 lines") {
    const Drain drain = parse_drains("DRAIN 3 0000:3b:00.0 2027-01-02T14:40:18Z bad%20fan\n", "").at(0);
    CHECK(drain.gpu_index == 3);
    CHECK(drain.gpu_id == "0000:3b:00.0");
    CHECK(drain.reason == "bad fan");
    CHECK(parse_history_line("1970-01-01T00:00:10Z 1970-01-01T00:01:00Z reaped 7 0-1 250000 9.1 - .") ==
          HistoryEntry{10, 60, EndReason::reaped, 7, {0, 1}, shares_per_gpu / 4, "9.1", ""});
}

TEST_CASE("parse_drains names the line of a corrupt record") {
    CHECK(message_contains(capture_error([] { parse_drains("\nDRAIN x\n", "n.drains"); }),
                           "n.drains is damaged at line 2"));
}

TEST_CASE("parse_ledger imports a legacy ledger, and keeps GPUs without a job allocated") {
    const Ledger ledger = parse_test_ledger(
        "\xEF\xBB\xBF// ours\r\nalloc 0 1 3\r\n------\r\nSTAMP 12 12.04.2010\r\nJOBID 12 0, 1 // two\r\n"
        "JOBID 13\r\nSTAMP 13 last Tuesday\r\n");
    CHECK(ledger.grants == std::vector<Grant>{{.id = "12", .gpus = {0, 1}, .start_time = 1271030400},
                                              {.id = "13"},
                                              {.id = "unnamed", .gpus = {3}}});
    CHECK(parse_test_ledger("ALLOC\n").grants.empty());
    CHECK(message_contains(capture_error([] { parse_test_ledger("ALLOC 0\nJOBID 1 x\n"); }), "line 2"));
}

}  // namespace
}  // namespace gpualloc::store
