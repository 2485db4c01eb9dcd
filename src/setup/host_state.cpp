// What --setup and --check know about a host, as plain values.
#include "gpualloc/setup/host_state.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "gpualloc/os/file_io.hpp"
#include "gpualloc/store/state_directory.hpp"

namespace gpualloc::setup {

const FileInfo* HostState::find_file(const std::string& path) const {
    const auto entry = files.find(path);
    return entry == files.end() ? nullptr : &entry->second;
}

std::string HostState::get_contents(const std::string& path) const {
    const FileInfo* file = find_file(path);
    return file ? file->contents : "";
}

const UntrustedPath* HostState::find_untrusted_path(UntrustedPath::Role role) const {
    const auto entry = std::ranges::find(untrusted_paths, role, &UntrustedPath::role);
    return entry == untrusted_paths.end() ? nullptr : &*entry;
}

std::string HostState::get_program_path(std::string_view name) const {
    return fmt::format("{}/{}", os::get_parent_path(binary_path), name);
}

std::vector<ProfileScript> HostState::get_profile_scripts() const {
    const std::string prefix = os::get_parent_path(os::get_parent_path(binary_path));
    const char* csh_directory =
        has_file(debian_csh_profile_directory) ? debian_csh_profile_directory : profile_directory;
    return {{"gpualloc.sh", profile_directory, prefix + "/share/gpualloc/gpualloc.sh"},
            {"gpualloc.csh", csh_directory, prefix + "/share/gpualloc/gpualloc.csh"}};
}

std::string HostState::get_ledger_path() const {
    return fmt::format("{}/{}.alloc", directory.empty() ? store::installed_runtime_directory : directory,
                       node_name);
}

std::string HostState::get_undo_script_path() const {
    return fmt::format("{}/{}.undo", store::installed_config_directory, node_name);
}

}  // namespace gpualloc::setup
