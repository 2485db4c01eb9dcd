// Fuzzes the parsers of the ledger, drains and history. Whatever parses must serialize and parse back to the
// same values. The start of the input selects the parser.
#include <set>

#include "gpualloc/store/drains.hpp"
#include "gpualloc/store/gpu_indexes.hpp"
#include "gpualloc/store/history.hpp"
#include "gpualloc/store/ledger_codec.hpp"
#include "target.hpp"

namespace gpualloc {
namespace {

std::optional<Ledger> try_parse_ledger(std::string_view contents) {
    return try_parse(ErrorCode::state, [&] { return store::parse_ledger(contents, "a.alloc"); });
}

void require_valid_grants(const Ledger& ledger) {
    std::set<std::string_view> preceding_ids;
    for (const Grant& grant : ledger.grants) {
        require(grant.parent_id.empty() || preceding_ids.contains(grant.parent_id),
                "a parent precedes its steps");
        require(!grant.id.empty() && preceding_ids.insert(grant.id).second, "ids are unique");
        require(is_index_set(grant.gpus, store::gpu_index_limit), "GPU indexes are ascending and in range");
        require(grant.share > 0 && grant.share <= shares_per_gpu, "a share is in range");
    }
}

void fuzz_ledger(std::string_view input) {
    auto ledger = try_parse_ledger(input);
    if (!ledger) ledger = store::salvage_ledger(input);
    require_valid_grants(*ledger);
    if (ledger->boot_id.empty()) ledger->boot_id = "set-by-every-writer";

    const std::string contents = store::format_ledger(*ledger);
    const Ledger reparsed = store::parse_ledger(contents, "written.alloc");
    require(reparsed.grants == ledger->grants && reparsed.waiters == ledger->waiters, "a ledger round-trips");
    require(store::format_ledger(reparsed) == contents, "a reparsed ledger has the same text");
    const std::size_t truncated_size = std::hash<std::string>{}(contents) % (contents.size() - 1);
    require(!try_parse_ledger(std::string_view(contents).substr(0, truncated_size)),
            "a truncated ledger is rejected");
}

void fuzz_drains(std::string_view input) {
    const auto drains = try_parse(ErrorCode::state, [&] { return store::parse_drains(input, "a.drains"); });
    if (!drains) return;
    const auto are_equal = [](const Drain& first, const Drain& second) {
        return first.gpu_index == second.gpu_index && first.gpu_id == second.gpu_id &&
               first.start_time == second.start_time && first.reason == second.reason;
    };
    require(std::ranges::equal(store::parse_drains(store::format_drains(*drains), ""), *drains, are_equal),
            "drains round-trip");
}

void fuzz_history_line(std::string_view line) {
    if (const auto entry = store::parse_history_line(line)) {
        require(store::parse_history_line(store::format_history_line(*entry)) == entry,
                "a history entry round-trips");
    }
}

}  // namespace
}  // namespace gpualloc

void fuzz_input(std::string_view input) {
    if (input.starts_with("DRAIN")) {
        gpualloc::fuzz_drains(input);
    } else if (input.starts_with('2')) {
        gpualloc::fuzz_history_line(input);
    } else {
        gpualloc::fuzz_ledger(input);
    }
}
