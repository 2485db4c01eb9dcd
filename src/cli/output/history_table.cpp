// Prints --history as a table of ended grants, followed by the GPU-hours of each user.
#include "gpualloc/cli/output/history_table.hpp"

#include <fmt/format.h>

#include <string>

#include "gpualloc/base/escaping.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/base/time_format.hpp"
#include "gpualloc/cli/output/owner_name.hpp"
#include "gpualloc/cli/output/stdout_writer.hpp"

namespace gpualloc::cli {
namespace {

/// Pads `cell` to `width` columns. A wider cell is not truncated, and is followed by one space.
void append_history_cell(std::string& output, std::string_view cell, std::size_t width) {
    const std::size_t cell_width = text::get_display_width(cell);
    output.append(cell).append(cell_width < width ? width - cell_width : 1, ' ');
}

/// Formats as 2027-01-02 14:40.
std::string format_start_cell(const store::HistoryEntry& entry) {
    if (entry.start_time == 0) return "?";
    std::string cell = text::format_iso_time(entry.start_time);
    cell.resize(cell.rfind(':'));
    cell[cell.find('T')] = ' ';
    return cell;
}

std::string format_duration_cell(const store::HistoryEntry& entry) {
    if (entry.start_time == 0) return "?";
    return (entry.has_inexact_end() ? "<=" : "") + text::format_duration(entry.end_time - entry.start_time);
}

/// Formats as exited(0). The cell has no blank, so that the columns can be split at blanks.
std::string format_end_cell(const store::HistoryEntry& entry) {
    const std::string_view reason = store::get_end_reason_name(entry.end_reason);
    return entry.exit_status ? fmt::format("{}({})", reason, *entry.exit_status) : std::string(reason);
}

std::string format_gpus_cell(const store::HistoryEntry& entry) {
    std::string cell = text::format_ranges(entry.gpus);
    if (entry.share < shares_per_gpu) cell += " (" + format_shares(entry.share) + ")";
    return cell;
}

void append_history_row(std::string& output, const store::HistoryEntry& entry) {
    constexpr std::size_t start_width = 18;
    constexpr std::size_t end_width = 13;
    constexpr std::size_t default_width = 10;
    append_history_cell(output, format_start_cell(entry), start_width);
    append_history_cell(output, format_duration_cell(entry), default_width);
    append_history_cell(output, format_end_cell(entry), end_width);
    append_history_cell(output, format_gpus_cell(entry), default_width);
    append_history_cell(output, format_owner_cell(entry.uid), default_width);
    output += text::escape_unprintable(entry.name.empty() ? entry.id : entry.id + " " + entry.name);
    output += '\n';
}

void append_usage_totals(std::string& output, const UsageByUid& usage_by_uid) {
    constexpr std::size_t user_width = 12;
    output += "\nUSER          GRANTS  GPU-HOURS\n";
    for (const auto& [uid, usage] : usage_by_uid) {
        append_history_cell(output, format_owner_cell(uid), user_width);
        output += fmt::format("{:>8}  {:.2f}", usage.grant_count, usage.exact_gpu_hours);
        if (usage.inexact_gpu_hours > 0) output += fmt::format(" to {:.2f}", usage.get_max_gpu_hours());
        output += '\n';
    }
    output += "\n<= marks an upper bound: the end of the grant was detected after it occurred.\n";
}

}  // namespace

void print_history_table(const HistoryReader& read_entries) {
    std::string output = "START (UTC)       LASTED    END          GPUS      USER      JOB\n";
    UsageByUid usage_by_uid;
    read_entries([&](const store::HistoryEntry& entry) {
        usage_by_uid[entry.uid].add_entry(entry);
        append_history_row(output, entry);
        flush_if_full(output);
    });
    if (usage_by_uid.empty()) {
        print_text("No grant has ended yet.\n");
        return;
    }
    append_usage_totals(output, usage_by_uid);
    print_text(output);
}

}  // namespace gpualloc::cli
