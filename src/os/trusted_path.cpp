// The trust check: whether an untrusted user can modify or replace a file.
#include "gpualloc/os/trusted_path.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <string_view>
#include <utility>

#include "gpualloc/base/shell_quote.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/file_io.hpp"
#include "gpualloc/os/system_info.hpp"

namespace gpualloc::os {
namespace {

using ViolationType = TrustViolation::Type;

constexpr int max_symlink_count = 40;  // the kernel's limit for one lookup

/// An existing file or directory, whose path contains no symbolic link, "." or "..".
struct ResolvedComponent {
    std::string path;
    struct stat status;
};

/// Returns the first reason why users other than root and `owners` can modify the inode.
std::optional<ViolationType> find_violation_type(const struct stat& status, const std::vector<uid_t>& owners,
                                                 std::optional<gid_t> private_group) {
    if (status.st_uid != 0 && std::ranges::count(owners, status.st_uid) == 0)
        return ViolationType::untrusted_owner;
    if (S_ISLNK(status.st_mode)) return std::nullopt;  // the kernel ignores the mode of a link
    if ((status.st_mode & S_IWOTH) != 0) return ViolationType::world_writable;
    if ((status.st_mode & S_IWGRP) != 0 && private_group != status.st_gid)
        return ViolationType::group_writable;
    if (private_group && S_ISDIR(status.st_mode) && (status.st_mode & S_IXOTH) != 0)
        return ViolationType::world_searchable;
    return std::nullopt;
}

std::optional<TrustViolation> find_inode_violation(const struct stat& status, const std::string& path,
                                                   const std::vector<uid_t>& owners,
                                                   std::optional<gid_t> private_group = std::nullopt) {
    const auto type = find_violation_type(status, owners, private_group);
    if (!type) return std::nullopt;
    return TrustViolation{.type = *type,
                          .path = path,
                          .owner = status.st_uid,
                          .group = status.st_gid,
                          .mode = status.st_mode & ALLPERMS,
                          .is_symlink = S_ISLNK(status.st_mode),
                          .private_group = private_group};
}

/// Returns nullopt if `path` does not exist.
std::optional<ResolvedComponent> stat_component(std::string path) {
    struct stat status{};
    if (::lstat(path.c_str(), &status) == 0) return ResolvedComponent{std::move(path), status};
    if (errno != ENOENT) throw_errno("cannot stat " + path);
    return std::nullopt;
}

std::string make_absolute_path(const std::string& path) {
    if (path.starts_with('/')) return path;
    std::array<char, PATH_MAX> working_directory;
    if (!::getcwd(working_directory.data(), working_directory.size()))
        throw_errno("cannot get the working directory");
    return std::string(working_directory.data()).append("/").append(path);
}

/// Removes and returns the first component of `path`.
std::string consume_path_component(std::string& path) {
    std::string_view remaining = path;
    std::string name(text::consume_until(remaining, '/'));
    path.erase(0, path.size() - remaining.size());
    return name;
}

}  // namespace

std::optional<TrustViolation> check_inode_trust(const struct stat& status, const std::string& path,
                                                const TrustPolicy& policy) {
    return find_inode_violation(status, path, policy.owners, policy.private_group);
}

// Resolves the path as the kernel does, from the root down. A directory is checked before a name is looked
// up in it, so no untrusted user can change the part that is already resolved.
std::optional<TrustViolation> check_path_trust(const std::string& path, const TrustPolicy& policy) {
    std::string unresolved = make_absolute_path(path);
    std::vector<ResolvedComponent> resolved{stat_component("/").value()};
    int symlink_count = 0;

    while (!unresolved.empty()) {
        const std::string name = consume_path_component(unresolved);
        if (name.empty() || name == ".") continue;

        const ResolvedComponent& parent = resolved.back();
        auto parent_violation = find_inode_violation(parent.status, parent.path, policy.owners);
        // In a sticky directory, other users can create entries but cannot replace those of a trusted owner.
        const bool is_sticky = S_ISDIR(parent.status.st_mode) && (parent.status.st_mode & S_ISVTX) != 0;
        if (parent_violation && (!is_sticky || parent_violation->type == ViolationType::untrusted_owner)) {
            return parent_violation;
        }

        const bool is_at_root = resolved.size() == 1;
        if (name == "..") {
            if (!is_at_root) resolved.pop_back();
            continue;
        }
        auto entry = stat_component((is_at_root ? "/" : parent.path + "/") + name);
        if (!entry) return parent_violation;  // whoever can write the parent can create it
        if (!S_ISLNK(entry->status.st_mode)) {
            resolved.push_back(std::move(*entry));
            continue;
        }

        if (auto violation = find_inode_violation(entry->status, entry->path, policy.owners))
            return violation;
        if (++symlink_count > max_symlink_count) {
            errno = ELOOP;
            throw_errno("cannot resolve " + path);
        }
        const auto target = try_read_symlink(entry->path);
        if (!target) throw_errno("cannot read the symbolic link " + entry->path);
        if (target->starts_with('/')) resolved.resize(1);
        unresolved.insert(0, *target + "/");
    }
    return check_inode_trust(resolved.back().status, resolved.back().path, policy);
}

std::string describe_violation(const TrustViolation& violation) {
    const std::string& path = violation.path;
    switch (violation.type) {
        case ViolationType::untrusted_owner:
            return fmt::format("{} is owned by {} (uid {})", path, get_user_name(violation.owner),
                               violation.owner);
        case ViolationType::group_writable:
            return fmt::format("{} is writable by group {} (mode {:04o})", path, violation.group,
                               violation.mode);
        case ViolationType::world_writable:
            return fmt::format("{} is writable by all users (mode {:04o})", path, violation.mode);
        case ViolationType::world_searchable: break;
    }
    return fmt::format("{} is searchable by all users (mode {:04o})", path, violation.mode);
}

std::string format_violation_fix(const TrustViolation& violation) {
    const std::string path = shell::quote_if_needed(violation.path);
    if (violation.type == ViolationType::untrusted_owner) {
        return fmt::format("chown {}root {}", violation.is_symlink ? "-h " : "", path);
    }
    // A private directory must remain writable by its group.
    if (!violation.private_group) return "chmod go-w " + path;
    if (violation.type == ViolationType::group_writable)
        return fmt::format("chgrp {} {}", *violation.private_group, path);
    return "chmod o-rwx " + path;
}

void require_trusted(const std::optional<TrustViolation>& violation, const std::string& path,
                     ErrorCode code) {
    if (!violation) return;
    // Changing the mode or owner of a shared parent such as /tmp would break other programs.
    const bool is_other_component = violation->path != path;
    throw Error(code, fmt::format("cannot trust {}: {}; {}run {}", path, describe_violation(*violation),
                                  is_other_component ? "use another path, or " : "",
                                  format_violation_fix(*violation)));
}

}  // namespace gpualloc::os
