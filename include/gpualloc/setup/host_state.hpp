// What --setup and --check know about a host, as plain values. The plan and the diagnostics are computed
// from these values alone.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/base/error.hpp"
#include "gpualloc/core/node.hpp"
#include "gpualloc/core/node_config.hpp"
#include "gpualloc/os/trusted_path.hpp"
#include "gpualloc/setup/file_operations.hpp"

namespace gpualloc::setup {

constexpr const char* tmpfiles_directory = "/etc/tmpfiles.d";
constexpr const char* profile_directory = "/etc/profile.d";
constexpr const char* debian_csh_profile_directory = "/etc/csh/login.d";

struct FileInfo {
    FileAttributes attributes;
    std::string contents;  ///< only of a script or a data file; empty if it is unreadable
};

/// A path that failed the trust check.
struct UntrustedPath {
    enum class Role { binary, configuration, launcher, undo_script, state_directory, hook_directory };

    Role role;
    std::string path;
    os::TrustViolation violation;
};

/// The file system of a state directory. A count is nullopt if the file system has no such limit.
struct FileSystemInfo {
    bool is_read_only = false;
    std::optional<std::uint64_t> available_bytes;
    std::optional<std::uint64_t> available_inodes;
};

/// Tells a login shell in an interactive job which GPUs it has.
struct ProfileScript {
    std::string name;
    std::string directory;    ///< where login shells look for it
    std::string source_path;  ///< where `cmake --install` puts it

    [[nodiscard]] std::string get_path() const { return directory + "/" + name; }
};

struct HostState {
    std::string node_name;
    std::string directory;  ///< from --dir; empty for the installed directories
    bool is_caller_root = false;

    std::string binary_path;                  ///< of this process, with symbolic links resolved
    std::vector<std::string> link_names;      ///< the links to the binary that belong in its directory
    std::vector<std::string> launcher_paths;  ///< the scripts that --setup may write for a scheduler
    std::optional<gid_t> state_group;         ///< nullopt if the group gpualloc does not exist
    bool is_binary_on_nosuid_mount = false;
    bool has_hidepid = false;
    bool has_tmpfiles_entry = false;
    bool is_directory_writable = true;
    std::map<std::string, FileInfo> files;  ///< the inspected paths that exist, following symbolic links
    std::map<std::string, FileSystemInfo> state_file_systems;  ///< by state directory
    std::vector<UntrustedPath> untrusted_paths;
    std::vector<std::string> trust_check_errors;  ///< for paths that the caller cannot examine

    std::string data_path;  ///< empty if there is no data file
    Config config;
    std::optional<Error> config_error;  ///< if set, `config` and `node` are not valid
    bool is_state_open = false;         ///< if false, the ledger and the drains were not read
    std::optional<Error> ledger_error;
    std::optional<Error> drains_error;

    Node node;
    std::string driver_warning;
    bool is_isolation_tested = false;
    std::optional<std::string> isolation_error;
    bool is_booted_with_systemd = false;
    /// The systemd service of the scheduler's daemon, if it lacks Delegate=yes while jobs are isolated.
    std::string undelegated_unit;
    bool is_slurm_node = false;  ///< slurmd runs here

    /// Returns null if `path` does not exist or was not inspected.
    [[nodiscard]] const FileInfo* find_file(const std::string& path) const;
    [[nodiscard]] bool has_file(const std::string& path) const { return files.contains(path); }
    /// Returns an empty string if `path` does not exist.
    [[nodiscard]] std::string get_contents(const std::string& path) const;
    [[nodiscard]] const UntrustedPath* find_untrusted_path(UntrustedPath::Role role) const;

    /// Returns the path of `name` in the binary's directory.
    [[nodiscard]] std::string get_program_path(std::string_view name) const;
    [[nodiscard]] std::vector<ProfileScript> get_profile_scripts() const;
    [[nodiscard]] std::string get_ledger_path() const;
    [[nodiscard]] std::string get_undo_script_path() const;
};

}  // namespace gpualloc::setup
