// The name=value fields of the ledger's records, as field lists for base/record_codec. The names, their order
// and their default values are a stored format.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <string>
#include <string_view>

#include "gpualloc/base/record_codec.hpp"
#include "gpualloc/core/ledger.hpp"
#include "gpualloc/store/gpu_indexes.hpp"

namespace gpualloc::store {

/// Indexed by GrantKind.
constexpr std::array<std::string_view, 4> grant_kind_names{"foreign", "hook", "job", "user"};

/// Stores a GrantKind by name. `Kind` is const when writing.
template <class Kind>
struct KindField {
    Kind* kind;

    bool operator==(GrantKind other) const { return *kind == other; }
    friend void append_value(std::string& output, const KindField& field) {
        output += grant_kind_names.at(static_cast<std::size_t>(*field.kind));
    }
    friend bool parse_value(std::string_view token, KindField& field) {
        const auto* name = std::ranges::find(grant_kind_names, token);
        if (name == grant_kind_names.end()) return false;
        *field.kind = static_cast<GrantKind>(name - grant_kind_names.begin());
        return true;
    }
};
template <class Kind>
KindField(Kind*) -> KindField<Kind>;

/// Stores a GpuList as ranges: 0-2,7. `List` is const when writing.
template <class List>
struct RangesField {
    List* gpus;
    int index_limit = gpu_index_limit;

    bool operator==(const GpuList& other) const { return *gpus == other; }
    friend void append_value(std::string& output, const RangesField& field) {
        output += text::format_ranges(*field.gpus);
    }
    friend bool parse_value(std::string_view token, RangesField& field) {
        return record::assign_parsed(text::parse_ranges(token, field.index_limit), *field.gpus);
    }
};
template <class List>
RangesField(List*) -> RangesField<List>;
template <class List>
RangesField(List*, int) -> RangesField<List>;

/// Stores a MarkerRange in hexadecimal, as FIRST-LAST, or as FIRST if both are equal. `Range` is const when
/// writing.
template <class Range>
struct MarkersField {
    static constexpr int radix = 16;
    Range* markers;

    bool operator==(const MarkerRange& other) const { return *markers == other; }
    friend void append_value(std::string& output, const MarkersField& field) {
        const auto append_marker = [&](ProcessMarker marker) {
            std::array<char, 2 * sizeof marker> digits;
            output.append(digits.data(), std::to_chars(digits.begin(), digits.end(), marker, radix).ptr);
        };
        append_marker(field.markers->first);
        if (field.markers->last == field.markers->first) return;
        output += '-';
        append_marker(field.markers->last);
    }
    friend bool parse_value(std::string_view token, MarkersField& field) {
        const std::size_t dash_index = token.find('-');
        const auto first = text::parse_integer<ProcessMarker>(token.substr(0, dash_index), radix);
        const auto last = dash_index == std::string_view::npos
                              ? first
                              : text::parse_integer<ProcessMarker>(token.substr(dash_index + 1), radix);
        if (first && last) *field.markers = {*first, *last};
        return first && last;
    }
};
template <class Range>
MarkersField(Range*) -> MarkersField<Range>;

/// The NODE record.
constexpr auto node_fields = [](auto& ledger, auto visit) {
    visit("boot", ledger.boot_id, "");
    visit("space", ledger.namespace_id, "");
    visit("gpus", ledger.gpu_count, 0);
    visit("abnormal_ends", ledger.abnormal_end_counts, std::vector<unsigned>());
};

/// The ABOUT record.
constexpr auto grant_fields = [](auto& grant, auto visit) {
    visit("kind", KindField{&grant.kind}, GrantKind::imported);
    visit("uid", grant.uid, unknown_uid);
    visit("parent", grant.parent_id, "");
    visit("share", grant.share, shares_per_gpu);
    visit("name", grant.name, "");
    visit("asked", grant.request_process, ProcessId{});
    visit("named", grant.has_explicit_pid, false);
    visit("label", grant.label, "");
    visit("exit_status", grant.exit_status, std::nullopt);
    visit("supervisor", grant.supervisor, ProcessId{});
    visit("model", grant.filter.model, "");
    visit("min_memory", grant.filter.min_memory_mib, 0U);
    visit("devices", RangesField{&grant.filter.devices, filter_index_limit}, GpuList{});
    visit("told", grant.reported_devices, "");
    visit("fenced", grant.is_isolated, false);
    visit("record", grant.liveness_file, "");
    visit("note", grant.no_gpu_reason, "");
    visit("turn", grant.next_rank_index, 0U);
};

/// The HOLDER record.
constexpr auto holder_fields = [](auto& holder, auto visit) {
    visit("process", holder.process, ProcessId{});
    visit("asker", holder.is_requester, false);
    visit("leader", holder.search_keys.leader_pid, 0);
    visit("tentative", holder.is_tentative, false);
    visit("thread", holder.thread_id, 0);
    visit("marker", MarkersField{&holder.search_keys.markers}, MarkerRange{});
    visit("origin", holder.search_keys.origin_pid, 0);
    visit("tag", holder.search_keys.job_gid, 0U);
};

/// The WAIT record.
constexpr auto waiter_fields = [](auto& waiter, auto visit) {
    visit("process", waiter.process, ProcessId{});
    visit("uid", waiter.uid, unknown_uid);
    visit("since", waiter.start_time, 0);
    visit("usable", RangesField{&waiter.candidate_gpus}, GpuList{});
    visit("bell", waiter.wake_address, "");
    visit("parent", waiter.parent_id, "");
    visit("count", waiter.amount.gpu_count, 1);
    visit("share", waiter.amount.share, shares_per_gpu);
    visit("parked", waiter.is_parked, false);
};

}  // namespace gpualloc::store
