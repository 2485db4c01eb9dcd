// The file system operations of the setup steps. None depends on the umask, and each throws on failure.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

namespace gpualloc::setup {

struct FileAttributes {
    uid_t owner = 0;
    gid_t group = 0;
    mode_t mode = 0;  ///< permission bits, with setuid, setgid and sticky

    bool operator==(const FileAttributes&) const = default;
};

/// The record codec for FileAttributes: UID:GID:MODE, with an octal mode.
void append_value(std::string& output, const FileAttributes& attributes);
bool parse_value(std::string_view token, FileAttributes& attributes);

/// Follows symbolic links. Returns nullopt if `path` does not exist or cannot be examined.
std::optional<FileAttributes> read_file_attributes(const std::string& path);
/// Follows symbolic links.
void set_file_attributes(const std::string& path, const FileAttributes& attributes);
/// Returns `path` with symbolic links resolved, or unchanged if that fails.
std::string resolve_path(const std::string& path);

/// Creates or replaces `path` atomically and durably. A symbolic link at `path` is replaced, not followed.
void replace_file(const std::string& path, std::string_view contents, const FileAttributes& attributes);
/// Also removes the temporary file of an interrupted replace_file. A missing file is not an error.
void remove_file(const std::string& path);
/// An existing directory is not an error, and keeps its mode.
void create_directory(const std::string& path, mode_t mode);
/// Sets the group of everything below the directory `path`. Does not follow symbolic links in it.
void set_group_recursively(const std::string& path, gid_t group);

}  // namespace gpualloc::setup
