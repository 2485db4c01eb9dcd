// The location and names of a node's state files: the installed directories, or one directory from --dir.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "gpualloc/core/node_config.hpp"
#include "gpualloc/os/directory.hpp"
#include "gpualloc/os/trusted_path.hpp"
#include "gpualloc/store/atomic_file.hpp"

namespace gpualloc::store {

constexpr const char* installed_config_directory = "/etc/gpualloc";
constexpr const char* installed_runtime_directory = "/run/gpualloc";
constexpr const char* installed_persistent_directory = "/var/lib/gpualloc";
constexpr const char* ledger_suffix = ".alloc";
constexpr const char* state_group_name = "gpualloc";
/// A file that the setgid binary creates belongs to the caller. Only a directory that the caller cannot
/// search prevents them from editing it.
constexpr mode_t state_directory_mode = 02770;

/// True if any of the installed directories exists.
bool is_installed();

struct StateLocation {
    std::string directory;  ///< from --dir; empty for the installed directories
    std::string node_name;
    /// The caller acts for other users with privileges, so `directory` must pass the trust check too.
    /// Otherwise it may be shared by users who trust each other with the ledger.
    bool is_hook = false;
    bool is_read_only = false;  ///< the caller only inspects the node, so its name is not pinned
    /// The host names by which to find the data file, in order of preference. See store/node_identity.
    std::vector<std::string> host_names;

    [[nodiscard]] bool is_installed() const { return directory.empty(); }
};

/// The policy for the installed runtime and persistent directories.
os::TrustPolicy get_state_trust_policy();
/// The policy for a directory from --dir, and the configuration in it, if the caller is a hook.
os::TrustPolicy get_hook_trust_policy();

class StateDirectory {
public:
    /// Runs the trust check (ErrorCode::permission_denied). For root, creates missing installed directories.
    /// Only alloc::NodeContext calls this.
    static StateDirectory open(const StateLocation& location);

    [[nodiscard]] const std::string& get_node_name() const { return location_.node_name; }
    [[nodiscard]] bool is_installed() const { return location_.is_installed(); }
    /// Holds the files that may be lost in a reboot.
    [[nodiscard]] const os::Directory& get_runtime_directory() const { return runtime_directory_; }
    /// Holds the files that survive a reboot. It is opened and checked on first use.
    [[nodiscard]] const os::Directory& get_persistent_directory() const;
    /// The mode of new state files. They are writable by others only if the directory is.
    [[nodiscard]] mode_t get_file_mode() const;
    /// True for root, and under --dir for the directory's owner.
    [[nodiscard]] bool is_caller_admin() const;

    [[nodiscard]] AtomicFile get_ledger_file() const;
    [[nodiscard]] AtomicFile get_drains_file() const;
    /// Holds the id of the last boot that had a ledger, which distinguishes a deleted ledger from a new one.
    [[nodiscard]] AtomicFile get_boot_marker_file() const;
    [[nodiscard]] std::vector<Drain> read_drains() const;
    /// Hard-links the ledger to a new name that contains ".damaged.", and returns that path.
    [[nodiscard]] std::string back_up_ledger() const;

    /// Returns the newer of root's and the caller's inventory cache, or an empty string. A user's cache is
    /// never used for another user, because the user can manipulate the driver library.
    [[nodiscard]] std::string read_inventory_cache() const;
    void write_inventory_cache(const std::string& contents) const;

private:
    explicit StateDirectory(const StateLocation& location);
    [[nodiscard]] AtomicFile get_inventory_cache_file(uid_t uid) const;

    StateLocation location_;
    os::Directory runtime_directory_;
    mutable std::optional<os::Directory> persistent_directory_;
};

}  // namespace gpualloc::store
