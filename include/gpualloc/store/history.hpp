// The history: one line per ended grant, in a file that is rotated at a fixed size.
#pragma once

#include <cstddef>
#include <ctime>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/core/ledger.hpp"
#include "gpualloc/store/state_directory.hpp"

namespace gpualloc::store {

/// The size at which the current file replaces the previous one.
constexpr std::size_t history_rotation_bytes = std::size_t{2} << 20;

struct HistoryEntry {
    std::time_t start_time = 0;  ///< 0: unknown
    std::time_t end_time = 0;
    EndReason end_reason = EndReason::freed;
    unsigned uid = unknown_uid;
    GpuList gpus;
    int share = shares_per_gpu;
    std::string id;
    std::string name;
    std::optional<int> exit_status;  ///< of a supervised command; 128 + N for signal N

    /// True if `end_time` is when the end was detected, and so only an upper bound.
    [[nodiscard]] bool has_inexact_end() const {
        return end_reason == EndReason::reaped || end_reason == EndReason::rebooted;
    }
    bool operator==(const HistoryEntry&) const = default;
};

/// The stored and displayed name: "freed", "epilog", "traded", "reaped", "rebooted" or "exited".
std::string_view get_end_reason_name(EndReason reason);
/// Throws ErrorCode::state if `entry` has a value that parse_history_line would reject.
std::string format_history_line(const HistoryEntry& entry);
std::optional<HistoryEntry> parse_history_line(std::string_view line);

HistoryEntry make_history_entry(const Grant& grant, EndReason reason, std::time_t end_time);

/// Throws if the entries cannot be written.
void append_history_entries(const StateDirectory& state, const std::vector<HistoryEntry>& entries);
/// Appends `ended_grants` with the end time `now`.
void append_history(const StateDirectory& state, const std::vector<EndedGrant>& ended_grants,
                    std::time_t now);
/// Calls `visitor` for each entry, oldest first, and then for those in spill files. Returns the number of
/// corrupt lines, which are skipped.
std::size_t read_history(const StateDirectory& state,
                         const std::function<void(const HistoryEntry&)>& visitor);

}  // namespace gpualloc::store
