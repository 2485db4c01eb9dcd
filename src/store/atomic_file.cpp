// A file that many processes replace atomically, any of which may be stopped or killed at any instruction.
#include "gpualloc/store/atomic_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/file_lock.hpp"
#include "gpualloc/os/privileges.hpp"
#include "gpualloc/os/procfs.hpp"

namespace gpualloc::store {
namespace {

// A lock is bypassed if the file is not replaced within the timeout for the state of its holder.
constexpr std::chrono::milliseconds stopped_holder_timeout{200};
constexpr std::chrono::milliseconds max_stopped_holder_timeout{600};
constexpr std::chrono::milliseconds unknown_holder_timeout{400};
constexpr std::chrono::milliseconds running_holder_timeout{3000};
constexpr std::string_view temporary_name_infix = ".new.";

/// Changes whenever the file is replaced. The time is included because inode numbers are reused.
using FileVersion = std::pair<ino_t, long>;

FileVersion get_file_version(const std::optional<struct stat>& status) {
    return status ? FileVersion(status->st_ino, status->st_mtim.tv_nsec) : FileVersion();
}

void remove_if_exists(const os::Directory& directory, const std::string& name) {
    const os::ScopedEffectiveGid state_group;
    if (::unlinkat(directory.get_fd().get(), name.c_str(), 0) != 0 && errno != ENOENT) {
        os::throw_errno("cannot remove " + directory.join_path(name));
    }
}

/// The time makes the name differ from that of a bypassed writer with the same PID in another namespace.
std::string make_temporary_name(const std::string& name) {
    const auto timestamp = std::chrono::steady_clock::now().time_since_epoch().count();
    return fmt::format("{}{}{}.{}", name, temporary_name_infix, ::getpid(), timestamp);
}

}  // namespace

AtomicFile::Contents AtomicFile::read() const {
    const os::ScopedEffectiveGid state_group;
    return directory_->read_file(name_, options_.max_bytes);
}

std::chrono::milliseconds AtomicFile::get_stall_timeout(int bypass_count) const {
    const int factor = 1 + bypass_count;
    // The holder is unknown if it has no temporary file at the moment, or is hidden from the caller.
    std::optional<std::chrono::milliseconds> timeout;
    const std::string prefix = std::string(name_).append(temporary_name_infix);
    for (const std::string& name : directory_->list_names()) {
        if (!name.starts_with(prefix)) continue;
        std::string_view suffix = std::string_view(name).substr(prefix.size());
        const auto pid = text::parse_integer<int>(text::consume_until(suffix, '.'));
        const auto process = pid ? os::get_procfs().read_process(*pid) : std::nullopt;
        if (!process) continue;
        if (process->state != 'T' && process->state != 't' && !process->has_exited())
            return running_holder_timeout * factor;
        timeout = std::min(stopped_holder_timeout * factor, max_stopped_holder_timeout);
    }
    return timeout.value_or(unknown_holder_timeout * factor);
}

os::FileDescriptor AtomicFile::acquire_lock(std::chrono::steady_clock::time_point deadline,
                                            int bypass_count) const {
    const std::string lock_name = name_ + ".lock";
    os::FileDescriptor lock_file;
    FileVersion last_version;
    std::chrono::steady_clock::time_point last_progress_time;
    for (auto now = std::chrono::steady_clock::now(); now <= deadline;
         now = std::chrono::steady_clock::now()) {
        const FileVersion version = get_file_version(get_status());
        if (std::exchange(last_version, version) != version || !lock_file) last_progress_time = now;
        if (!lock_file) lock_file = directory_->create_file(lock_name, O_RDWR, options_.mode);
        const bool is_locked = os::lock_with_timeout(lock_file, stopped_holder_timeout);
        // Computed before the checks below, so that little time passes between those and the removal.
        const bool has_timed_out = !is_locked && std::chrono::steady_clock::now() - last_progress_time >=
                                                     get_stall_timeout(bypass_count);

        const auto current_lock = directory_->stat_file(lock_name);
        if (!current_lock || current_lock->st_ino != lock_file.get_status().st_ino) {
            lock_file = os::FileDescriptor();  // another writer has bypassed this lock
        } else if (is_locked) {
            return lock_file;
        } else if (has_timed_out && get_file_version(get_status()) == version) {
            remove_if_exists(*directory_, lock_name);
            lock_file = os::FileDescriptor();
        }
    }
    throw Error(ErrorCode::temporarily_unavailable,
                fmt::format("{} stayed locked for {} s; try again", get_path(), options_.timeout.count()));
}

void AtomicFile::remove_other_temporary_files(const std::string& own_name) const {
    const std::string prefix = std::string(name_).append(temporary_name_infix);
    for (const std::string& name : directory_->list_names()) {
        if (name.starts_with(prefix) && name != own_name) remove_if_exists(*directory_, name);
    }
}

bool AtomicFile::commit_temporary_file(const os::FileDescriptor& file, const std::string& temporary_name,
                                       const std::string& contents) const {
    if (contents.size() > options_.max_bytes) {
        throw Error(ErrorCode::state, fmt::format("cannot write {}: {} bytes is over the limit of {} bytes",
                                                  get_path(), contents.size(), options_.max_bytes));
    }
    // NFS reports write errors only at close, so a duplicate of the descriptor is closed before the rename.
    if (!os::write_all(file.get(), contents) || (options_.is_durable && ::fsync(file.get()) != 0) ||
        ::close(::dup(file.get())) != 0) {
        os::throw_errno("cannot write " + get_path());
    }

    const os::ScopedEffectiveGid state_group;
    const int directory_fd = directory_->get_fd().get();
    if (::renameat(directory_fd, temporary_name.c_str(), directory_fd, name_.c_str()) == 0) {
        if (options_.is_durable && ::fsync(directory_fd) != 0) os::throw_errno("cannot write " + get_path());
        return true;
    }
    if (errno == EPERM && (directory_->get_fd().get_status().st_mode & S_ISVTX) != 0) {
        throw Error(ErrorCode::state,
                    fmt::format("cannot replace {}, as its directory is sticky; run chmod -t {}", get_path(),
                                directory_->get_path()));
    }
    if (errno != ENOENT) os::throw_errno("cannot replace " + get_path());
    return false;
}

bool AtomicFile::update(const std::function<Contents(const Contents&)>& transform,
                        const std::function<void()>& on_commit) const {
    const auto deadline = std::chrono::steady_clock::now() + options_.timeout;
    for (int bypass_count = 0;; ++bypass_count) {
        const std::string temporary_name = make_temporary_name(name_);
        os::FileDescriptor lock_file;
        try {
            os::FileDescriptor temporary_file;
            Contents old_contents;
            {
                // The order of these steps is what makes it safe to bypass the lock.
                const os::ScopedEffectiveGid state_group;
                lock_file = acquire_lock(deadline, bypass_count);
                temporary_file = directory_->create_file(temporary_name, O_RDWR | O_EXCL, options_.mode);
                remove_other_temporary_files(temporary_name);
                old_contents = read();
            }
            const Contents new_contents = transform(old_contents);
            if (!new_contents) {
                remove_if_exists(*directory_, temporary_name);
                return false;
            }
            if (!commit_temporary_file(temporary_file, temporary_name, *new_contents)) continue;
            if (on_commit) on_commit();
            return true;
        } catch (...) {
            if (lock_file) remove_if_exists(*directory_, temporary_name);
            throw;
        }
    }
}

}  // namespace gpualloc::store
