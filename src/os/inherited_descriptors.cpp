// Releases the descriptors that this process inherited from its caller.
#include "gpualloc/os/inherited_descriptors.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/file_descriptor.hpp"
#include "gpualloc/os/file_io.hpp"

namespace gpualloc::os {

void close_inherited_descriptors() {
    const FileDescriptor null_device(::open("/dev/null", O_RDWR | O_CLOEXEC));
    for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) ::dup2(null_device.get(), fd);
    for (const std::string& name : try_list_directory("/proc/self/fd")) {
        const int fd = text::parse_integer<int>(name).value_or(0);
        if (fd > STDERR_FILENO && ::fcntl(fd, F_GETFD) == 0) ::close(fd);
    }
}

}  // namespace gpualloc::os
