// Converts a ledger of version 1 to the fields of version 2.
#include "gpualloc/store/ledger_upgrade.hpp"

#include <algorithm>
#include <string>
#include <string_view>

#include "gpualloc/base/record_codec.hpp"
#include "gpualloc/store/gpu_indexes.hpp"

namespace gpualloc::store {
namespace {

/// Parses "2 GPUs of model A100 with at least 40960 MiB among 0-3", in which each clause is optional. The
/// model is arbitrary text, so the other clauses are removed from the end.
GpuFilter parse_request_text(std::string_view request) {
    constexpr std::string_view devices_prefix = " among ";
    constexpr std::string_view memory_prefix = " with at least ";
    constexpr std::string_view model_prefix = " of model ";
    GpuFilter filter;
    if (const std::size_t index = request.rfind(devices_prefix); index != std::string_view::npos) {
        const std::string_view ranges = request.substr(index + devices_prefix.size());
        if (record::assign_parsed(text::parse_ranges(ranges, filter_index_limit), filter.devices))
            request = request.substr(0, index);
    }
    if (const std::size_t index = request.rfind(memory_prefix); index != std::string_view::npos) {
        std::string_view size = request.substr(index + memory_prefix.size());
        const std::string_view number = text::consume_until(size, ' ');
        if (size == "MiB" && record::parse_value(number, filter.min_memory_mib))
            request = request.substr(0, index);
    }
    if (const std::size_t index = request.find(model_prefix); index != std::string_view::npos)
        filter.model = request.substr(index + model_prefix.size());
    return filter;
}

}  // namespace

void upgrade_version1_ledger(Ledger& ledger) {
    constexpr std::string_view field_prefix = " request=";
    for (Grant& grant : ledger.grants) {
        std::string& fields = grant.unknown_fields;
        const std::size_t start = fields.find(field_prefix);
        if (start == std::string::npos) continue;
        const std::size_t end = std::min(fields.find(' ', start + 1), fields.size());
        const std::size_t value_start = start + field_prefix.size();
        const auto request = text::percent_decode(fields.substr(value_start, end - value_start));
        if (request && grant.kind == GrantKind::user) grant.filter = parse_request_text(*request);
        fields.erase(start, end - start);
    }
}

}  // namespace gpualloc::store
