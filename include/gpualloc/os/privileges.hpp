// The privileges of the setgid binary. Its group is effective only within a ScopedEffectiveGid.
#pragma once

#include <sys/types.h>

#include <optional>

namespace gpualloc::os {

/// Call this first in main. Makes the real gid effective and keeps the binary's group as the saved gid. Also
/// opens /dev/null on any closed standard descriptor, so that a state file cannot get that number.
void drop_setgid_temporarily();
/// Call this before running code or opening a path that the caller controls.
void drop_setgid_permanently();
/// Returns the binary's group, unless the binary is not setgid or the group was dropped permanently.
std::optional<gid_t> get_saved_gid();

/// Makes the saved gid effective, if there is one. Scopes may nest.
class ScopedEffectiveGid {
public:
    ScopedEffectiveGid();
    ~ScopedEffectiveGid();
    ScopedEffectiveGid(const ScopedEffectiveGid&) = delete;
    ScopedEffectiveGid& operator=(const ScopedEffectiveGid&) = delete;
};

/// Accesses files as `uid`, because NFS maps root to nobody. Has no effect unless the caller is root.
class ScopedFsUid {
public:
    explicit ScopedFsUid(uid_t uid);
    ~ScopedFsUid();
    ScopedFsUid(const ScopedFsUid&) = delete;
    ScopedFsUid& operator=(const ScopedFsUid&) = delete;

private:
    uid_t previous_uid_;
};

}  // namespace gpualloc::os
