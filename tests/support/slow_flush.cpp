// An LD_PRELOAD library that simulates a file system with a slow flush. Closing a temporary state file takes
// $SLOW_FLUSH_MS milliseconds, and appends a byte to the file $SLOW_FLUSH_LOG first.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <string_view>

extern "C" __attribute__((visibility("default"))) int close(int fd) {
    std::array<char, 32> link_path{};
    std::array<char, PATH_MAX> target{};
    std::snprintf(link_path.data(), link_path.size(), "/proc/self/fd/%d", fd);
    const ssize_t size = ::readlink(link_path.data(), target.data(), target.size());
    const std::string_view path(target.data(), size > 0 ? size : 0);
    const char* delay_ms = std::getenv("SLOW_FLUSH_MS");
    const char* log_path = std::getenv("SLOW_FLUSH_LOG");
    if (delay_ms && log_path && path.find(".alloc.new.") != std::string_view::npos &&
        !path.ends_with("(deleted)")) {
        const int log_fd = ::open(log_path, O_WRONLY | O_CREAT | O_APPEND, 0644);
        if (::write(log_fd, ".", 1) != 1) std::abort();
        ::syscall(SYS_close, log_fd);
        ::usleep(static_cast<useconds_t>(std::strtoul(delay_ms, nullptr, 10) * 1000));
    }
    return static_cast<int>(::syscall(SYS_close, fd));
}
