// The location and names of a node's state files: the installed directories, or one directory from --dir.
#include "gpualloc/store/state_directory.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>
#include <system_error>
#include <tuple>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/time_format.hpp"
#include "gpualloc/os/privileges.hpp"
#include "gpualloc/os/system_info.hpp"
#include "gpualloc/store/drains.hpp"
#include "gpualloc/store/ledger_codec.hpp"

namespace gpualloc::store {
namespace {

/// The limit for the drains file, the boot marker and the inventory cache.
constexpr std::size_t max_auxiliary_file_bytes = std::size_t{4} << 20;

/// Without the gpualloc group, the state is private to root. Hooks still work, and --check reports it.
gid_t look_up_state_gid() {
    return os::find_group_id(state_group_name).value_or(0);
}

void create_installed_directory(const char* path) {
    if (::mkdir(path, 0700) != 0 && errno != EEXIST) os::throw_errno(fmt::format("cannot create {}", path));
    if (::chown(path, 0, look_up_state_gid()) != 0 || ::chmod(path, state_directory_mode) != 0) {
        os::throw_errno(fmt::format("cannot set the owner and mode of {}", path));
    }
}

std::optional<os::Directory> open_with_state_group(const char* path) {
    const os::ScopedEffectiveGid state_group;
    try {
        return os::Directory::open(path);
    } catch (const std::system_error& error) {
        if (error.code() != std::errc::permission_denied) throw;
        throw Error(ErrorCode::permission_denied,
                    fmt::format("cannot open {}: this gpualloc does not run setgid {}; use the installed "
                                "one, or run gpualloc --check as root",
                                path, state_group_name));
    }
}

os::Directory open_installed_directory(const char* path) {
    os::require_trusted(os::check_path_trust(path, get_state_trust_policy()), path,
                        ErrorCode::permission_denied);
    if (auto directory = open_with_state_group(path)) return std::move(*directory);
    if (::geteuid() != 0) {
        throw Error(ErrorCode::state,
                    fmt::format("{} does not exist; run gpualloc --setup as root, or use --dir", path));
    }
    create_installed_directory(path);
    return os::Directory::open(path).value();
}

os::Directory open_custom_directory(const StateLocation& location) {
    const std::string& path = location.directory;
    os::drop_setgid_permanently();
    if (location.is_hook) {
        os::require_trusted(os::check_path_trust(path, get_hook_trust_policy()), path,
                            ErrorCode::permission_denied);
    }
    auto directory = os::Directory::open(path);
    if (!directory)
        throw Error(ErrorCode::state, fmt::format("{0} does not exist; create it with mkdir {0}", path));
    return std::move(*directory);
}

}  // namespace

bool is_installed() {
    return ::access(installed_runtime_directory, F_OK) == 0 ||
           ::access(installed_persistent_directory, F_OK) == 0 ||
           ::access(installed_config_directory, F_OK) == 0;
}

os::TrustPolicy get_state_trust_policy() {
    // The installed binary's group is the state group. Using it avoids a lookup, which may load NSS modules.
    const auto saved_gid = os::get_saved_gid();
    return {.private_group = saved_gid ? *saved_gid : look_up_state_gid()};
}

os::TrustPolicy get_hook_trust_policy() {
    return {.owners = {::getuid()}};
}

StateDirectory StateDirectory::open(const StateLocation& location) {
    return StateDirectory(location);
}

StateDirectory::StateDirectory(const StateLocation& location)
    : location_(location),
      runtime_directory_(location.is_installed() ? open_installed_directory(installed_runtime_directory)
                                                 : open_custom_directory(location)) {}

const os::Directory& StateDirectory::get_persistent_directory() const {
    if (!is_installed()) return runtime_directory_;
    if (!persistent_directory_)
        persistent_directory_ = open_installed_directory(installed_persistent_directory);
    return *persistent_directory_;
}

mode_t StateDirectory::get_file_mode() const {
    if (is_installed()) return 0660;
    const bool is_shared = (runtime_directory_.get_fd().get_status().st_mode & (S_IWGRP | S_IWOTH)) != 0;
    return is_shared ? 0666 : 0644;
}

bool StateDirectory::is_caller_admin() const {
    const uid_t caller_uid = ::getuid();
    return caller_uid == 0 ||
           (!is_installed() && runtime_directory_.get_fd().get_status().st_uid == caller_uid);
}

AtomicFile StateDirectory::get_ledger_file() const {
    return {runtime_directory_,
            get_node_name() + ledger_suffix,
            {.max_bytes = max_ledger_bytes, .mode = get_file_mode()}};
}

AtomicFile StateDirectory::get_drains_file() const {
    return {get_persistent_directory(),
            get_node_name() + ".drains",
            {.max_bytes = max_auxiliary_file_bytes, .mode = get_file_mode(), .is_durable = true}};
}

AtomicFile StateDirectory::get_boot_marker_file() const {
    return {get_persistent_directory(),
            get_node_name() + ".boot",
            {.max_bytes = max_auxiliary_file_bytes, .mode = get_file_mode()}};
}

std::vector<Drain> StateDirectory::read_drains() const {
    const AtomicFile file = get_drains_file();
    return parse_drains(file.read().value_or(""), file.get_path());
}

std::string StateDirectory::back_up_ledger() const {
    const std::string ledger_name = get_node_name() + ledger_suffix;
    const std::string backup_name =
        fmt::format("{}.damaged.{}.{}", ledger_name, text::format_iso_time(std::time(nullptr)), ::getpid());
    std::string backup_path = runtime_directory_.join_path(backup_name);
    const int directory_fd = runtime_directory_.get_fd().get();
    // EEXIST means that a retried update has already made this backup.
    if (::linkat(directory_fd, ledger_name.c_str(), directory_fd, backup_name.c_str(), 0) != 0 &&
        errno != EEXIST) {
        os::throw_errno("cannot create " + backup_path);
    }
    return backup_path;
}

AtomicFile StateDirectory::get_inventory_cache_file(uid_t uid) const {
    const mode_t mode = is_installed() ? 0640 : 0644;
    return {runtime_directory_,
            fmt::format("{}.gpus.{}", get_node_name(), uid),
            {.max_bytes = max_auxiliary_file_bytes, .mode = mode}};
}

std::string StateDirectory::read_inventory_cache() const {
    const os::ScopedEffectiveGid state_group;
    std::optional<uid_t> newest_uid;
    timespec newest_time{};
    for (const uid_t uid : {uid_t{0}, ::geteuid()}) {
        const auto status = get_inventory_cache_file(uid).get_status();
        // In a shared directory, another user can create a file with this name.
        if (!status || status->st_uid != uid || !S_ISREG(status->st_mode)) continue;
        const timespec& time = status->st_mtim;
        if (!newest_uid ||
            std::tie(time.tv_sec, time.tv_nsec) >= std::tie(newest_time.tv_sec, newest_time.tv_nsec)) {
            newest_uid = uid;
            newest_time = time;
        }
    }
    return newest_uid ? get_inventory_cache_file(*newest_uid).read().value_or("") : "";
}

void StateDirectory::write_inventory_cache(const std::string& contents) const {
    get_inventory_cache_file(::geteuid()).update([&](const AtomicFile::Contents&) { return contents; });
}

}  // namespace gpualloc::store
