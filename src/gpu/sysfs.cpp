// Reads single attributes from sysfs.
#include "gpualloc/gpu/sysfs.hpp"

#include <sys/stat.h>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/file_io.hpp"

namespace gpualloc::gpu {

std::string read_sysfs_value(const std::string& path) {
    return std::string(text::trim(os::try_read_file(path).value_or("")));
}

std::string get_sysfs_generation(const std::string& path) {
    // sysfs assigns increasing inode numbers. Its timestamps are unsuitable, because they also change when
    // the kernel drops its caches.
    struct stat status{};
    return ::lstat(path.c_str(), &status) == 0 ? std::to_string(status.st_ino) : "";
}

}  // namespace gpualloc::gpu
