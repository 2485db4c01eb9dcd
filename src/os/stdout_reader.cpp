// Finds the ancestor on whose behalf this process runs.
#include "gpualloc/os/stdout_reader.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <span>
#include <utility>

#include "gpualloc/os/file_io.hpp"
#include "gpualloc/os/procfs.hpp"

namespace gpualloc::os {
namespace {

/// The inode through which a shell captures output: a pipe, or for ksh a socket or an unlinked file.
using CaptureChannel = std::pair<dev_t, ino_t>;

/// How a process has a set of channels open.
struct ChannelAccess {
    bool is_reader = false;        ///< descriptor 0 does not count, because a filter reads there
    bool is_writer = false;        ///< on any descriptor: tcsh keeps its stdout on 17
    bool can_read_stdout = false;  ///< its own stdout is open for reading too, as in ksh
};

/// Returns the channel that is the stdout of `pid`, or nullopt if its stdout is not captured.
std::optional<CaptureChannel> find_stdout_channel(int pid) {
    struct stat status{};
    const int result = pid == ::getpid() ? ::fstat(STDOUT_FILENO, &status)
                                         : ::stat(make_proc_path(pid, "fd/1").c_str(), &status);
    if (result != 0) return std::nullopt;
    const bool is_unlinked_file = S_ISREG(status.st_mode) && status.st_nlink == 0;
    if (!S_ISFIFO(status.st_mode) && !S_ISSOCK(status.st_mode) && !is_unlinked_file) return std::nullopt;
    return CaptureChannel{status.st_dev, status.st_ino};
}

/// Returns the PID that created the socketpair on our stdout, or 0 if stdout is not one. The two ends have
/// different inodes, so the reader cannot be found by inode.
int find_stdout_socketpair_creator() {
    sockaddr_un peer_address{};
    socklen_t address_size = sizeof peer_address;
    if (::getpeername(STDOUT_FILENO, reinterpret_cast<sockaddr*>(&peer_address), &address_size) != 0)
        return 0;
    const bool is_unnamed = address_size == sizeof peer_address.sun_family;
    if (!is_unnamed) return 0;
    ucred creator{};
    socklen_t creator_size = sizeof creator;
    return ::getsockopt(STDOUT_FILENO, SOL_SOCKET, SO_PEERCRED, &creator, &creator_size) == 0 ? creator.pid
                                                                                              : 0;
}

ChannelAccess read_channel_access(int pid, const std::vector<CaptureChannel>& channels) {
    const std::string fd_directory_path = make_proc_path(pid, "fd/");
    const FileDescriptor fd_directory(::open(fd_directory_path.c_str(), O_PATH | O_CLOEXEC));
    ChannelAccess access;
    for (const std::string& fd_name : try_list_directory(fd_directory_path)) {
        if (fd_name == "0" || fd_name == "2") continue;
        // AT_STATX_DONT_SYNC contacts no file server, so a file on a hung mount cannot block this call.
        struct statx target{};
        if (::statx(fd_directory.get(), fd_name.c_str(), AT_STATX_DONT_SYNC, STATX_INO, &target) != 0)
            continue;
        const CaptureChannel channel{makedev(target.stx_dev_major, target.stx_dev_minor), target.stx_ino};
        if (std::ranges::count(channels, channel) == 0) continue;

        // The mode of the link itself reflects the access mode of the descriptor.
        struct stat link_status{};
        if (::fstatat(fd_directory.get(), fd_name.c_str(), &link_status, AT_SYMLINK_NOFOLLOW) != 0) continue;
        const bool is_readable = (link_status.st_mode & S_IRUSR) != 0 && !S_ISSOCK(target.stx_mode);
        access.is_writer |= (link_status.st_mode & S_IWUSR) != 0;
        if (fd_name == "1") {
            access.can_read_stdout |= is_readable;
        } else {
            access.is_reader |= is_readable;
        }
    }
    return access;
}

/// A shell briefly holds every read end while it builds a pipeline, and only its own once it sleeps. Waits
/// for `reader` to sleep, and returns false if it closes `channels` by then.
bool keeps_read_end_open(const ProcessInfo& reader, const std::vector<CaptureChannel>& channels) {
    constexpr std::chrono::milliseconds timeout{200};
    constexpr useconds_t poll_interval_us = 50;  // the kernel has no notification for a change of state
    const auto is_active = [](char state) { return state == 'R' || state == 'D'; };
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    for (char state = reader.state; is_active(state);) {
        state = get_procfs().read_process(reader.id.pid).value_or(ProcessInfo{}).state;
        if (!read_channel_access(reader.id.pid, channels).is_reader) return false;
        if (std::chrono::steady_clock::now() > deadline) break;
        if (is_active(state)) ::usleep(poll_interval_us);
    }
    return true;
}

/// Returns true if ancestry[index] is the subshell of a $(...), whose output its parent reads.
bool is_command_substitution(const Ancestry& ancestry, std::size_t index) {
    if (!ancestry[index].forked_without_exec || index + 1 == ancestry.size()) return false;
    const ProcessInfo& parent = ancestry[index + 1];
    const auto channel = find_stdout_channel(ancestry[index].id.pid);
    return channel && read_channel_access(parent.id.pid, {*channel}).is_reader &&
           keeps_read_end_open(parent, {*channel});
}

/// Returns true if the arguments of `process` end with those of `wrapped_pid`, as those of timeout, nice and
/// sudo do.
bool is_wrapper_process(const ProcessInfo& process, int wrapped_pid) {
    const auto wrapper_args =
        get_procfs().read_arguments(process.id.pid).value_or(std::vector<std::string>{});
    if (wrapper_args.size() < 2) return false;
    auto wrapped_args = get_procfs().read_arguments(wrapped_pid).value_or(std::vector<std::string>{});
    // For a script, the kernel prepends the interpreter, and the script's name is the result of a PATH
    // search.
    if (wrapped_pid != ::getpid() && wrapped_args.size() > 1) wrapped_args.erase(wrapped_args.begin());
    return wrapper_args.size() > wrapped_args.size() &&
           std::ranges::equal(std::span(wrapper_args).last(wrapped_args.size()), wrapped_args, {},
                              get_base_name, get_base_name);
}

bool is_shell_process(int pid) {
    constexpr std::array shell_names{"bash", "dash", "sh",  "zsh",     "ksh",  "ksh93",
                                     "mksh", "tcsh", "csh", "bsd-csh", "fish", "busybox"};
    const std::string path = try_read_symlink(make_proc_path(pid, "exe")).value_or("");
    // A program that an upgrade has replaced has the suffix " (deleted)".
    const std::string name = get_base_name(path.substr(0, path.rfind(" (deleted)")));
    return std::ranges::count(shell_names, name) > 0;
}

/// Follows our output up the ancestry, through each ancestor that forwards it, to the one that reads it.
std::optional<std::size_t> find_capturing_ancestor(const Ancestry& ancestry) {
    std::vector<CaptureChannel> channels;
    std::optional<std::size_t> topmost_reading_own_stdout;
    auto stdout_channel = find_stdout_channel(ancestry.front().id.pid);
    const int socketpair_creator = stdout_channel ? find_stdout_socketpair_creator() : 0;
    ChannelAccess access;
    for (std::size_t index = 1; index < ancestry.size() && (stdout_channel || access.is_writer); ++index) {
        if (stdout_channel) channels.push_back(*stdout_channel);
        const ProcessInfo& ancestor = ancestry[index];
        access = read_channel_access(ancestor.id.pid, channels);
        stdout_channel = find_stdout_channel(ancestor.id.pid);
        if (access.can_read_stdout) topmost_reading_own_stdout = index;

        const bool has_read_end = access.is_reader || ancestor.id.pid == socketpair_creator;
        if (!has_read_end || is_command_substitution(ancestry, index)) continue;
        // If this ancestor's stdout is not captured, no higher one can be the reader, so the wait is skipped.
        if (!access.is_reader || !stdout_channel || keeps_read_end_open(ancestor, channels)) return index;
    }
    return topmost_reading_own_stdout;
}

}  // namespace

std::optional<std::size_t> find_stdout_reader(const Ancestry& ancestry) {
    if (ancestry.empty()) return std::nullopt;
    // A shell may move the descriptor to another number while its descriptors are being listed.
    constexpr int attempt_count = 2;
    for (int attempt = 0; attempt < attempt_count; ++attempt) {
        if (const auto index = find_capturing_ancestor(ancestry)) return index;
    }
    return find_invoking_ancestor(ancestry);
}

std::optional<std::size_t> find_capturing_shell(const Ancestry& ancestry, std::size_t script_index) {
    const int script_pid = ancestry[script_index].id.pid;
    const auto channel = find_stdout_channel(script_pid);
    if (!channel) return std::nullopt;
    for (std::size_t index = script_index + 1; index < ancestry.size(); ++index) {
        const ProcessInfo& ancestor = ancestry[index];
        if (is_shell_process(ancestor.id.pid)) {
            const ChannelAccess access = read_channel_access(ancestor.id.pid, {*channel});
            if (access.is_reader && keeps_read_end_open(ancestor, {*channel})) return index;
            if (access.can_read_stdout && !ancestor.forked_without_exec) return index;  // ksh
            if (ancestor.forked_without_exec) continue;
        }
        // Beyond another program, the script's output is only a part of what is captured.
        if (!is_wrapper_process(ancestor, script_pid)) break;
    }
    return std::nullopt;
}

std::optional<std::size_t> find_invoking_ancestor(const Ancestry& ancestry) {
    for (std::size_t index = 1; index < ancestry.size(); ++index) {
        if (!is_command_substitution(ancestry, index) && !is_wrapper_process(ancestry[index], ::getpid()))
            return index;
    }
    return std::nullopt;
}

}  // namespace gpualloc::os
