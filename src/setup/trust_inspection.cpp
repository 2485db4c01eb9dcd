// Runs the trust check on every path that root or a hook relies on.
#include "gpualloc/setup/trust_inspection.hpp"

#include <sys/stat.h>

#include <exception>
#include <string>
#include <vector>

#include "gpualloc/os/trusted_path.hpp"
#include "gpualloc/store/data_file.hpp"
#include "gpualloc/store/state_directory.hpp"

namespace gpualloc::setup {
namespace {

void collect_violations(HostState& host, UntrustedPath::Role role, const std::string& path,
                        const os::TrustPolicy& policy) {
    const std::string resolved_path = resolve_path(path);
    std::vector<os::TrustViolation> violations;
    try {
        if (const auto violation = os::check_path_trust(path, policy)) violations.push_back(*violation);
    } catch (const std::exception& error) {
        host.trust_check_errors.emplace_back(error.what());
    }
    // check_path_trust stops at a parent's violation, which must not hide one of the file itself.
    struct stat status{};
    if (!violations.empty() && violations.front().path != resolved_path &&
        ::stat(path.c_str(), &status) == 0) {
        if (const auto violation = os::check_inode_trust(status, resolved_path, policy))
            violations.push_back(*violation);
    }
    for (const os::TrustViolation& violation : violations) {
        if (role == UntrustedPath::Role::state_directory && violation.path == resolved_path) continue;
        host.untrusted_paths.push_back({role, path, violation});
    }
}

/// The result is used only to name the paths to check, so the data file need not be trusted.
Config parse_unverified_config(const HostState& host) {
    try {
        return store::parse_data_file(host.get_contents(host.data_path), host.data_path);
    } catch (const Error&) {
        return {};
    }
}

std::vector<std::string> list_config_paths(const HostState& host, const Config& config) {
    std::vector<std::string> paths{host.directory.empty() ? store::installed_config_directory
                                                          : host.directory};
    if (!host.data_path.empty()) paths.push_back(host.data_path);
    // The dynamic loader finds a library without a path in directories that the data file cannot choose.
    if (config.nvml_library.starts_with('/')) paths.push_back(config.nvml_library);
    if (!config.topology_path.empty()) paths.push_back(config.topology_path);
    return paths;
}

void inspect_installed_trust(HostState& host, const Config& config) {
    using Role = UntrustedPath::Role;
    const os::TrustPolicy root_only;
    collect_violations(host, Role::binary, host.binary_path, root_only);
    for (const std::string& path : list_config_paths(host, config))
        collect_violations(host, Role::configuration, path, root_only);
    for (const std::string& path : host.launcher_paths) {
        if (host.has_file(path)) collect_violations(host, Role::launcher, path, root_only);
    }
    if (const std::string path = host.get_undo_script_path(); host.has_file(path))
        collect_violations(host, Role::undo_script, path, root_only);
    for (const char* path : {store::installed_runtime_directory, store::installed_persistent_directory})
        collect_violations(host, Role::state_directory, path, store::get_state_trust_policy());
}

void inspect_hook_directory_trust(HostState& host, const Config& config) {
    for (const std::string& path : list_config_paths(host, config))
        collect_violations(host, UntrustedPath::Role::hook_directory, path, store::get_hook_trust_policy());
}

}  // namespace

void inspect_trust(HostState& host) {
    const Config config = parse_unverified_config(host);
    if (host.directory.empty()) {
        inspect_installed_trust(host, config);
    } else if (config.hooks_enabled) {
        inspect_hook_directory_trust(host, config);
    }
}

}  // namespace gpualloc::setup
