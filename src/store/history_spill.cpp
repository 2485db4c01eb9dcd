// Spill files, which hold the history lines of callers with a low RLIMIT_FSIZE.
#include "gpualloc/store/history_spill.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>

#include "gpualloc/os/privileges.hpp"

namespace gpualloc::store {
namespace {

constexpr std::size_t max_spill_file_bytes = std::size_t{1} << 20;

std::string get_spill_flag_name(const StateDirectory& state) {
    return state.get_node_name() + ".history.spill";
}

void create_spill_flag(const StateDirectory& state) {
    static_cast<void>(state.get_persistent_directory().create_file(get_spill_flag_name(state), O_RDONLY,
                                                                   state.get_file_mode()));
}

}  // namespace

ScopedFileSizeLimit::ScopedFileSizeLimit() {
    ::getrlimit(RLIMIT_FSIZE, &original_limit_);
    const rlimit raised_limit{original_limit_.rlim_max, original_limit_.rlim_max};
    if (original_limit_.rlim_cur != original_limit_.rlim_max) ::setrlimit(RLIMIT_FSIZE, &raised_limit);
}

ScopedFileSizeLimit::~ScopedFileSizeLimit() {
    if (original_limit_.rlim_cur != original_limit_.rlim_max) ::setrlimit(RLIMIT_FSIZE, &original_limit_);
}

std::vector<std::string> list_spill_files(const StateDirectory& state) {
    const os::Directory& directory = state.get_persistent_directory();
    const os::ScopedEffectiveGid state_group;
    const std::string prefix = get_spill_flag_name(state) + ".";
    std::vector<std::string> names = directory.list_names();
    std::erase_if(names, [&](const std::string& name) { return !name.starts_with(prefix); });
    std::ranges::sort(names);
    return names;
}

void write_spill_files(const StateDirectory& state, std::string_view lines, std::size_t max_file_bytes) {
    const os::Directory& directory = state.get_persistent_directory();
    auto timestamp = std::chrono::system_clock::now().time_since_epoch().count();
    while (!lines.empty()) {
        const std::size_t last_newline =
            lines.substr(0, std::min(max_file_bytes, max_spill_file_bytes)).rfind('\n');
        const std::size_t size = last_newline == std::string_view::npos ? lines.size() : last_newline + 1;
        const std::string name =
            fmt::format("{}.{:020}.{}", get_spill_flag_name(state), timestamp++, ::getpid());
        const os::FileDescriptor file = directory.create_file(name, O_WRONLY | O_EXCL, state.get_file_mode());
        // merge_spill_files skips a file that is empty or locked, and never locks an empty one.
        ::flock(file.get(), LOCK_EX | LOCK_NB);
        if (!os::write_all(file.get(), lines.substr(0, size))) {
            const int write_errno = errno;
            ::unlinkat(directory.get_fd().get(), name.c_str(), 0);
            errno = write_errno;
            os::throw_errno("cannot write " + directory.join_path(name));
        }
        lines.remove_prefix(size);
    }
    create_spill_flag(state);
}

void merge_spill_files(const StateDirectory& state, const std::function<bool(std::string_view)>& try_append) {
    const os::Directory& directory = state.get_persistent_directory();
    const int directory_fd = directory.get_fd().get();
    if (::unlinkat(directory_fd, get_spill_flag_name(state).c_str(), 0) != 0) return;
    for (const std::string& name : list_spill_files(state)) {
        const os::FileDescriptor file = directory.open_file(name, O_RDWR);
        if (!file || file.get_status().st_size == 0 || ::flock(file.get(), LOCK_EX | LOCK_NB) != 0) continue;
        // Another caller may have merged the file between the open and the lock.
        std::string contents;
        if (!directory.stat_file(name) || !os::read_all(file.get(), contents, max_spill_file_bytes)) continue;
        if (!contents.ends_with('\n')) contents += '\n';
        if (!try_append(contents)) {
            create_spill_flag(state);
            return;
        }
        ::unlinkat(directory_fd, name.c_str(), 0);
    }
}

}  // namespace gpualloc::store
