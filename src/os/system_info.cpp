// Identifiers of this boot, host and namespace, and lookups of users and groups.
#include "gpualloc/os/system_info.hpp"

#include <grp.h>
#include <pwd.h>
#include <sys/utsname.h>

#include <map>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/file_io.hpp"

namespace gpualloc::os {
namespace {

/// Returns the number in a link such as "pid:[4026531836]". Empty if the kernel lacks that namespace type.
std::string read_namespace_inode(const char* link_path) {
    const std::string target = try_read_symlink(link_path).value_or("");
    const auto tokens = text::split(target, "[]");
    return std::string(tokens.size() == 2 ? tokens[1] : "");
}

}  // namespace

const std::string& get_boot_id() {
    static const std::string boot_id = [] {
        const std::string path = "/proc/sys/kernel/random/boot_id";
        const auto contents = try_read_file(path);
        if (!contents) throw_errno("cannot read " + path);
        return std::string(text::trim(*contents));
    }();
    return boot_id;
}

const std::string& get_namespace_id() {
    static const std::string namespace_id =
        read_namespace_inode("/proc/self/ns/pid") + "-" + read_namespace_inode("/proc/self/ns/time");
    return namespace_id;
}

bool is_in_initial_pid_namespace() {
    return get_namespace_id().starts_with("4026531836-");  // the kernel's PROC_PID_INIT_INO
}

std::string get_host_name() {
    utsname system_names{};
    ::uname(&system_names);
    return system_names.nodename;
}

const std::string& get_user_name(uid_t uid) {
    static std::map<uid_t, std::string> cached_names;
    const auto [entry, is_new] = cached_names.try_emplace(uid);
    if (is_new) {
        const passwd* user = ::getpwuid(uid);
        entry->second = user ? user->pw_name : std::to_string(uid);
    }
    return entry->second;
}

std::optional<uid_t> find_user_id(const std::string& name) {
    const passwd* entry = ::getpwnam(name.c_str());
    return entry ? std::optional(entry->pw_uid) : std::nullopt;
}

std::optional<gid_t> find_group_id(const std::string& name) {
    const group* entry = ::getgrnam(name.c_str());
    return entry ? std::optional(entry->gr_gid) : std::nullopt;
}

}  // namespace gpualloc::os
