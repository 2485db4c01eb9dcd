// The constraints on a ledger's values.
#include "gpualloc/store/ledger_validation.hpp"

#include <fmt/format.h>

#include <cstdint>
#include <limits>
#include <string_view>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/base/time_format.hpp"
#include "gpualloc/store/gpu_indexes.hpp"
#include "gpualloc/store/ledger_fields.hpp"

namespace gpualloc::store {
namespace {

constexpr int max_int_field = std::numeric_limits<int>::max();
constexpr int max_exit_status = 255;

void require_field_in_range(std::string_view record_type, std::string_view field_name, std::int64_t value,
                            std::int64_t min_value, std::int64_t max_value) {
    if (value >= min_value && value <= max_value) return;
    throw ParseError(fmt::format("invalid {} record: {}={}, expected {} to {}", record_type, field_name,
                                 value, min_value, max_value));
}

void require_valid_gpu_list(std::string_view owner_type, const std::string& id, const GpuList& gpus,
                            int index_limit = gpu_index_limit) {
    if (is_valid_gpu_list(gpus, index_limit)) return;
    throw ParseError(fmt::format("{} {} has the GPU indexes {}, expected ascending values from 0 to {}",
                                 owner_type, text::quote_excerpt(id), text::join(gpus, ","),
                                 index_limit - 1));
}

void require_valid_markers(MarkerRange markers) {
    if (markers == MarkerRange{}) return;
    constexpr ProcessMarker max_marker = marker_prefix | (~ProcessMarker{0} >> 8);
    if (markers.first > supervisor_marker && markers.first <= markers.last && markers.last <= max_marker)
        return;
    throw ParseError(fmt::format("invalid HOLDER record: marker={:x}-{:x}, expected a range within {:x}-{:x}",
                                 markers.first, markers.last, supervisor_marker + 1, max_marker));
}

/// Throws unless the unknown fields of `source` would be parsed back as such.
template <class Record>
void require_valid_unknown_fields(const Record& source, const auto& field_list) {
    if (source.unknown_fields.empty()) return;
    Record parsed;
    record::parse_fields(source.unknown_fields, parsed, field_list);
    if (parsed.unknown_fields != source.unknown_fields)
        throw ParseError("invalid unknown fields " + text::quote_excerpt(source.unknown_fields));
}

}  // namespace

bool is_valid_exit_status(int exit_status) {
    return exit_status >= 0 && exit_status <= max_exit_status;
}

bool is_valid_share(int share) {
    return share > 0 && share <= shares_per_gpu;
}

void validate_node_record(const Ledger& ledger) {
    if (ledger.boot_id.empty()) throw ParseError("no NODE record with a boot id");
    require_field_in_range("NODE", "gpus", ledger.gpu_count, 0, gpu_index_limit);
    require_valid_unknown_fields(ledger, node_fields);
}

void register_grant(const Grant& grant, GrantIdSet& ids) {
    if (grant.id.empty()) throw ParseError("a grant has an empty id");
    require_valid_gpu_list("grant", grant.id, grant.gpus);
    if (!ids.insert(grant.id).second) throw ParseError("duplicate grant id " + text::quote_excerpt(grant.id));
}

void validate_grant_details(const Grant& grant, const GrantIdSet& ids) {
    require_field_in_range("STAMP", "time", grant.start_time, 0, text::max_time);
    require_field_in_range("ABOUT", "kind", static_cast<int>(grant.kind), 0,
                           static_cast<int>(GrantKind::user));
    require_field_in_range("ABOUT", "share", grant.share, 1, shares_per_gpu);
    require_field_in_range("ABOUT", "asked", grant.request_process.pid, 0, max_int_field);
    require_field_in_range("ABOUT", "supervisor", grant.supervisor.pid, 0, max_int_field);
    require_field_in_range("ABOUT", "exit_status", grant.exit_status.value_or(0), 0, max_exit_status);
    require_valid_gpu_list("the request of grant", grant.id, grant.filter.devices, filter_index_limit);
    require_valid_unknown_fields(grant, grant_fields);
    if (!grant.parent_id.empty() && (grant.parent_id == grant.id || !ids.contains(grant.parent_id))) {
        throw ParseError(fmt::format("step {} has the parent {}, which is not a preceding grant",
                                     text::quote_excerpt(grant.id), text::quote_excerpt(grant.parent_id)));
    }
}

void validate_grant_liveness(const Grant& grant) {
    if (grant.kind != GrantKind::imported && grant.holders.empty() && grant.liveness_file.empty()) {
        throw ParseError(fmt::format("grant {} has no holder", text::quote_excerpt(grant.id)));
    }
}

void validate_holder(const Holder& holder) {
    require_field_in_range("HOLDER", "process", holder.process.pid, 1, max_int_field);
    require_field_in_range("HOLDER", "leader", holder.search_keys.leader_pid, 0, max_int_field);
    require_field_in_range("HOLDER", "origin", holder.search_keys.origin_pid, 0, max_int_field);
    require_field_in_range("HOLDER", "thread", holder.thread_id, 0, max_int_field);
    require_valid_markers(holder.search_keys.markers);
    require_valid_unknown_fields(holder, holder_fields);
}

void validate_waiter(const Waiter& waiter) {
    if (waiter.id.empty()) throw ParseError("a waiter has an empty id");
    require_field_in_range("WAIT", "process", waiter.process.pid, 1, max_int_field);
    require_field_in_range("WAIT", "since", waiter.start_time, 0, std::numeric_limits<std::time_t>::max());
    require_field_in_range("WAIT", "count", waiter.amount.gpu_count, 1, max_int_field);
    require_field_in_range("WAIT", "share", waiter.amount.share, 1, shares_per_gpu);
    require_valid_gpu_list("waiter", waiter.id, waiter.candidate_gpus);
    require_valid_unknown_fields(waiter, waiter_fields);
}

void validate_ledger(const Ledger& ledger) {
    validate_node_record(ledger);
    std::pmr::monotonic_buffer_resource id_memory;
    GrantIdSet ids(ledger.grants.size(), &id_memory);
    for (const Grant& grant : ledger.grants) {
        register_grant(grant, ids);
        validate_grant_details(grant, ids);
        validate_grant_liveness(grant);
        for (const Holder& holder : grant.holders) validate_holder(holder);
    }
    for (const Waiter& waiter : ledger.waiters) validate_waiter(waiter);
}

}  // namespace gpualloc::store
