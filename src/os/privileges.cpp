// The privileges of the setgid binary.
#include "gpualloc/os/privileges.hpp"

#include <fcntl.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "gpualloc/os/file_descriptor.hpp"

namespace gpualloc::os {
namespace {

std::optional<gid_t> saved_gid;
int gid_scope_depth = 0;

/// Preserves errno. Aborts on failure, because continuing with the wrong group could leak privileges.
void set_effective_gid(gid_t gid) {
    const int saved_errno = errno;
    if (::setegid(gid) != 0) std::abort();
    errno = saved_errno;
}

}  // namespace

void drop_setgid_temporarily() {
    for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
        const bool is_closed = ::fcntl(fd, F_GETFD) < 0;
        if (is_closed && ::open("/dev/null", O_RDWR) != fd) std::abort();
    }
    if (::getegid() == ::getgid()) return;
    saved_gid = ::getegid();
    set_effective_gid(::getgid());
}

void drop_setgid_permanently() {
    if (!saved_gid) return;
    const gid_t real_gid = ::getgid();
    if (::setresgid(real_gid, real_gid, real_gid) != 0) throw_errno("cannot drop the binary's group");
    saved_gid.reset();
}

std::optional<gid_t> get_saved_gid() {
    return saved_gid;
}

ScopedEffectiveGid::ScopedEffectiveGid() {
    if (gid_scope_depth++ == 0 && saved_gid) set_effective_gid(*saved_gid);
}

ScopedEffectiveGid::~ScopedEffectiveGid() {
    if (--gid_scope_depth == 0 && saved_gid) set_effective_gid(::getgid());
}

ScopedFsUid::ScopedFsUid(uid_t uid) : previous_uid_(::setfsuid(uid)) {}

ScopedFsUid::~ScopedFsUid() {
    ::setfsuid(previous_uid_);
}

}  // namespace gpualloc::os
