// Finds, checks and reads a node's data file and topology file.
#include "gpualloc/store/config_loader.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>
#include <vector>

#include "gpualloc/base/error.hpp"
#include "gpualloc/os/file_io.hpp"
#include "gpualloc/os/trusted_path.hpp"
#include "gpualloc/store/data_file.hpp"

namespace gpualloc::store {
namespace {

struct DataFileEntry {
    std::string path;
    std::optional<struct stat> status;  ///< from lstat; nullopt if that failed
};

std::string get_config_directory(const StateLocation& location) {
    return location.is_installed() ? installed_config_directory : location.directory;
}

/// Returns each host name and its short form, the node's name and "default", without duplicates.
std::vector<std::string_view> list_data_file_stems(const StateLocation& location) {
    std::vector<std::string_view> stems;
    const auto add_stem = [&](std::string_view stem) {
        if (stem.find('/') == std::string_view::npos && std::ranges::count(stems, stem) == 0)
            stems.push_back(stem);
    };
    for (const std::string_view host_name : location.host_names) {
        add_stem(host_name);
        add_stem(host_name.substr(0, host_name.find_first_of("./")));
    }
    add_stem(location.node_name);
    add_stem("default");
    return stems;
}

std::optional<DataFileEntry> find_data_file_entry(const StateLocation& location) {
    for (const std::string_view stem : list_data_file_stems(location)) {
        std::string path = fmt::format("{}/{}.data", get_config_directory(location), stem);
        struct stat status{};
        if (::lstat(path.c_str(), &status) == 0) return DataFileEntry{std::move(path), status};
        if (errno != ENOENT) return DataFileEntry{std::move(path), std::nullopt};
    }
    return std::nullopt;
}

/// True if the configuration must pass the trust check whatever it contains.
bool is_always_checked(const StateLocation& location) {
    return location.is_installed() || location.is_hook;
}

bool names_custom_library(const Config& config) {
    const Config default_config;
    return !config.nvml_library.empty() && config.nvml_library != default_config.nvml_library;
}

ErrorCode get_trust_error_code(const StateLocation& location) {
    return location.is_hook ? ErrorCode::permission_denied : ErrorCode::config;
}

os::TrustPolicy get_config_trust_policy(const StateLocation& location) {
    if (location.is_installed() || ::getuid() == 0) return {};
    if (location.is_hook) return get_hook_trust_policy();
    struct stat directory_status{};
    if (::stat(location.directory.c_str(), &directory_status) != 0)
        os::throw_errno("cannot stat " + location.directory);
    return {.owners = {::getuid(), directory_status.st_uid}};
}

/// Checks a file under --dir that a command other than a hook has opened. An ordinary user's directory may be
/// writable by all, so only the opened inode is checked. Root requires the whole path to be trusted as well.
std::optional<os::TrustViolation> check_shared_file_trust(const os::FileDescriptor& file,
                                                          const std::string& path,
                                                          const os::TrustPolicy& policy) {
    if (::getuid() == 0) {
        if (auto violation = os::check_path_trust(path, policy)) return violation;
    }
    return os::check_inode_trust(file.get_status(), path, policy);
}

/// A library without a path is found by the dynamic loader, in directories that the data file cannot choose.
void require_trusted_library(const StateLocation& location, const Config& config,
                             const os::TrustPolicy& policy) {
    const std::string& library = config.nvml_library;
    if (!library.starts_with('/')) return;
    os::require_trusted(os::check_path_trust(library, policy), library, get_trust_error_code(location));
}

Config parse_opened_data_file(const os::FileDescriptor& file, const std::string& path) {
    const auto contents = os::read_opened_file(file, path, max_data_file_bytes);
    if (!contents) throw Error(ErrorCode::config, path + " is a dangling symbolic link");
    return parse_data_file(*contents, path);
}

/// For the installed configuration and for hooks.
Config load_trusted_config(const StateLocation& location) {
    const os::TrustPolicy policy = get_config_trust_policy(location);
    const ErrorCode error_code = get_trust_error_code(location);
    // The directory is checked even without a data file, because a user who can write it can delete one.
    const std::string directory = get_config_directory(location);
    os::require_trusted(os::check_path_trust(directory, policy), directory, error_code);

    const auto entry = find_data_file_entry(location);
    if (!entry) return {};
    // Only a symbolic link leads out of the checked directory and needs a second walk.
    const bool is_in_directory = entry->status && !S_ISLNK(entry->status->st_mode);
    const auto violation = is_in_directory ? os::check_inode_trust(*entry->status, entry->path, policy)
                                           : os::check_path_trust(entry->path, policy);
    os::require_trusted(violation, entry->path, error_code);

    Config config = parse_opened_data_file(os::open_for_reading(entry->path), entry->path);
    require_trusted_library(location, config, policy);
    return config;
}

/// For a directory from --dir, whose users may change each other's settings but not run code as each other.
Config load_shared_config(const StateLocation& location) {
    const auto path = find_data_file(location);
    if (!path) return {};
    const os::FileDescriptor file = os::open_for_reading(*path);
    Config config = parse_opened_data_file(file, *path);
    if (!names_custom_library(config)) return config;

    const os::TrustPolicy policy = get_config_trust_policy(location);
    if (const auto violation = check_shared_file_trust(file, *path, policy)) {
        throw Error(
            ErrorCode::config,
            fmt::format("cannot trust {}, which names a library to load: {}; remove NVML=, or run {}", *path,
                        os::describe_violation(*violation), os::format_violation_fix(*violation)));
    }
    require_trusted_library(location, config, policy);
    return config;
}

std::string read_checked_topology_file(const StateLocation& location, const Config& config) {
    const std::string& path = config.topology_path;
    const ErrorCode error_code = get_trust_error_code(location);
    if (is_always_checked(location)) {
        os::require_trusted(os::check_path_trust(path, get_config_trust_policy(location)), path, error_code);
    }
    const os::FileDescriptor file = os::open_for_reading(path);
    auto contents = os::read_opened_file(file, path, max_data_file_bytes);
    if (!contents) throw Error(ErrorCode::config, "TOPOLOGY names " + path + ", which does not exist");
    if (!is_always_checked(location) && names_custom_library(config)) {
        os::require_trusted(check_shared_file_trust(file, path, get_config_trust_policy(location)), path,
                            error_code);
    }
    return std::move(*contents);
}

}  // namespace

std::optional<std::string> find_data_file(const StateLocation& location) {
    auto entry = find_data_file_entry(location);
    return entry ? std::optional(std::move(entry->path)) : std::nullopt;
}

Config load_config(const StateLocation& location) {
    try {
        return is_always_checked(location) ? load_trusted_config(location) : load_shared_config(location);
    } catch (const std::system_error& error) {
        throw Error(ErrorCode::config, error.what());
    }
}

std::string load_topology_file(const StateLocation& location, const Config& config) {
    try {
        return read_checked_topology_file(location, config);
    } catch (const std::system_error& error) {
        throw Error(ErrorCode::config, error.what());
    }
}

}  // namespace gpualloc::store
