// File operations relative to an open directory, so that renaming a parent cannot redirect them.
#include "gpualloc/os/directory.hpp"

#include <fcntl.h>

#include <cerrno>

#include "gpualloc/os/file_io.hpp"

namespace gpualloc::os {
namespace {

constexpr int entry_open_flags = O_CLOEXEC | O_NOCTTY | O_NONBLOCK | O_NOFOLLOW;

}  // namespace

std::optional<Directory> Directory::open(const std::string& path) {
    FileDescriptor fd(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!fd && errno == ENOENT) return std::nullopt;
    if (!fd) throw_errno("cannot open " + path);
    return Directory(std::move(fd), path);
}

FileDescriptor Directory::open_file(const std::string& name, int flags) const {
    return FileDescriptor(::openat(fd_.get(), name.c_str(), flags | entry_open_flags, mode_t{0}));
}

FileDescriptor Directory::create_file(const std::string& name, int flags, mode_t mode) const {
    // With fchmod instead, a process killed in between would leave a file that other users cannot open.
    const mode_t previous_umask = ::umask(0);
    FileDescriptor file(::openat(fd_.get(), name.c_str(), flags | entry_open_flags | O_CREAT, mode));
    ::umask(previous_umask);
    if (!file) throw_errno("cannot write " + join_path(name));
    return file;
}

std::optional<std::string> Directory::read_file(const std::string& name, std::size_t max_bytes) const {
    const std::string path = join_path(name);  // before the open, because an allocation may change errno
    return read_opened_file(open_file(name, O_RDONLY), path, max_bytes);
}

std::optional<struct stat> Directory::stat_file(const std::string& name) const {
    struct stat status{};
    if (::fstatat(fd_.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0) return status;
    if (errno != ENOENT) throw_errno("cannot stat " + join_path(name));
    return std::nullopt;
}

std::vector<std::string> Directory::list_names() const {
    auto names = list_directory_at(fd_.get(), ".");
    if (!names) throw_errno("cannot list " + path_);
    return std::move(*names);
}

}  // namespace gpualloc::os
