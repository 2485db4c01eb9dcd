// Reads and writes files in execd's spool, which belongs to Grid Engine's admin user.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "gpualloc/os/directory.hpp"
#include "gpualloc/os/trusted_path.hpp"

namespace gpualloc::grid_engine {

/// Returns the policy for the spool and for Grid Engine's programs: only root and `admin_uid` may write.
inline os::TrustPolicy make_admin_trust_policy(uid_t admin_uid) {
    return {.owners = {admin_uid}};
}

/// The contents of a trusted file. The submitter controls its size, so it is mapped and has no size limit.
/// The mapping stays valid because execd only replaces such a file, and hooks only append to it.
class SpoolFile {
public:
    /// `name` may be an absolute path. The contents are empty if the file is missing or untrusted. Throws if
    /// it is unreadable.
    SpoolFile(const os::Directory& directory, const std::string& name, uid_t admin_uid);
    ~SpoolFile();
    SpoolFile(const SpoolFile&) = delete;
    SpoolFile& operator=(const SpoolFile&) = delete;

    [[nodiscard]] std::string_view get_contents() const { return contents_; }
    [[nodiscard]] std::string_view get_first_token() const;

private:
    std::string_view contents_;
};

// These access the file as `admin_uid`, because NFS maps root to nobody. They throw on failure.
void append_to_spool_file(const os::Directory& directory, const std::string& name, std::string_view contents,
                          uid_t admin_uid);
void replace_spool_file(const os::Directory& directory, const std::string& name, std::string_view contents,
                        uid_t admin_uid);
void remove_spool_file(const os::Directory& directory, const std::string& name, uid_t admin_uid);

}  // namespace gpualloc::grid_engine
