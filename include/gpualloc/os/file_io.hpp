// Reading files, symbolic links and directories by path.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/os/file_descriptor.hpp"

namespace gpualloc::os {

/// Follows symbolic links and does not block on a FIFO. Returns an invalid descriptor with errno set on
/// failure.
FileDescriptor open_for_reading(const std::string& path);
/// Reads the result of an open call; `path` is for messages. Returns nullopt if `file` is invalid and errno
/// is ENOENT. Throws on any other error, and if the file is larger than `max_bytes`.
std::optional<std::string> read_opened_file(const FileDescriptor& file, const std::string& path,
                                            std::size_t max_bytes);
/// Combines open_for_reading and read_opened_file.
std::optional<std::string> read_file(const std::string& path, std::size_t max_bytes);
/// Lists `path`, relative to `directory_fd`, except "." and "..". Returns nullopt with errno set on failure.
std::optional<std::vector<std::string>> list_directory_at(int directory_fd, const char* path);

// For /proc and /sys, whose entries can vanish or be hidden at any time. These do not throw: on failure the
// result is empty and errno is set.
std::optional<std::string> try_read_file(const std::string& path);
std::optional<std::string> try_read_symlink(const std::string& path);
std::vector<std::string> try_list_directory(const std::string& path);

/// Returns the text before the last '/', which is empty for "/name" and "name".
std::string get_parent_path(std::string_view path);
/// Returns the text after the last '/'.
std::string get_base_name(std::string_view path);

}  // namespace gpualloc::os
