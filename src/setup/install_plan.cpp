// Plans the steps that every host needs, with or without a scheduler.
#include "gpualloc/setup/install_plan.hpp"

#include <fmt/format.h>

#include "gpualloc/base/shell_quote.hpp"
#include "gpualloc/os/file_io.hpp"
#include "gpualloc/setup/file_steps.hpp"
#include "gpualloc/setup/permission_steps.hpp"
#include "gpualloc/store/state_directory.hpp"

namespace gpualloc::setup {
namespace {

/// True if the file is root:gpualloc with exactly `mode`.
bool has_installed_attributes(const HostState& host, const FileInfo& file, mode_t mode) {
    return host.state_group && file.attributes == FileAttributes{0, *host.state_group, mode};
}

void plan_directory(const HostState& host, const std::string& path, SetupSteps& steps) {
    if (!host.has_file(path)) add_step<CreateDirectoryStep>(steps, {path});
}

void plan_binary(const HostState& host, SetupSteps& steps) {
    const FileInfo* binary = host.find_file(host.binary_path);
    if (binary && !has_installed_attributes(host, *binary, setgid_binary_mode))
        add_step<MakeSetgidStep>(steps, {host.binary_path, store::state_group_name, binary->attributes});
    for (const std::string& name : host.link_names) {
        const std::string path = host.get_program_path(name);
        if (host.has_file(path)) continue;
        add_step<CreateSymlinkStep>(steps, {.path = path,
                                            .target = os::get_base_name(host.binary_path),
                                            .description = "add the link " + path,
                                            .problem = path + " is missing"});
    }
}

void plan_state_directory(const HostState& host, const std::string& path, SetupSteps& steps) {
    const FileInfo* directory = host.find_file(path);
    if (directory && has_installed_attributes(host, *directory, store::state_directory_mode)) return;
    add_step<StateDirectoryStep>(steps, {path, store::state_group_name,
                                         directory ? std::optional(directory->attributes) : std::nullopt});
}

void plan_tmpfiles_entry(const HostState& host, SetupSteps& steps) {
    if (host.has_tmpfiles_entry) return;
    plan_directory(host, tmpfiles_directory, steps);
    const std::string path = fmt::format("{}/gpualloc.conf", tmpfiles_directory);
    const char* runtime_directory = store::installed_runtime_directory;
    std::string contents;
    for (const char* directory : {runtime_directory, store::installed_persistent_directory}) {
        contents += fmt::format("d {} {:o} root {} -\n", directory, store::state_directory_mode,
                                store::state_group_name);
    }
    add_step<WriteFileStep>(
        steps, {.path = path,
                .contents = contents,
                .description = fmt::format("write {}, which creates {} at boot", path, runtime_directory),
                .problem = fmt::format("no tmpfiles.d/gpualloc.conf creates {} at boot", runtime_directory)});
}

}  // namespace

SetupSteps plan_install(const HostState& host) {
    SetupSteps steps;
    // This comes first, because the undo script is stored there.
    plan_directory(host, store::installed_config_directory, steps);
    if (!host.state_group) add_step<CreateGroupStep>(steps, {store::state_group_name});
    plan_binary(host, steps);
    plan_state_directory(host, store::installed_runtime_directory, steps);
    plan_state_directory(host, store::installed_persistent_directory, steps);
    plan_tmpfiles_entry(host, steps);
    return steps;
}

void plan_profile_scripts(const HostState& host, SetupSteps& steps) {
    for (const ProfileScript& script : host.get_profile_scripts()) {
        const std::string path = script.get_path();
        if (host.has_file(path) || !host.has_file(script.source_path) || !host.has_file(script.directory))
            continue;
        add_step<CreateSymlinkStep>(steps,
                                    {.path = path,
                                     .target = script.source_path,
                                     .description = fmt::format("link {}, for interactive jobs", path)});
    }
}

void require_installable(const HostState& host) {
    using Role = UntrustedPath::Role;
    if (host.config_error) throw Error(*host.config_error);
    if (host.drains_error) throw Error(*host.drains_error);
    if (const UntrustedPath* binary = host.find_untrusted_path(Role::binary)) {
        throw Error(ErrorCode::permission_denied,
                    fmt::format("a user can change {}: {}; install gpualloc where only root can write, and "
                                "run --setup from there",
                                binary->path, os::describe_violation(binary->violation)));
    }
    for (const UntrustedPath& untrusted : host.untrusted_paths) {
        if (untrusted.role == Role::launcher) continue;
        os::require_trusted(
            untrusted.violation, untrusted.path,
            untrusted.role == Role::configuration ? ErrorCode::config : ErrorCode::permission_denied);
    }
    if (!host.trust_check_errors.empty()) throw Error(ErrorCode::state, host.trust_check_errors.front());
}

void require_hooks_supported(const HostState& host) {
    if (shell::quote_if_needed(host.binary_path) != host.binary_path) {
        throw Error(
            ErrorCode::config,
            host.binary_path + " has a character that is invalid in a hook's path; install it elsewhere");
    }
    if (get_allocatable_gpus(host.node).empty()) {
        throw Error(ErrorCode::unsatisfiable,
                    "this host has no GPU to offer; load the driver, or put GPU=N in the data file");
    }
    if (host.isolation_error) {
        throw Error(ErrorCode::config,
                    fmt::format("no job would start, because device isolation (FENCE) fails: {}; correct "
                                "that, or put FENCE=no in the data file",
                                *host.isolation_error));
    }
}

}  // namespace gpualloc::setup
