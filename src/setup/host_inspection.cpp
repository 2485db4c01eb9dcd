// Reads a HostState from this machine.
#include "gpualloc/setup/host_inspection.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <system_error>
#include <utility>

#include "gpualloc/alloc/ledger_transaction.hpp"
#include "gpualloc/alloc/node_snapshot.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/isolation/device_cgroup.hpp"
#include "gpualloc/os/file_io.hpp"
#include "gpualloc/os/system_info.hpp"
#include "gpualloc/setup/trust_inspection.hpp"
#include "gpualloc/store/data_file.hpp"

namespace gpualloc::setup {
namespace {

void inspect_file(HostState& host, const std::string& path) {
    if (const auto attributes = read_file_attributes(path)) host.files[path].attributes = *attributes;
}

bool is_proc_mounted_with_hidepid() {
    const std::string mounts = os::try_read_file("/proc/self/mounts").value_or("");
    bool has_hidepid = false;
    for (const std::string_view line : text::split(mounts, "\n")) {
        const auto fields = text::split(line);
        // The kernel lists the option only if it is enabled. The last mount hides the earlier ones.
        if (fields.size() > 3 && fields[1] == "/proc")
            has_hidepid = fields[3].find("hidepid=") != std::string_view::npos;
    }
    return has_hidepid;
}

bool is_tmpfiles_entry_installed() {
    constexpr std::array prefixes{"/etc", "/usr/lib", "/usr/local/lib"};
    return std::ranges::any_of(prefixes, [](const char* prefix) {
        return ::access(fmt::format("{}/tmpfiles.d/gpualloc.conf", prefix).c_str(), F_OK) == 0;
    });
}

bool is_slurmd_running(const os::ProcessSource& processes) {
    return std::ranges::any_of(processes.list_pids(), [&](int pid) {
        const auto process = processes.read_process(pid);
        if (!process || process->name != "slurmd" || process->has_exited()) return false;
        const auto credentials = processes.read_credentials(pid);
        return credentials && credentials->real_uid == 0;
    });
}

void inspect_installation(HostState& host) {
    host.binary_path = os::try_read_symlink("/proc/self/exe").value_or("");
    host.state_group = os::find_group_id(store::state_group_name);
    struct statvfs mount{};
    host.is_binary_on_nosuid_mount =
        ::statvfs(host.binary_path.c_str(), &mount) == 0 && (mount.f_flag & ST_NOSUID) != 0;
    host.has_hidepid = is_proc_mounted_with_hidepid();
    host.has_tmpfiles_entry = is_tmpfiles_entry_installed();

    inspect_file(host, host.binary_path);
    for (const std::string& name : host.link_names) inspect_file(host, host.get_program_path(name));
    for (const char* path : {store::installed_config_directory, tmpfiles_directory, profile_directory,
                             debian_csh_profile_directory})
        inspect_file(host, path);
    for (const ProfileScript& script : host.get_profile_scripts()) {
        inspect_file(host, script.source_path);
        inspect_file(host, script.get_path());
    }
    for (const std::string& path : host.launcher_paths) inspect_text_file(host, path);
    inspect_text_file(host, host.get_undo_script_path());
}

void inspect_state_directory(HostState& host, const std::string& path) {
    inspect_file(host, path);
    struct statvfs status{};
    if (::statvfs(path.c_str(), &status) != 0) return;
    FileSystemInfo& file_system = host.state_file_systems[path];
    file_system.is_read_only = (status.f_flag & ST_RDONLY) != 0;
    // A file system without a limit reports a total of 0. Blocks that are reserved for root do not count.
    if (status.f_blocks > 0) file_system.available_bytes = std::uint64_t{status.f_bavail} * status.f_frsize;
    if (status.f_files > 0) file_system.available_inodes = status.f_favail;
}

void read_state_files(alloc::NodeContext& context, HostState& host) {
    const store::StateDirectory& state = context.get_state();
    static_cast<void>(state.get_persistent_directory());
    host.is_state_open = true;
    host.ledger_error = capture_error([&] { const alloc::LedgerTransaction transaction(context); });
    host.drains_error = capture_error([&] { static_cast<void>(state.read_drains()); });
}

void inspect_state(alloc::NodeContext& context, HostState& host) {
    inspect_file(host, host.get_ledger_path());
    if (!host.directory.empty()) {
        inspect_state_directory(host, host.directory);
        host.is_directory_writable = ::access(host.directory.c_str(), W_OK | X_OK) == 0;
        read_state_files(context, host);
        return;
    }
    inspect_state_directory(host, store::installed_runtime_directory);
    inspect_state_directory(host, store::installed_persistent_directory);
    // For root, opening the state would create a missing directory.
    if (!host.has_file(store::installed_runtime_directory) ||
        !host.has_file(store::installed_persistent_directory))
        return;
    // The error is not stored, because the checks of owners and modes report its cause.
    capture_error([&] { read_state_files(context, host); });
}

void inspect_node(alloc::NodeContext& context, HostState& host) {
    host.data_path = context.find_data_file().value_or("");
    inspect_text_file(host, host.data_path);
    host.config_error = capture_error([&] {
        host.config = context.get_config();
        alloc::NodeSnapshot snapshot = host.is_state_open && !host.drains_error
                                           ? alloc::read_node_snapshot(context, gpu::ProbeLevel::usage)
                                           : alloc::read_stateless_snapshot(context, gpu::ProbeLevel::usage);
        host.node = std::move(snapshot.node);
        host.driver_warning = std::move(snapshot.warning);
    });
}

}  // namespace

HostState inspect_host(alloc::NodeContext& context, const SchedulerFiles& scheduler_files) {
    HostState host{.node_name = context.get_location().node_name,
                   .directory = context.get_location().directory,
                   .is_caller_root = ::getuid() == 0,
                   .link_names = {"gpufree"},
                   .launcher_paths = scheduler_files.launcher_paths};
    host.link_names.insert(host.link_names.end(), scheduler_files.link_names.begin(),
                           scheduler_files.link_names.end());
    host.is_booted_with_systemd = ::access("/run/systemd/system", F_OK) == 0;
    host.is_slurm_node = is_slurmd_running(context.get_processes());
    inspect_installation(host);
    inspect_state(context, host);
    inspect_node(context, host);
    inspect_trust(host);
    return host;
}

void inspect_text_file(HostState& host, const std::string& path) {
    inspect_file(host, path);
    if (!host.has_file(path)) return;
    // A file that is unreadable or too large is not one that --setup wrote, so it counts as empty.
    capture_error(
        [&] { host.files[path].contents = os::read_file(path, store::max_data_file_bytes).value_or(""); });
}

void inspect_isolation(HostState& host) {
    if (!host.is_caller_root || !isolation::is_isolation_enabled(host.config, host.node)) return;
    host.is_isolation_tested = true;
    host.isolation_error = isolation::test_cgroup_support();
}

std::optional<Error> capture_error(const std::function<void()>& function) {
    try {
        function();
        return std::nullopt;
    } catch (const Error& error) {
        return error;
    } catch (const std::system_error& error) {
        const bool is_denied = error.code() == std::errc::permission_denied;
        return Error(is_denied ? ErrorCode::permission_denied : ErrorCode::state, error.what());
    }
}

}  // namespace gpualloc::setup
