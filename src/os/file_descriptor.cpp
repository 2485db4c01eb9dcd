// An owning file descriptor, complete reads and writes, and errno as an exception.
#include "gpualloc/os/file_descriptor.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

namespace gpualloc::os {

void throw_errno(const std::string& operation) {
    throw std::system_error(errno, std::generic_category(), operation);
}

FileDescriptor::~FileDescriptor() {
    const int saved_errno = errno;
    if (fd_ >= 0) ::close(fd_);
    errno = saved_errno;
}

struct stat FileDescriptor::get_status() const {
    struct stat status{};
    if (::fstat(fd_, &status) != 0) throw_errno("fstat");
    return status;
}

bool read_all(int fd, std::string& output, std::size_t max_bytes) {
    std::array<char, 16384> buffer;
    for (;;) {
        const ssize_t bytes_read = ::read(fd, buffer.data(), buffer.size());
        if (bytes_read == 0) return true;
        if (bytes_read < 0 && errno == EINTR) continue;
        if (bytes_read < 0) return false;
        if (output.size() + bytes_read > max_bytes) {
            errno = EFBIG;
            return false;
        }
        output.append(buffer.data(), bytes_read);
    }
}

bool write_all(int fd, std::string_view bytes) {
    while (!bytes.empty()) {
        const ssize_t bytes_written = ::write(fd, bytes.data(), bytes.size());
        if (bytes_written < 0 && errno != EINTR) return false;
        if (bytes_written > 0) bytes.remove_prefix(bytes_written);
    }
    return true;
}

}  // namespace gpualloc::os
