// An owning file descriptor, complete reads and writes, and errno as an exception.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

namespace gpualloc::os {

/// Throws errno as a std::system_error, whose message is "`operation`: No such file or directory".
[[noreturn]] void throw_errno(const std::string& operation);

class FileDescriptor {
public:
    explicit FileDescriptor(int fd = -1) : fd_(fd) {}
    FileDescriptor(FileDescriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    FileDescriptor& operator=(FileDescriptor&& other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    /// Preserves errno, which callers read after a descriptor has gone out of scope.
    ~FileDescriptor();

    [[nodiscard]] int get() const { return fd_; }
    explicit operator bool() const { return fd_ >= 0; }
    /// Calls fstat. Throws if it fails.
    [[nodiscard]] struct stat get_status() const;

private:
    int fd_;
};

/// Appends to `output` until end of file. Returns false with errno set on failure, which is EFBIG if `output`
/// would exceed `max_bytes`.
[[nodiscard]] bool read_all(int fd, std::string& output, std::size_t max_bytes);
/// Returns false with errno set unless all of `bytes` were written.
bool write_all(int fd, std::string_view bytes);

}  // namespace gpualloc::os
