// Setup steps that restrict the state to the setgid binary.
#include "gpualloc/setup/permission_steps.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <vector>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/directory.hpp"
#include "gpualloc/os/file_io.hpp"
#include "gpualloc/os/subprocess.hpp"
#include "gpualloc/os/system_info.hpp"
#include "gpualloc/store/state_directory.hpp"

namespace gpualloc::setup {
namespace {

/// The caller's PATH is not used, because the programs run as root.
constexpr std::string_view system_search_path = "/usr/sbin:/usr/bin:/sbin:/bin";
constexpr std::chrono::seconds system_program_timeout{120};

std::string find_system_program(const std::string& name) {
    for (const std::string_view directory : text::split(system_search_path, ":")) {
        std::string path = fmt::format("{}/{}", directory, name);
        if (::access(path.c_str(), X_OK) == 0) return path;
    }
    throw Error(ErrorCode::state, fmt::format("{} is not in {}", name, system_search_path));
}

void run_system_program(std::vector<std::string> args) {
    args.front() = find_system_program(args.front());
    os::SubprocessResult result =
        os::run_program(args, {fmt::format("PATH={}", system_search_path)}, system_program_timeout);
    if (result.exit_code == 0) return;
    std::ranges::replace(result.output, '\n', ' ');
    if (result.timed_out) result.output = fmt::format("timed out after {} s", system_program_timeout.count());
    throw Error(ErrorCode::state,
                fmt::format("{} failed: {}", text::join(args, " "), text::trim(result.output)));
}

gid_t require_group_id(const std::string& name) {
    const auto group = os::find_group_id(name);
    if (!group) throw Error(ErrorCode::state, fmt::format("the group {} does not exist", name));
    return *group;
}

std::string describe_attribute_restoration(const std::string& path, const FileAttributes& attributes) {
    return fmt::format("restore owner {}:{} and mode {:04o} of {}", attributes.owner, attributes.group,
                       attributes.mode, path);
}

bool is_history_file_name(const std::string& name) {
    return name.ends_with(".history") || name.ends_with(".history.1") ||
           name.find(".history.spill") != std::string::npos;
}

void remove_state_except_history(const std::string& path) {
    // An admin has moved the state to a directory that --setup did not create.
    if (os::try_read_symlink(path)) return remove_file(path);
    const auto directory = os::Directory::open(path);
    if (!directory) return;
    // This comes first, so that users' calls cannot create files during the removal.
    set_file_attributes(path, {::geteuid(), ::getegid(), 0700});
    for (const std::string& name : directory->list_names()) {
        if (!is_history_file_name(name)) std::filesystem::remove_all(directory->join_path(name));
    }
    if (has_history_files(path)) {
        set_group_recursively(path, ::getegid());
    } else {
        std::filesystem::remove_all(path);
    }
}

}  // namespace

bool has_history_files(const std::string& path) {
    return std::ranges::any_of(os::try_list_directory(path), is_history_file_name);
}

std::string CreateGroupStep::describe() const {
    return "create the group " + parameters_.name;
}

std::string CreateGroupStep::problem_if_missing() const {
    return "there is no group " + parameters_.name;
}

void CreateGroupStep::apply() const {
    run_system_program({"groupadd", "--system", parameters_.name});
}

std::string CreateGroupStep::describe_undo() const {
    return "remove the group " + parameters_.name;
}

void CreateGroupStep::undo() const {
    if (os::find_group_id(parameters_.name)) run_system_program({"groupdel", parameters_.name});
}

std::string MakeSetgidStep::describe() const {
    return fmt::format("make {} setgid {}", parameters_.path, parameters_.group_name);
}

std::string MakeSetgidStep::problem_if_missing() const {
    return fmt::format("{} is not root:{} {:o}, so users cannot write the ledger", parameters_.path,
                       parameters_.group_name, setgid_binary_mode);
}

void MakeSetgidStep::apply() const {
    set_file_attributes(parameters_.path,
                        {::geteuid(), require_group_id(parameters_.group_name), setgid_binary_mode});
}

std::string MakeSetgidStep::describe_undo() const {
    if (!parameters_.previous_attributes) return "";
    return describe_attribute_restoration(parameters_.path, *parameters_.previous_attributes);
}

void MakeSetgidStep::undo() const {
    if (parameters_.previous_attributes && read_file_attributes(parameters_.path))
        set_file_attributes(parameters_.path, *parameters_.previous_attributes);
}

std::string StateDirectoryStep::describe() const {
    const auto& [path, group_name, previous_attributes] = parameters_;
    const std::string attributes = fmt::format("root:{} {:o}", group_name, store::state_directory_mode);
    return previous_attributes ? fmt::format("make {} {}", path, attributes)
                               : fmt::format("create {}, {}", path, attributes);
}

std::string StateDirectoryStep::problem_if_missing() const {
    const auto& [path, group_name, previous_attributes] = parameters_;
    if (!previous_attributes) return path + " is missing";
    return fmt::format("{} is not root:{} {:o}, so users can edit the state, or gpualloc cannot", path,
                       group_name, store::state_directory_mode);
}

void StateDirectoryStep::apply() const {
    const gid_t group = require_group_id(parameters_.group_name);
    create_directory(parameters_.path, 0700);
    set_file_attributes(parameters_.path, {::geteuid(), group, store::state_directory_mode});
    set_group_recursively(parameters_.path, group);
}

std::string StateDirectoryStep::describe_undo() const {
    const auto& [path, group_name, previous_attributes] = parameters_;
    if (previous_attributes) return describe_attribute_restoration(path, *previous_attributes);
    return fmt::format("remove {}, but keep any history files in it", path);
}

void StateDirectoryStep::undo() const {
    const auto& [path, group_name, previous_attributes] = parameters_;
    if (!previous_attributes) {
        remove_state_except_history(path);
    } else if (read_file_attributes(path)) {
        set_group_recursively(path, previous_attributes->group);
        set_file_attributes(path, *previous_attributes);
    }
}

}  // namespace gpualloc::setup
