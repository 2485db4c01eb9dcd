// Identifiers of this boot, host and namespace, and lookups of users and groups.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

namespace gpualloc::os {

const std::string& get_boot_id();
/// Identifies this process's PID and time namespaces, outside of which a ProcessId is meaningless.
const std::string& get_namespace_id();
/// False inside a container that has its own PID namespace.
bool is_in_initial_pid_namespace();

std::string get_host_name();

/// Returns the decimal uid if it has no name. Results are cached.
const std::string& get_user_name(uid_t uid);
std::optional<uid_t> find_user_id(const std::string& name);
std::optional<gid_t> find_group_id(const std::string& name);

}  // namespace gpualloc::os
