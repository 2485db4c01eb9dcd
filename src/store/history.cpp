// The history: one line per ended grant, in a file that is rotated at a fixed size.
#include "gpualloc/store/history.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <utility>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/record_codec.hpp"
#include "gpualloc/base/time_format.hpp"
#include "gpualloc/os/privileges.hpp"
#include "gpualloc/store/gpu_indexes.hpp"
#include "gpualloc/store/history_spill.hpp"
#include "gpualloc/store/ledger_validation.hpp"
#include "gpualloc/store/optional_token.hpp"

namespace gpualloc::store {
namespace {

/// Indexed by EndReason.
constexpr std::array<std::string_view, 6> end_reason_names{"freed",  "epilog",   "traded",
                                                           "reaped", "rebooted", "exited"};
/// A file exceeds history_rotation_bytes if rotation fails or one append is large.
constexpr std::size_t max_history_file_bytes = 16 * history_rotation_bytes;
/// Room below RLIMIT_FSIZE for concurrent appends, because a write that crosses the limit is truncated.
constexpr std::size_t append_margin_bytes = std::size_t{64} << 10;

std::string get_current_history_name(const StateDirectory& state) {
    return state.get_node_name() + ".history";
}

std::string get_rotated_history_name(const StateDirectory& state) {
    return state.get_node_name() + ".history.1";
}

/// Returns the name of a field whose value a history line cannot store, or null. Used in both directions.
const char* find_invalid_history_field(const HistoryEntry& entry) {
    if (!text::is_representable_time(entry.start_time)) return "start time";
    if (!text::is_representable_time(entry.end_time)) return "end time";
    if (static_cast<std::size_t>(entry.end_reason) >= end_reason_names.size()) return "end reason";
    if (entry.gpus.empty() || !is_valid_gpu_list(entry.gpus)) return "GPU list";
    if (entry.share < 0 || entry.share > shares_per_gpu) return "share";
    if (entry.id.empty()) return "id";
    if (!is_valid_exit_status(entry.exit_status.value_or(0))) return "exit status";
    return nullptr;
}

/// Parses the end of a line: any name=value fields, of which unknown ones are ignored, and the full stop.
bool parse_optional_fields(std::string_view fields, HistoryEntry& entry) {
    for (std::string_view field; (field = text::consume_token(fields)) != ".";) {
        if (!record::is_well_formed_field(field)) return false;
        const std::string_view name = text::consume_until(field, '=');
        if (name == "exit_status" && !record::parse_value(field, entry.exit_status)) return false;
    }
    return text::consume_token(fields).empty();
}

/// Shortens the name and the id of `entry` until its line has at most `max_bytes`.
std::string format_bounded_history_line(HistoryEntry entry, std::size_t max_bytes) {
    std::string line = format_history_line(entry);
    while (line.size() > max_bytes && (!entry.name.empty() || entry.id.size() > 1)) {
        std::string& longer_text = entry.name.size() >= entry.id.size() ? entry.name : entry.id;
        longer_text.resize(longer_text.size() / 2);
        line = format_history_line(entry);
    }
    return line;
}

std::optional<EndReason> parse_end_reason(std::string_view token) {
    const auto* name = std::ranges::find(end_reason_names, token);
    if (name == end_reason_names.end()) return std::nullopt;
    return static_cast<EndReason>(name - end_reason_names.begin());
}

/// True if `file` lacks a final newline, as after a write to a full disk.
bool ends_with_partial_line(const os::FileDescriptor& file, off_t size) {
    char last_byte = '\n';
    return size > 0 && ::pread(file.get(), &last_byte, 1, size - 1) == 1 && last_byte != '\n';
}

/// Of concurrent writers, only the one that locks `file` while it is still the current file rotates it.
void rotate_history(const StateDirectory& state, const os::FileDescriptor& file) {
    if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0) return;
    const os::Directory& directory = state.get_persistent_directory();
    const std::string current_name = get_current_history_name(state);
    const auto current_status = directory.stat_file(current_name);
    if (!current_status || current_status->st_ino != file.get_status().st_ino) return;
    const int directory_fd = directory.get_fd().get();
    if (::renameat(directory_fd, current_name.c_str(), directory_fd,
                   get_rotated_history_name(state).c_str()) != 0) {
        os::throw_errno("cannot rename " + directory.join_path(current_name));
    }
}

std::string read_history_file(const os::Directory& directory, const std::string& name) {
    const os::ScopedEffectiveGid state_group;
    return directory.read_file(name, max_history_file_bytes).value_or("");
}

}  // namespace

std::string_view get_end_reason_name(EndReason reason) {
    return end_reason_names.at(static_cast<std::size_t>(reason));
}

// The final "." distinguishes a complete line from a truncated one.
std::string format_history_line(const HistoryEntry& entry) {
    if (const char* field_name = find_invalid_history_field(entry)) {
        throw Error(ErrorCode::state, fmt::format("cannot write the history entry of grant {}: invalid {}",
                                                  text::quote_excerpt(entry.id), field_name));
    }
    const std::string optional_fields =
        entry.exit_status ? fmt::format(" exit_status={}", *entry.exit_status) : "";
    return fmt::format("{} {} {} {} {} {} {} {}{} .\n", text::format_iso_time(entry.start_time),
                       text::format_iso_time(entry.end_time), get_end_reason_name(entry.end_reason),
                       entry.uid, text::format_ranges(entry.gpus), entry.share,
                       text::percent_encode(entry.id), encode_optional_token(entry.name), optional_fields);
}

std::optional<HistoryEntry> parse_history_line(std::string_view line) {
    const auto next_token = [&] { return text::consume_token(line); };
    HistoryEntry entry;
    const bool is_complete =
        record::assign_parsed(text::parse_time(next_token()), entry.start_time) &&
        record::assign_parsed(text::parse_time(next_token()), entry.end_time) &&
        record::assign_parsed(parse_end_reason(next_token()), entry.end_reason) &&
        record::parse_value(next_token(), entry.uid) &&
        record::assign_parsed(text::parse_ranges(next_token(), gpu_index_limit), entry.gpus) &&
        record::parse_value(next_token(), entry.share) && record::parse_value(next_token(), entry.id) &&
        record::assign_parsed(decode_optional_token(next_token()), entry.name) &&
        parse_optional_fields(line, entry);
    if (!is_complete || find_invalid_history_field(entry)) return std::nullopt;
    return entry;
}

HistoryEntry make_history_entry(const Grant& grant, EndReason reason, std::time_t end_time) {
    return {.start_time = grant.start_time,
            .end_time = end_time,
            .end_reason = reason,
            .uid = grant.uid,
            .gpus = grant.gpus,
            .share = grant.share,
            .id = grant.id,
            .name = grant.name,
            .exit_status = grant.exit_status};
}

void append_history_entries(const StateDirectory& state, const std::vector<HistoryEntry>& entries) {
    const os::Directory& directory = state.get_persistent_directory();
    const std::string name = get_current_history_name(state);
    const os::ScopedEffectiveGid state_group;
    const os::FileDescriptor file = directory.create_file(name, O_RDWR | O_APPEND, state.get_file_mode());
    const ScopedFileSizeLimit limit;
    std::string lines;
    for (const HistoryEntry& entry : entries)
        lines += format_bounded_history_line(entry, limit.get_max_bytes());

    const off_t initial_size = file.get_status().st_size;
    std::size_t size = initial_size;
    const auto try_append = [&](std::string_view new_lines) {
        if (size + new_lines.size() + append_margin_bytes > limit.get_max_bytes()) return false;
        const bool needs_newline =
            std::cmp_equal(size, initial_size) && ends_with_partial_line(file, initial_size);
        if (!os::write_all(file.get(), std::string(needs_newline ? "\n" : "").append(new_lines)))
            os::throw_errno("cannot write " + directory.join_path(name));
        size += new_lines.size();
        return true;
    };
    if (size + append_margin_bytes < limit.get_max_bytes()) merge_spill_files(state, try_append);
    if (!try_append(lines)) write_spill_files(state, lines, limit.get_max_bytes());
    if (size >= history_rotation_bytes) rotate_history(state, file);
}

void append_history(const StateDirectory& state, const std::vector<EndedGrant>& ended_grants,
                    std::time_t now) {
    std::vector<HistoryEntry> entries;
    entries.reserve(ended_grants.size());
    for (const auto& [grant, reason] : ended_grants)
        entries.push_back(make_history_entry(grant, reason, now));
    append_history_entries(state, entries);
}

std::size_t read_history(const StateDirectory& state,
                         const std::function<void(const HistoryEntry&)>& visitor) {
    std::vector<std::string> names = list_spill_files(state);
    names.insert(names.begin(), {get_rotated_history_name(state), get_current_history_name(state)});
    std::size_t corrupt_line_count = 0;
    for (const std::string& name : names) {
        const std::string contents = read_history_file(state.get_persistent_directory(), name);
        for (std::string_view remaining = contents; !remaining.empty();) {
            const std::string_view line = text::consume_until(remaining, '\n');
            if (const auto entry = parse_history_line(line)) {
                visitor(*entry);
            } else if (!text::trim(line).empty()) {
                ++corrupt_line_count;
            }
        }
    }
    return corrupt_line_count;
}

}  // namespace gpualloc::store
