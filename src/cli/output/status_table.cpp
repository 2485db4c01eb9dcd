// Formats --status as a table of at most 80 columns.
#include "gpualloc/cli/output/status_table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "gpualloc/alloc/rejection_message.hpp"
#include "gpualloc/base/escaping.hpp"
#include "gpualloc/base/time_format.hpp"
#include "gpualloc/cli/output/gpu_rows.hpp"
#include "gpualloc/cli/output/owner_name.hpp"

namespace gpualloc::cli {
namespace {

constexpr std::size_t max_table_width = 80;
constexpr std::size_t column_gap = 2;

enum StatusColumn : std::size_t {
    index_column,
    model_column,
    memory_column,
    utilisation_column,
    job_column,
    user_column,
    since_column,
    status_column_count,
};
using StatusCells = std::array<std::string, status_column_count>;
using ColumnWidths = std::array<std::size_t, status_column_count>;

/// The values are ANSI SGR parameters.
enum class TextColour { none = 0, bold = 1, red = 31, green = 32, yellow = 33 };

struct StatusLine {
    StatusCells cells;
    TextColour colour = TextColour::none;
    std::string remark;  ///< if not empty, it spans the table and `cells` is unused
};

TextColour get_state_colour(GpuState state) {
    switch (state) {
        case GpuState::free: return TextColour::green;
        case GpuState::drained: return TextColour::yellow;
        case GpuState::stray:
        case GpuState::faulty:
        case GpuState::gone: return TextColour::red;
        default: return TextColour::none;
    }
}

std::string_view get_state_cell(GpuState state) {
    if (state == GpuState::stray) return "in use";
    if (state == GpuState::partitioned) return "in slices";
    return get_gpu_state_name(state);
}

std::string format_model_cell(const Gpu& gpu) {
    if (gpu.is_slice()) return fmt::format("{} of {}", gpu.mig_profile, gpu.card_index);
    std::string_view model = gpu.model;
    for (const std::string_view brand : {"NVIDIA ", "GeForce ", "Tesla ", "AMD ", "Instinct "}) {
        if (model.starts_with(brand)) model.remove_prefix(brand.size());
    }
    return text::escape_unprintable(model);
}

std::string format_memory_cell(const Gpu& gpu) {
    const auto round_to_gib = [](std::uint64_t mib) { return (mib + 512) / 1024; };
    if (gpu.memory_mib == 0) return "";
    if (!gpu.status.used_memory_mib) return fmt::format("{}G", round_to_gib(gpu.memory_mib));
    return fmt::format("{}/{}G", round_to_gib(*gpu.status.used_memory_mib), round_to_gib(gpu.memory_mib));
}

std::string format_utilisation_cell(const Gpu& gpu, TableStyle style) {
    constexpr int percent_per_bar = 20;
    if (!gpu.status.utilisation_percent) return "";
    const int percent = *gpu.status.utilisation_percent;
    if (!style.has_utilisation_bars) return fmt::format("{:>3}%", percent);
    const int bar_count = (std::clamp(percent, 0, 100) + percent_per_bar - 1) / percent_per_bar;
    return fmt::format("[{:<5}]{:>3}%", std::string(bar_count, '|'), percent);
}

void set_grant_cells(StatusCells& cells, const Grant& grant, std::time_t now) {
    std::string& job_cell = cells[job_column];
    job_cell = grant.parent_id.empty() ? "" : " step ";
    job_cell += text::escape_unprintable(grant.id);
    if (grant.share < shares_per_gpu) job_cell.append(" (").append(format_shares(grant.share)).append(")");
    if (!grant.name.empty()) job_cell.append(" ").append(text::escape_unprintable(grant.name));
    cells[user_column] = format_owner_cell(grant.uid);
    cells[since_column] =
        grant.start_time == 0 ? "?" : text::format_duration(now - grant.start_time) + " ago";
}

std::vector<std::string> list_gpu_remarks(const GpuRow& row) {
    std::vector<std::string> remarks;
    if (row.state == GpuState::gone) remarks.emplace_back("held, but no longer on this node");
    if (!row.gpu->status.fault.empty()) remarks.push_back("faulty: " + row.gpu->status.fault);
    if (row.gpu->drain_reason) remarks.push_back("drained: " + *row.gpu->drain_reason);
    for (const GpuProcess* stray : row.strays) remarks.push_back(alloc::describe_stray(*stray));
    if (row.is_idle()) remarks.emplace_back("held but idle");
    return remarks;
}

void append_gpu_lines(std::vector<StatusLine>& lines, const GpuRow& row, TableStyle style, std::time_t now) {
    const Gpu& gpu = *row.gpu;
    const TextColour colour = get_state_colour(row.state);
    lines.push_back({.cells = {std::to_string(row.gpu_index), format_model_cell(gpu), format_memory_cell(gpu),
                               format_utilisation_cell(gpu, style), std::string(get_state_cell(row.state))},
                     .colour = colour});
    // The first grant replaces the state in the GPU's own line.
    for (const Grant* grant : row.grants) {
        if (grant != row.grants.front()) lines.emplace_back();
        set_grant_cells(lines.back().cells, *grant, now);
    }
    for (const std::string& remark : list_gpu_remarks(row)) {
        lines.push_back({.colour = colour == TextColour::none ? TextColour::yellow : colour,
                         .remark = "     " + text::escape_unprintable(remark)});
    }
}

std::string describe_waiter(const Waiter& waiter, std::time_t now) {
    return fmt::format("{} of {}, for {}{}, since {} ago{}", waiter.id, get_owner_name(waiter.uid),
                       alloc::describe_requests({GpuRequest{.amount = waiter.amount}}),
                       waiter.parent_id.empty() ? "" : " of " + waiter.parent_id,
                       text::format_duration(now - waiter.start_time),
                       waiter.is_parked ? "; too few are in service" : "");
}

void append_waiter_lines(std::vector<StatusLine>& lines, const Ledger& ledger, std::time_t now) {
    if (ledger.waiters.empty()) return;
    lines.push_back({.colour = TextColour::bold, .remark = "Waiting, in order:"});
    for (const Waiter& waiter : ledger.waiters) {
        lines.push_back({.remark = "  " + text::escape_unprintable(describe_waiter(waiter, now))});
    }
}

/// `lines` starts with the header. A column from the driver gets width 0 if all its cells are empty.
ColumnWidths measure_columns(const std::vector<StatusLine>& lines) {
    ColumnWidths widths{};
    for (std::size_t column = 0; column < status_column_count; ++column) {
        std::size_t& width = widths[column];
        for (std::size_t line_index = 1; line_index < lines.size(); ++line_index) {
            width = std::max(width, text::get_display_width(lines[line_index].cells[column]));
        }
        const bool is_from_driver = column >= model_column && column <= utilisation_column;
        if (width > 0 || !is_from_driver) width = std::max(width, lines.front().cells[column].size());
    }
    return widths;
}

/// Narrows columns, least important text first, until the table fits in max_table_width.
ColumnWidths shrink_columns(ColumnWidths widths) {
    constexpr auto min_widths = std::to_array<std::pair<StatusColumn, std::size_t>>({{user_column, 12},
                                                                                     {model_column, 16},
                                                                                     {job_column, 24},
                                                                                     {user_column, 8},
                                                                                     {model_column, 9},
                                                                                     {job_column, 8}});
    std::size_t table_width = 0;
    for (const std::size_t width : widths) table_width += width > 0 ? width + column_gap : 0;
    table_width -= column_gap;  // no gap follows the last column

    for (const auto& [column, min_width] : min_widths) {
        if (table_width <= max_table_width) break;
        if (widths[column] <= min_width) continue;
        const std::size_t reduction = std::min(table_width - max_table_width, widths[column] - min_width);
        widths[column] -= reduction;
        table_width -= reduction;
    }
    return widths;
}

std::string format_node_heading(const alloc::NodeReport& report, const std::vector<GpuRow>& rows) {
    const std::size_t allocatable_count = get_allocatable_gpus(report.node).size();
    return fmt::format("{}: {} of {} GPU{} free{}", text::escape_unprintable(report.name),
                       std::ranges::count(rows, GpuState::free, &GpuRow::state), allocatable_count,
                       allocatable_count == 1 ? "" : "s",
                       report.is_verified ? "" : " (from its ledger; not verified from here)");
}

class StatusTableBuilder {
public:
    StatusTableBuilder(TableStyle style, std::time_t now) : style_(style), now_(now) {}

    void append_node(const alloc::NodeReport& report) {
        const std::vector<GpuRow> rows = make_gpu_rows(report);
        if (!output_.empty()) output_ += '\n';
        append_wrapped(format_node_heading(report, rows), TextColour::bold);
        if (!report.problem.empty())
            append_wrapped(text::escape_unprintable(report.problem), TextColour::red);
        if (rows.empty()) {
            if (report.is_verified)
                output_ += "No GPU was found. Load the driver, or put GPU=N in a data file.\n";
            return;
        }
        std::vector<StatusLine> lines{
            {{"GPU", "MODEL", "MEMORY", "USE", "JOB", "USER", "SINCE"}, TextColour::bold}};
        for (const GpuRow& row : rows) append_gpu_lines(lines, row, style_, now_);
        append_waiter_lines(lines, report.ledger, now_);
        append_table(lines);
    }

    [[nodiscard]] std::string take_output() && { return std::move(output_); }

private:
    void append_table(const std::vector<StatusLine>& lines) {
        const ColumnWidths widths = shrink_columns(measure_columns(lines));
        std::string padded_cells;
        for (const StatusLine& line : lines) {
            if (!line.remark.empty()) {
                append_wrapped(line.remark, line.colour);
                continue;
            }
            padded_cells.clear();
            for (std::size_t column = 0; column < status_column_count; ++column) {
                if (widths[column] == 0) continue;
                const std::string cell = text::truncate_to_width(line.cells[column], widths[column]);
                padded_cells.append(cell).append(widths[column] + column_gap - text::get_display_width(cell),
                                                 ' ');
            }
            append_line(padded_cells, line.colour);
        }
    }

    /// Wraps `remark` instead of truncating it, at a space if there is one in the second half of the line.
    void append_wrapped(std::string remark, TextColour colour) {
        constexpr std::string_view continuation_indent = "       ";
        while (text::get_display_width(remark) > max_table_width) {
            // The truncated text ends with a '~' that is not part of `remark`.
            std::size_t line_end = text::truncate_to_width(remark, max_table_width).size() - 1;
            const std::size_t last_space = remark.rfind(' ', line_end);
            if (last_space != std::string::npos && last_space > max_table_width / 2)
                line_end = last_space + 1;
            append_line(std::string_view(remark).substr(0, line_end), colour);
            remark.replace(0, line_end, continuation_indent);
        }
        append_line(remark, colour);
    }

    void append_line(std::string_view line, TextColour colour) {
        line = line.substr(0, line.find_last_not_of(' ') + 1);
        if (style_.has_colour && colour != TextColour::none) {
            output_ += fmt::format("\033[{}m{}\033[0m", static_cast<int>(colour), line);
        } else {
            output_ += line;
        }
        output_ += '\n';
    }

    TableStyle style_;
    std::time_t now_;
    std::string output_;
};

}  // namespace

std::string format_status_table(const std::vector<alloc::NodeReport>& reports, TableStyle style,
                                std::time_t now) {
    StatusTableBuilder builder(style, now);
    for (const alloc::NodeReport& report : reports) builder.append_node(report);
    return std::move(builder).take_output();
}

}  // namespace gpualloc::cli
