// Property tests of the state files: for any values, a serializer either throws or writes text that parses
// back to the same values.
#include <climits>
#include <initializer_list>
#include <optional>
#include <random>

#include "catch.hpp"
#include "gpualloc/base/time_format.hpp"
#include "gpualloc/store/drains.hpp"
#include "gpualloc/store/gpu_indexes.hpp"
#include "gpualloc/store/history.hpp"
#include "gpualloc/store/ledger_codec.hpp"

namespace gpualloc::store {
namespace {

/// Generates state with a fixed seed. Most values are valid, so that an invalid one is often the only one.
class StateGenerator {
public:
    Ledger generate_ledger() {
        Ledger ledger{
            .boot_id = generate_id(), .namespace_id = generate_text(), .gpu_count = generate_integer(8)};
        for (int count = choose({0, 1, 2, 3}); count > 0; --count)
            ledger.grants.push_back(generate_grant(ledger));
        for (int count = choose({0, 0, 1, 2}); count > 0; --count)
            ledger.waiters.push_back(generate_waiter());
        for (int count = choose({0, 4}); count > 0; --count) ledger.gpu_ids.push_back(generate_text());
        return ledger;
    }

    Drain generate_drain() {
        return {generate_integer(1), generate_text(), generate_time(), generate_text()};
    }

    HistoryEntry generate_history_entry() {
        return {.start_time = generate_time(),
                .end_time = generate_time(),
                .end_reason = static_cast<EndReason>(generate_integer(choose({0, 1, 2, 3, 4}))),
                .uid = generate_unsigned(),
                .gpus = generate_gpus(),
                .share = generate_integer(shares_per_gpu),
                .id = generate_id(),
                .name = generate_text()};
    }

private:
    template <class Value>
    Value choose(std::initializer_list<Value> values) {
        return values.begin()[rng_() % values.size()];
    }
    bool should_use_edge_case() { return rng_() % 24 == 0; }

    int generate_integer(int typical_value) {
        if (!should_use_edge_case()) return typical_value;
        return choose({INT_MIN, -1, 0, 1, gpu_index_limit, gpu_index_limit + 1, shares_per_gpu + 1, INT_MAX});
    }
    unsigned generate_unsigned() { return static_cast<unsigned>(generate_integer(1000)); }
    std::time_t generate_time() {
        if (!should_use_edge_case()) return static_cast<std::time_t>(rng_());
        return choose<std::time_t>({LONG_MIN, -1, 0, text::max_time, text::max_time + 1, LONG_MAX});
    }
    std::string generate_text() {
        return choose<std::string>(
            {"", "-", ".", "%2D", "%", "#", "a b", "x=1", "\nEND\n", "\r\xff", std::string(1, '\0')});
    }
    std::string generate_id() {
        return should_use_edge_case() ? generate_text() : generate_text() + choose({"a", "b"});
    }
    GpuList generate_gpus() {
        if (!should_use_edge_case()) return choose<GpuList>({{}, {0}, {1, 2, 3, 7}, {gpu_index_limit - 1}});
        return choose<GpuList>({{-1}, {1, 1}, {2, 1}, {gpu_index_limit}, {0, INT_MAX}});
    }
    ProcessId generate_process() { return {choose<std::uint64_t>({0, 90, UINT64_MAX}), generate_integer(9)}; }

    MarkerRange generate_markers() {
        constexpr ProcessMarker marker = marker_prefix + 1;
        if (!should_use_edge_case()) return choose<MarkerRange>({{}, {marker, marker}, {marker, marker + 9}});
        return choose<MarkerRange>({{marker, no_marker}, {no_marker, marker}, {1, 1}, {marker, UINT64_MAX}});
    }
    UnknownFields generate_unknown_fields() {
        if (!should_use_edge_case()) return choose({"", " x=1 y="});
        return choose({"x=1", " x", " x=1\nEND", " uid=1", " process=1@1"});
    }

    Grant generate_grant(const Ledger& ledger) {
        Grant grant{.id = generate_id(),
                    .kind = static_cast<GrantKind>(generate_integer(choose({0, 1, 2, 3}))),
                    .uid = generate_unsigned(),
                    .gpus = generate_gpus(),
                    .share = generate_integer(shares_per_gpu / 2),
                    .start_time = generate_time(),
                    .liveness_file = choose({"", "/spool/7"}),
                    .is_isolated = choose({false, true}),
                    .label = generate_text(),
                    .name = generate_text(),
                    .filter = {generate_text(), generate_unsigned(), generate_gpus()},
                    .request_process = generate_process(),
                    .has_explicit_pid = choose({false, true}),
                    .reported_devices = generate_text(),
                    .no_gpu_reason = generate_text(),
                    .next_rank_index = generate_unsigned(),
                    .exit_status = choose<std::optional<int>>({std::nullopt, generate_integer(0)}),
                    .supervisor = generate_process(),
                    .unknown_fields = generate_unknown_fields()};
        if (!ledger.grants.empty()) grant.parent_id = choose<std::string>({"", ledger.grants.back().id});
        if (should_use_edge_case()) grant.parent_id = choose({grant.id, generate_id()});
        for (int count = choose({0, 1, 1, 2}); count > 0; --count) {
            const SurvivorSearchKeys keys{generate_markers(), generate_integer(0), generate_integer(7),
                                          generate_unsigned()};
            grant.holders.push_back({generate_process(), keys, choose({false, true}), choose({false, true}),
                                     generate_integer(0), generate_unknown_fields()});
        }
        return grant;
    }

    Waiter generate_waiter() {
        return {.process = generate_process(),
                .id = generate_id(),
                .parent_id = generate_text(),
                .uid = generate_unsigned(),
                .start_time = generate_time(),
                .amount = {generate_integer(2), generate_integer(shares_per_gpu)},
                .candidate_gpus = generate_gpus(),
                .is_parked = choose({false, true}),
                .wake_address = generate_text(),
                .unknown_fields = generate_unknown_fields()};
    }

    std::mt19937 rng_{1};  // NOLINT(bugprone-random-generator-seed): failures must be reproducible
};

/// For each generated value that `format_value` accepts, calls `check_text` with the value and its text.
void check_rejected_or_round_trips(auto generate_value, auto format_value, auto check_text) {
    constexpr int iteration_count = 5000;
    StateGenerator generator;
    int rejected_count = 0;
    for (int iteration = 0; iteration < iteration_count; ++iteration) {
        const auto value = (generator.*generate_value)();
        std::string contents;
        try {
            contents = format_value(value);
        } catch (const Error& error) {
            REQUIRE(error.get_code() == ErrorCode::state);
            ++rejected_count;
            continue;
        }
        CAPTURE(iteration, contents);
        check_text(value, contents);
    }
    // The property is vacuous unless both outcomes are frequent.
    CHECK(rejected_count > iteration_count / 50);
    CHECK(iteration_count - rejected_count > iteration_count / 5);
}

TEST_CASE("format_ledger throws or round-trips for random edge-case values") {
    const auto check_text = [](const Ledger& ledger, const std::string& contents) {
        const Ledger parsed = parse_ledger(contents, "n.alloc");
        REQUIRE(parsed.boot_id == ledger.boot_id);
        REQUIRE(parsed.namespace_id == ledger.namespace_id);
        REQUIRE(parsed.gpu_count == ledger.gpu_count);
        REQUIRE(parsed.grants == ledger.grants);
        REQUIRE(parsed.waiters == ledger.waiters);
        REQUIRE(format_ledger(parsed) == contents);
    };
    check_rejected_or_round_trips(&StateGenerator::generate_ledger, format_ledger, check_text);
}

TEST_CASE("format_drains throws or round-trips for random edge-case values") {
    const auto format_drain = [](const Drain& drain) { return format_drains({drain}); };
    const auto check_text = [](const Drain& drain, const std::string& contents) {
        const std::vector<Drain> parsed = parse_drains(contents, "n.drains");
        REQUIRE(parsed.size() == 1);
        REQUIRE(parsed[0].gpu_index == drain.gpu_index);
        REQUIRE(parsed[0].gpu_id == drain.gpu_id);
        REQUIRE(parsed[0].start_time == drain.start_time);
        REQUIRE(parsed[0].reason == drain.reason);
    };
    check_rejected_or_round_trips(&StateGenerator::generate_drain, format_drain, check_text);
}

TEST_CASE("format_history_line throws or round-trips for random edge-case values") {
    const auto check_text = [](const HistoryEntry& entry, const std::string& line) {
        REQUIRE(parse_history_line(line) == entry);
    };
    check_rejected_or_round_trips(&StateGenerator::generate_history_entry, format_history_line, check_text);
}

}  // namespace
}  // namespace gpualloc::store
