// Tests compatibility with the state files in tests/data/version1, which gpualloc 0.1.0 (commit 5465754)
// wrote under --dir. Hosts keep such files across upgrades, so they must not be edited or regenerated.
#include "catch.hpp"
#include "gpualloc/os/file_io.hpp"
#include "gpualloc/store/drains.hpp"
#include "gpualloc/store/history.hpp"
#include "gpualloc/store/ledger_codec.hpp"
#include "gpualloc/store/state_directory.hpp"

namespace gpualloc::store {
namespace {

constexpr const char* version1_directory = GPUALLOC_TEST_DATA_DIRECTORY "/version1";
/// 2027-01-07T08:24:15Z, the earliest time in the files.
constexpr std::time_t version1_base_time = 1799310255;

std::string read_version1_file(const std::string& name) {
    return os::read_file(std::string(version1_directory) + "/" + name, max_ledger_bytes).value();
}

Grant make_version1_command_grant(const std::string& label, const std::string& name, ProcessId process) {
    return {.id = label,
            .kind = GrantKind::user,
            .uid = 1000,
            .start_time = version1_base_time + 4,
            .holders = {{process}},
            .label = label,
            .name = name,
            .request_process = process};
}

TEST_CASE("a ledger from release 0.1.0 parses to its values and is written back as version 2") {
    const std::string contents = read_version1_file("node1.alloc");
    const Ledger ledger = parse_ledger(contents, "node1.alloc");
    CHECK(ledger.boot_id == "f2d56dac-8665-4102-9cdc-40876e45aa72");
    CHECK(ledger.namespace_id == "4026531836-4026531834");
    CHECK(ledger.gpu_count == 6);

    Grant command = make_version1_command_grant("train", "bash", {180884, 10866});
    command.gpus = {0, 1};
    Grant step = make_version1_command_grant("part", "sleep", {180884, 10868});
    step.parent_id = "train";
    step.gpus = {0};
    Grant fraction = make_version1_command_grant("run 7: 50% \"\xc3\xa9\"", "sleep", {180934, 10869});
    fraction.gpus = {2};
    fraction.share = shares_per_gpu / 2;
    CHECK(ledger.grants == std::vector{command, step, fraction});

    const Waiter waiter{.process = {180984, 10871},
                        .id = "true-10871",
                        .uid = 1001,
                        .start_time = version1_base_time + 5,
                        .amount = {.gpu_count = 2},
                        .candidate_gpus = {0, 1, 2, 3, 4, 5},
                        .wake_address = "4da9d"};
    CHECK(ledger.waiters == std::vector{waiter});
    CHECK(format_ledger(ledger) == "VERSION 2" + contents.substr(contents.find('\n')));
}

TEST_CASE("drains from release 0.1.0 parse to their values and are written back byte for byte") {
    const std::vector<Drain> drains = StateDirectory::open({version1_directory, "node1"}).read_drains();
    REQUIRE(drains.size() == 2);
    CHECK(drains[0].gpu_index == 5);
    CHECK(drains[0].gpu_id.empty());
    CHECK(drains[0].start_time == version1_base_time + 4);
    CHECK(drains[0].reason == "fan noise: 100% \"loud\"");
    CHECK(drains[1].gpu_index == 4);
    CHECK(drains[1].reason == "ECC");
    CHECK(format_drains(drains) == read_version1_file("node1.drains"));
}

TEST_CASE("a history from release 0.1.0 parses to its values and is written back byte for byte") {
    std::vector<HistoryEntry> entries;
    std::string rewritten;
    const auto collect_entry = [&](const HistoryEntry& entry) {
        entries.push_back(entry);
        rewritten += format_history_line(entry);
    };
    CHECK(read_history(StateDirectory::open({version1_directory, "node1"}), collect_entry) == 0);

    const std::time_t base = version1_base_time;
    const std::vector<HistoryEntry> expected{
        {base, base + 1, EndReason::rebooted, 1000, {0}, shares_per_gpu, "before-reboot", "true"},
        {base + 1, base + 2, EndReason::replaced, 1000, {0}, shares_per_gpu, "bash-10857", ""},
        {base + 2, base + 3, EndReason::freed, 1000, {0, 1}, shares_per_gpu, "bash-10857", ""},
        {base + 3, base + 4, EndReason::reaped, 1000, {0}, shares_per_gpu / 4, "sleep-10863", ""}};
    CHECK(entries == expected);
    CHECK(rewritten == read_version1_file("node1.history"));
}

}  // namespace
}  // namespace gpualloc::store
