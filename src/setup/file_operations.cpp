// The file system operations of the setup steps.
#include "gpualloc/setup/file_operations.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>

#include "gpualloc/base/record_codec.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/file_descriptor.hpp"
#include "gpualloc/os/file_io.hpp"

namespace gpualloc::setup {
namespace {

constexpr mode_t permission_mask = 07777;

/// The suffix must not be one that an admin would give to a draft, because that file is deleted.
std::string get_temporary_path(const std::string& path) {
    return path + ".gpualloc-tmp";
}

void unlink_if_present(const std::string& path) {
    // On a read-only file system, unlink fails with EROFS even if the file does not exist.
    struct stat status{};
    if (::lstat(path.c_str(), &status) != 0 && errno == ENOENT) return;
    if (::unlink(path.c_str()) != 0) os::throw_errno("cannot remove " + path);
}

/// Works on descriptors, because a user who owns a subdirectory could replace it with a symbolic link.
void set_group_of_entries(const os::FileDescriptor& directory, const std::string& path, gid_t group) {
    const auto names = directory ? os::list_directory_at(directory.get(), ".") : std::nullopt;
    if (!names) os::throw_errno("cannot list " + path);
    constexpr auto unchanged_owner = static_cast<uid_t>(-1);
    for (const std::string& name : *names) {
        const std::string entry_path = fmt::format("{}/{}", path, name);
        if (::fchownat(directory.get(), name.c_str(), unchanged_owner, group, AT_SYMLINK_NOFOLLOW) != 0 &&
            errno != ENOENT) {
            os::throw_errno("cannot change the group of " + entry_path);
        }
        const os::FileDescriptor subdirectory(
            ::openat(directory.get(), name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
        if (subdirectory) set_group_of_entries(subdirectory, entry_path, group);
    }
}

}  // namespace

void append_value(std::string& output, const FileAttributes& attributes) {
    output += fmt::format("{}:{}:{:04o}", attributes.owner, attributes.group, attributes.mode);
}

bool parse_value(std::string_view token, FileAttributes& attributes) {
    const std::string_view owner = text::consume_until(token, ':');
    const std::string_view group = text::consume_until(token, ':');
    return record::parse_value(owner, attributes.owner) && record::parse_value(group, attributes.group) &&
           record::assign_parsed(text::parse_integer<mode_t>(token, 8), attributes.mode) &&
           attributes.mode <= permission_mask;
}

std::optional<FileAttributes> read_file_attributes(const std::string& path) {
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0) return std::nullopt;
    return FileAttributes{status.st_uid, status.st_gid, status.st_mode & permission_mask};
}

void set_file_attributes(const std::string& path, const FileAttributes& attributes) {
    // chown clears the setgid bit, so it comes first.
    if (::chown(path.c_str(), attributes.owner, attributes.group) != 0)
        os::throw_errno("cannot change the owner of " + path);
    if (::chmod(path.c_str(), attributes.mode) != 0) os::throw_errno("cannot change the mode of " + path);
}

std::string resolve_path(const std::string& path) {
    std::array<char, PATH_MAX> resolved_path{};
    return ::realpath(path.c_str(), resolved_path.data()) ? resolved_path.data() : path;
}

void replace_file(const std::string& path, std::string_view contents, const FileAttributes& attributes) {
    const std::string temporary_path = get_temporary_path(path);
    unlink_if_present(temporary_path);
    const os::FileDescriptor file(
        ::open(temporary_path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (!file) os::throw_errno("cannot write " + path);
    try {
        if (!os::write_all(file.get(), contents) || ::fsync(file.get()) != 0)
            os::throw_errno("cannot write " + path);
        set_file_attributes(temporary_path, attributes);
        if (std::rename(temporary_path.c_str(), path.c_str()) != 0) os::throw_errno("cannot replace " + path);
    } catch (...) {
        ::unlink(temporary_path.c_str());
        throw;
    }
}

void remove_file(const std::string& path) {
    unlink_if_present(get_temporary_path(path));
    unlink_if_present(path);
}

void create_directory(const std::string& path, mode_t mode) {
    if (::mkdir(path.c_str(), mode) != 0) {
        if (errno == EEXIST && read_file_attributes(path + "/.")) return;
        os::throw_errno("cannot create " + path);
    }
    if (::chmod(path.c_str(), mode) != 0) os::throw_errno("cannot change the mode of " + path);
}

void set_group_recursively(const std::string& path, gid_t group) {
    const os::FileDescriptor directory(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    set_group_of_entries(directory, path, group);
}

}  // namespace gpualloc::setup
