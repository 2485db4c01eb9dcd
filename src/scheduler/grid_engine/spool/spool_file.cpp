// Reads and writes files in execd's spool, which belongs to Grid Engine's admin user.
#include "gpualloc/scheduler/grid_engine/spool/spool_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/privileges.hpp"

namespace gpualloc::grid_engine {

SpoolFile::SpoolFile(const os::Directory& directory, const std::string& name, uid_t admin_uid) {
    const std::string path = name.starts_with('/') ? name : directory.join_path(name);
    const os::FileDescriptor file = directory.open_file(name, O_RDONLY);
    if (!file && errno == ENOENT) return;
    if (!file) os::throw_errno("cannot read " + path);

    const struct stat status = file.get_status();
    if (!S_ISREG(status.st_mode) || status.st_size == 0) return;
    if (os::check_inode_trust(status, path, make_admin_trust_policy(admin_uid))) return;
    const void* mapping = ::mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.get(), 0);
    if (mapping == MAP_FAILED) os::throw_errno("cannot read " + path);
    contents_ = {static_cast<const char*>(mapping), static_cast<std::size_t>(status.st_size)};
}

SpoolFile::~SpoolFile() {
    if (!contents_.empty()) ::munmap(const_cast<char*>(contents_.data()), contents_.size());
}

std::string_view SpoolFile::get_first_token() const {
    std::string_view input = contents_;
    return text::consume_token(input);
}

void append_to_spool_file(const os::Directory& directory, const std::string& name, std::string_view contents,
                          uid_t admin_uid) {
    const os::ScopedFsUid as_admin(admin_uid);
    const os::FileDescriptor file = directory.open_file(name, O_WRONLY | O_APPEND);
    if (!file || !os::write_all(file.get(), contents))
        os::throw_errno("cannot append to " + directory.join_path(name));
}

void replace_spool_file(const os::Directory& directory, const std::string& name, std::string_view contents,
                        uid_t admin_uid) {
    const os::ScopedFsUid as_admin(admin_uid);
    // The name contains the PID because the tasks of a job start concurrently.
    const std::string temporary_name = name + '.' + std::to_string(::getpid());
    const os::FileDescriptor file = directory.create_file(temporary_name, O_WRONLY | O_TRUNC, 0644);
    const int directory_fd = directory.get_fd().get();
    if (!os::write_all(file.get(), contents) ||
        ::renameat(directory_fd, temporary_name.c_str(), directory_fd, name.c_str()) != 0) {
        os::throw_errno("cannot write " + directory.join_path(name));
    }
}

void remove_spool_file(const os::Directory& directory, const std::string& name, uid_t admin_uid) {
    const os::ScopedFsUid as_admin(admin_uid);
    if (::unlinkat(directory.get_fd().get(), name.c_str(), 0) != 0)
        os::throw_errno("cannot remove " + directory.join_path(name));
}

}  // namespace gpualloc::grid_engine
