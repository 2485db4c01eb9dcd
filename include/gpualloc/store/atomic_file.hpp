// A file that many processes replace atomically, any of which may be stopped or killed at any instruction.
//
// A user can stop their own process while it holds the lock. A lock that makes no progress is therefore
// bypassed: its file is unlinked and a new one is locked. This is safe because the lock only orders writers.
// Each writer creates its own temporary file, unlinks all other temporary files, and only then reads. The
// rename of a bypassed writer fails with ENOENT, and it retries. A holder that is still running is given
// more time, and a bypassed writer waits longer, so that slow writers do not bypass each other indefinitely.
#pragma once

#include <sys/stat.h>

#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "gpualloc/os/directory.hpp"

namespace gpualloc::store {

class AtomicFile {
public:
    /// nullopt represents a file that does not exist.
    using Contents = std::optional<std::string>;

    struct Options {
        std::size_t max_bytes;
        mode_t mode;                       ///< of new files, whatever the umask
        bool is_durable = false;           ///< fsync each update
        std::chrono::seconds timeout{10};  ///< for one update, including all its retries
    };

    /// Keeps a reference to `directory`.
    AtomicFile(const os::Directory& directory, std::string name, Options options)
        : directory_(&directory), name_(std::move(name)), options_(options) {}

    [[nodiscard]] std::string get_path() const { return directory_->join_path(name_); }
    [[nodiscard]] std::optional<struct stat> get_status() const { return directory_->stat_file(name_); }
    /// Returns one complete version. Takes no lock.
    [[nodiscard]] Contents read() const;
    /// Replaces the file with the result of `transform`, or returns false if that is nullopt. `transform`
    /// runs under the lock, without the binary's group, and may be called again with newer contents.
    /// Throws ErrorCode::state if the result exceeds max_bytes, because it could not be read back.
    /// Throws ErrorCode::temporarily_unavailable after the timeout.
    /// `on_commit` runs after the file was replaced and before the lock is released.
    bool update(const std::function<Contents(const Contents&)>& transform,
                const std::function<void()>& on_commit = {}) const;

private:
    /// `bypass_count` is the number of times that this update has been bypassed.
    [[nodiscard]] os::FileDescriptor acquire_lock(std::chrono::steady_clock::time_point deadline,
                                                  int bypass_count) const;
    /// Returns how long the lock's current holder may go without replacing the file.
    [[nodiscard]] std::chrono::milliseconds get_stall_timeout(int bypass_count) const;
    void remove_other_temporary_files(const std::string& own_name) const;
    /// Returns false if another writer has removed the temporary file.
    [[nodiscard]] bool commit_temporary_file(const os::FileDescriptor& file,
                                             const std::string& temporary_name,
                                             const std::string& contents) const;

    const os::Directory* directory_;
    std::string name_;
    Options options_;
};

}  // namespace gpualloc::store
