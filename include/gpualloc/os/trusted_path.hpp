// The trust check: whether an untrusted user can modify or replace a file.
//
// This is the only place that judges owners and modes. Everything that gpualloc loads, runs or obeys with
// privileges passes through it.
#pragma once

#include <sys/stat.h>
#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "gpualloc/base/error.hpp"

namespace gpualloc::os {

/// Who may be able to write a trusted file, besides root.
struct TrustPolicy {
    std::vector<uid_t> owners;
    /// For a private state directory: this group may have write permission on the final component, on which
    /// other users must then have no search permission either.
    std::optional<gid_t> private_group;
};

struct TrustViolation {
    enum class Type { untrusted_owner, group_writable, world_writable, world_searchable };

    Type type;
    std::string path;  ///< the offending component, with symbolic links resolved
    uid_t owner;
    gid_t group;
    mode_t mode;  ///< permission bits
    bool is_symlink = false;
    std::optional<gid_t> private_group;  ///< the policy's, if it applies to this component
};

/// Checks one inode. Use it on the status of an open descriptor, which cannot be swapped afterwards.
std::optional<TrustViolation> check_inode_trust(const struct stat& status, const std::string& path,
                                                const TrustPolicy& policy);

/// Checks `path`, every directory above it, and the same for the target of each symbolic link on the way.
/// A relative path starts at the working directory. A sticky parent such as /tmp may be writable by others,
/// provided that the entry in it exists and has a trusted owner. A missing component is trusted if no
/// untrusted user can create it. Throws if a component cannot be examined.
std::optional<TrustViolation> check_path_trust(const std::string& path, const TrustPolicy& policy);

/// Example: "/etc/gpualloc/default.data is writable by all users (mode 0666)".
std::string describe_violation(const TrustViolation& violation);
/// Example: "chmod go-w /etc/gpualloc/default.data".
std::string format_violation_fix(const TrustViolation& violation);

/// If there is a violation, throws an Error with `code` that names `path`, the violation and the fix.
void require_trusted(const std::optional<TrustViolation>& violation, const std::string& path, ErrorCode code);

}  // namespace gpualloc::os
