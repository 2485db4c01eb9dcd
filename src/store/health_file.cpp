// The files that hold a HealthCache, and the lock that lets concurrent calls share one probe.
#include "gpualloc/store/health_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include "gpualloc/base/record_codec.hpp"
#include "gpualloc/os/file_lock.hpp"
#include "gpualloc/os/privileges.hpp"
#include "gpualloc/os/system_info.hpp"

namespace gpualloc::store {
namespace {

constexpr auto health_record_fields = [](auto& record, auto visit) {
    visit("id", record.gpu_id, "");
    visit("ms", record.time_ms, 0);
    visit("ends", record.abnormal_end_count, 0U);
    visit("faulty", record.is_faulty, false);
    visit("stalled", record.is_stalled, false);
    visit("lost", record.may_be_lost, false);
    visit("exclusive", record.is_exclusive, false);
    visit("unregistered", record.has_unregistered_process, false);
};

constexpr std::string_view client_list_confirmed_line = "client-list-confirmed";

/// The hash detects a corrupt cache. It does not authenticate it.
std::string format_health_header(std::string_view records, const std::string& boot_id) {
    return fmt::format("health-1 {} {:x}", boot_id, std::hash<std::string_view>()(records));
}

AtomicFile get_health_file(const StateDirectory& state, uid_t uid) {
    constexpr std::size_t max_health_file_bytes = std::size_t{1} << 20;
    const mode_t mode = state.is_installed() ? 0640 : 0644;
    return {state.get_runtime_directory(),
            fmt::format("{}.health.{}", state.get_node_name(), uid),
            {.max_bytes = max_health_file_bytes, .mode = mode}};
}

/// In a shared directory, another user can create a file with this name.
bool is_owned_by(const AtomicFile& file, uid_t uid) {
    const os::ScopedEffectiveGid state_group;
    const auto status = file.get_status();
    return status && status->st_uid == uid && S_ISREG(status->st_mode);
}

HealthCache read_user_health_cache(const StateDirectory& state, uid_t uid) {
    const AtomicFile file = get_health_file(state, uid);
    return is_owned_by(file, uid) ? parse_health_cache(file.read().value_or(""), os::get_boot_id())
                                  : HealthCache();
}

/// The lock's file holds the ProcessId of the last call that acquired it.
bool is_lock_holder_running(const os::FileDescriptor& file, const os::ProcessSource& processes) {
    ProcessId holder;
    return ::pread(file.get(), &holder, sizeof holder, 0) == sizeof holder &&
           processes.get_process_state(holder) == os::ProcessState::running;
}

}  // namespace

std::string format_health_cache(const HealthCache& cache, const std::string& boot_id) {
    std::string records;
    if (cache.is_client_list_confirmed) records.append(client_list_confirmed_line).append("\n");
    for (const HealthRecord& entry : cache.records)
        record::append_fields(records, entry, health_record_fields);
    return format_health_header(records, boot_id) + "\n" + records;
}

HealthCache parse_health_cache(std::string_view contents, const std::string& boot_id) {
    const std::string_view header = text::consume_until(contents, '\n');
    if (header != format_health_header(contents, boot_id)) return {};
    HealthCache cache;
    try {
        for (const std::string_view line : text::split(contents, "\n")) {
            if (line == client_list_confirmed_line) {
                cache.is_client_list_confirmed = true;
            } else {
                record::parse_fields(line, cache.records.emplace_back(), health_record_fields);
            }
        }
    } catch (const ParseError&) {
        return {};
    }
    return cache;
}

HealthCache read_health_cache(const StateDirectory& state) {
    const os::ScopedEffectiveGid state_group;
    HealthCache cache = read_user_health_cache(state, 0);
    if (const uid_t own_uid = ::geteuid(); own_uid != 0) cache.merge(read_user_health_cache(state, own_uid));
    return cache;
}

void update_health_cache(const StateDirectory& state, const HealthCache& update) {
    const uid_t own_uid = ::geteuid();
    const AtomicFile file = get_health_file(state, own_uid);
    file.update([&](const AtomicFile::Contents& contents) {
        HealthCache cache;
        if (contents && is_owned_by(file, own_uid)) cache = parse_health_cache(*contents, os::get_boot_id());
        cache.merge(update);
        return format_health_cache(cache, os::get_boot_id());
    });
}

ProbeLock acquire_or_await_probe_lock(const StateDirectory& state, const os::ProcessSource& processes,
                                      std::chrono::steady_clock::time_point deadline) {
    const uid_t own_uid = ::geteuid();
    os::FileDescriptor file;
    {
        const os::ScopedEffectiveGid state_group;
        const std::string name = fmt::format("{}.probe.{}", state.get_node_name(), own_uid);
        file = state.get_runtime_directory().create_file(name, O_RDWR, 0600);
    }
    if (file.get_status().st_uid != own_uid) return {};

    if (::flock(file.get(), LOCK_EX | LOCK_NB) == 0) {
        const ProcessId own_id = processes.read_process(processes.get_own_pid()).value().id;
        if (::pwrite(file.get(), &own_id, sizeof own_id, 0) != sizeof own_id) return {};
        return {.file = std::move(file)};
    }
    constexpr std::chrono::milliseconds holder_check_interval{200};
    while (!os::lock_with_timeout(file, holder_check_interval)) {
        if (std::chrono::steady_clock::now() >= deadline || !is_lock_holder_running(file, processes)) break;
    }
    return {.has_waited = true};
}

}  // namespace gpualloc::store
