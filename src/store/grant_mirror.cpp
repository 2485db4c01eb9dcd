// The mirror of the running grants, which lets the history include those that a reboot ended.
#include "gpualloc/store/grant_mirror.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <functional>
#include <set>
#include <utility>

#include "gpualloc/base/log.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/privileges.hpp"
#include "gpualloc/os/system_info.hpp"
#include "gpualloc/store/history.hpp"
#include "gpualloc/store/ledger_codec.hpp"

namespace gpualloc::store {
namespace {

std::string get_mirror_name(const StateDirectory& state) {
    return state.get_node_name() + ".running";
}

bool is_mirrored_grant(const Grant& grant) {
    return grant.parent_id.empty() && !grant.gpus.empty() && grant.kind != GrantKind::imported;
}

bool starts_with_line(const os::FileDescriptor& file, const std::string& line) {
    std::string start(line.size(), '\0');
    return ::pread(file.get(), start.data(), start.size(), 0) == std::ssize(start) && start == line;
}

/// Returns nothing if the mirror is of this boot.
std::vector<HistoryEntry> read_rebooted_entries(const StateDirectory& state) {
    const std::string contents =
        state.get_persistent_directory().read_file(get_mirror_name(state), max_ledger_bytes).value_or("");
    std::string_view remaining = contents;
    if (text::consume_until(remaining, '\n') == os::get_boot_id()) return {};
    std::vector<HistoryEntry> entries;
    for (std::string_view line;
         !remaining.empty() && (line = text::consume_until(remaining, '\n')) != "END";) {
        if (auto entry = parse_history_line(line)) entries.push_back(std::move(*entry));
    }
    return entries;
}

/// Omits the grants that the history has, because a call may have been killed after appending them.
void append_rebooted_entries(const StateDirectory& state) {
    std::vector<HistoryEntry> entries = read_rebooted_entries(state);
    if (entries.empty()) return;
    std::set<std::pair<std::time_t, std::string>> recorded_grants;
    read_history(state, [&](const HistoryEntry& entry) {
        if (entry.end_reason == EndReason::rebooted) recorded_grants.emplace(entry.start_time, entry.id);
    });
    std::erase_if(entries, [&](const HistoryEntry& entry) {
        return recorded_grants.contains({entry.start_time, entry.id});
    });
    for (HistoryEntry& entry : entries) entry.end_time = std::time(nullptr);
    append_history_entries(state, entries);
}

void write_grant_mirror(const StateDirectory& state, const Ledger& ledger) {
    const os::Directory& directory = state.get_persistent_directory();
    const std::string name = get_mirror_name(state);
    const os::ScopedEffectiveGid state_group;
    const os::FileDescriptor file = directory.create_file(name, O_RDWR, state.get_file_mode());
    std::string contents = os::get_boot_id() + "\n";
    // If the ledger itself has survived the reboot, its grants reach the history with this commit.
    const bool has_ledger_survived =
        std::ranges::count(ledger.ended_grants, EndReason::rebooted, &EndedGrant::reason) > 0;
    if (!has_ledger_survived && !starts_with_line(file, contents)) append_rebooted_entries(state);

    // This is shorter than the ledger, so it is within the caller's RLIMIT_FSIZE.
    for (const Grant& grant : ledger.grants) {
        if (is_mirrored_grant(grant))
            contents += format_history_line(make_history_entry(grant, EndReason::rebooted, grant.start_time));
    }
    contents += "END\n";
    if (!os::write_all(file.get(), contents)) os::throw_errno("cannot write " + directory.join_path(name));
}

}  // namespace

std::size_t hash_mirrored_grants(const Ledger& ledger) {
    constexpr std::size_t multiplier = 1'000'003;
    std::size_t hash = 0;
    const auto add_value = [&](std::size_t value) { hash = hash * multiplier + value; };
    for (const Grant& grant : ledger.grants) {
        if (!is_mirrored_grant(grant)) continue;
        add_value(std::hash<std::string>{}(grant.id));
        add_value(grant.start_time);
        add_value(grant.uid);
        add_value(grant.share);
        add_value(grant.exit_status.value_or(-1));
        for (const int index : grant.gpus) add_value(index);
    }
    return hash;
}

bool has_rebooted_grants(const StateDirectory& state) {
    if (!state.is_installed()) return false;
    try {
        const os::ScopedEffectiveGid state_group;
        return !read_rebooted_entries(state).empty();
    } catch (const std::exception& error) {
        log::info(error.what());
        return false;
    }
}

void update_grant_mirror(const StateDirectory& state, const Ledger& ledger) {
    try {
        if (state.is_installed()) write_grant_mirror(state, ledger);
    } catch (const std::exception& error) {
        log::info(error.what());
    }
}

}  // namespace gpualloc::store
