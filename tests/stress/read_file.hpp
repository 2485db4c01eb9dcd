// Reads a whole file, including one in /proc, whose size is not known in advance.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <string>

namespace stress {

/// Reads `fd` to end of file or to the first error, then closes it.
inline std::string read_and_close(int fd) {
    std::string text;
    std::array<char, 8192> buffer;
    for (ssize_t byte_count = 0; (byte_count = ::read(fd, buffer.data(), buffer.size())) > 0;)
        text.append(buffer.data(), byte_count);
    ::close(fd);
    return text;
}

/// Returns an empty string if `path` cannot be read.
inline std::string read_file(const std::string& path) {
    return read_and_close(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
}

}  // namespace stress
