// Reading files, symbolic links and directories by path.
#include "gpualloc/os/file_io.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <memory>

namespace gpualloc::os {
namespace {

constexpr std::size_t max_pseudo_file_bytes = std::size_t{16} << 20;

/// Preserves errno, which reports why a listing failed.
struct DirectoryStreamCloser {
    void operator()(DIR* stream) const {
        const int saved_errno = errno;
        ::closedir(stream);
        errno = saved_errno;
    }
};

}  // namespace

FileDescriptor open_for_reading(const std::string& path) {
    return FileDescriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
}

std::optional<std::string> read_opened_file(const FileDescriptor& file, const std::string& path,
                                            std::size_t max_bytes) {
    if (!file && errno == ENOENT) return std::nullopt;
    if (!file) throw_errno("cannot read " + path);
    const auto size = static_cast<std::size_t>(file.get_status().st_size);
    if (size <= max_bytes) {
        std::string contents;
        contents.reserve(size);
        if (read_all(file.get(), contents, max_bytes)) return contents;
        if (errno != EFBIG) throw_errno("cannot read " + path);
    }
    errno = EFBIG;
    throw_errno(path + " is over the limit of " + std::to_string(max_bytes) + " bytes");
}

std::optional<std::string> read_file(const std::string& path, std::size_t max_bytes) {
    return read_opened_file(open_for_reading(path), path, max_bytes);
}

std::optional<std::vector<std::string>> list_directory_at(int directory_fd, const char* path) {
    const int fd = ::openat(directory_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) return std::nullopt;
    const std::unique_ptr<DIR, DirectoryStreamCloser> stream(::fdopendir(fd));
    if (!stream) {
        const FileDescriptor unused(fd);  // fdopendir takes ownership only on success
        return std::nullopt;
    }

    std::vector<std::string> names;
    for (;;) {
        errno = 0;  // distinguishes the end of the directory from an error
        const dirent* entry = ::readdir(stream.get());
        if (!entry) break;
        const std::string_view name = entry->d_name;
        if (name != "." && name != "..") names.emplace_back(name);
    }
    if (errno != 0) return std::nullopt;
    return names;
}

std::optional<std::string> try_read_file(const std::string& path) {
    const FileDescriptor file = open_for_reading(path);
    std::string contents;
    if (!file || !read_all(file.get(), contents, max_pseudo_file_bytes)) return std::nullopt;
    return contents;
}

std::optional<std::string> try_read_symlink(const std::string& path) {
    std::array<char, PATH_MAX> target;
    const ssize_t size = ::readlink(path.c_str(), target.data(), target.size());
    if (size < 0) return std::nullopt;
    return std::string(target.data(), size);
}

std::vector<std::string> try_list_directory(const std::string& path) {
    return list_directory_at(AT_FDCWD, path.c_str()).value_or(std::vector<std::string>{});
}

std::string get_parent_path(std::string_view path) {
    const std::size_t slash_index = path.rfind('/');
    return std::string(path.substr(0, slash_index == std::string_view::npos ? 0 : slash_index));
}

std::string get_base_name(std::string_view path) {
    const std::size_t slash_index = path.rfind('/');
    return std::string(slash_index == std::string_view::npos ? path : path.substr(slash_index + 1));
}

}  // namespace gpualloc::os
