// File operations relative to an open directory, so that renaming a parent cannot redirect them.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gpualloc/os/file_descriptor.hpp"

namespace gpualloc::os {

class Directory {
public:
    /// Returns nullopt if `path` does not exist. Throws if it cannot be opened.
    static std::optional<Directory> open(const std::string& path);

    [[nodiscard]] const std::string& get_path() const { return path_; }
    [[nodiscard]] std::string join_path(const std::string& name) const { return path_ + "/" + name; }
    [[nodiscard]] const FileDescriptor& get_fd() const { return fd_; }

    /// Does not follow a final symbolic link or block on a FIFO. Returns an invalid descriptor with errno
    /// set on failure.
    [[nodiscard]] FileDescriptor open_file(const std::string& name, int flags) const;
    /// Like open_file with O_CREAT. A new file gets exactly `mode`, whatever the umask. Throws on failure.
    [[nodiscard]] FileDescriptor create_file(const std::string& name, int flags, mode_t mode) const;
    /// Returns nullopt if the file does not exist. Throws if it is unreadable, a symbolic link, or larger
    /// than `max_bytes`.
    [[nodiscard]] std::optional<std::string> read_file(const std::string& name, std::size_t max_bytes) const;
    /// Does not follow a final symbolic link. Returns nullopt if the file does not exist.
    [[nodiscard]] std::optional<struct stat> stat_file(const std::string& name) const;
    /// Returns the entries except "." and "..", in no particular order.
    [[nodiscard]] std::vector<std::string> list_names() const;

private:
    Directory(FileDescriptor fd, std::string path) : fd_(std::move(fd)), path_(std::move(path)) {}

    FileDescriptor fd_;
    std::string path_;
};

}  // namespace gpualloc::os
