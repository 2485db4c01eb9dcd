// Setup steps that create a directory, a symbolic link or a file, or add keys to the data file.
#include "gpualloc/setup/file_steps.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/file_io.hpp"
#include "gpualloc/store/data_file.hpp"

namespace gpualloc::setup {
namespace {

/// Stored in data files and matched by undo scripts. Do not reword it.
constexpr std::string_view added_key_marker = "# added by gpualloc --setup";

FileAttributes make_caller_attributes(mode_t mode) {
    return {::geteuid(), ::getegid(), mode};
}

std::string read_required_data_file(const std::string& path) {
    auto contents = os::read_file(path, store::max_data_file_bytes);
    if (!contents) throw Error(ErrorCode::state, path + " does not exist");
    return std::move(*contents);
}

/// Keeps the file's owner and mode, and a symbolic link that leads to it.
void rewrite_data_file(const std::string& path, std::string_view contents) {
    const auto attributes = read_file_attributes(path);
    if (!attributes) os::throw_errno("cannot examine " + path);
    replace_file(resolve_path(path), contents, *attributes);
}

std::string append_marked_lines(std::string contents, const std::vector<std::string>& keys) {
    if (!contents.empty() && !contents.ends_with('\n')) contents += '\n';
    for (const std::string& key : keys) contents += fmt::format("{} {}\n", key, added_key_marker);
    return contents;
}

std::string remove_marked_lines(std::string_view contents) {
    std::string remaining_lines;
    while (!contents.empty()) {
        const std::string_view line_start = contents;
        if (!text::consume_until(contents, '\n').ends_with(added_key_marker))
            remaining_lines += line_start.substr(0, line_start.size() - contents.size());
    }
    return remaining_lines;
}

}  // namespace

std::string CreateDirectoryStep::describe() const {
    return "create " + parameters_.path;
}

void CreateDirectoryStep::apply() const {
    create_directory(parameters_.path, 0755);
}

std::string CreateDirectoryStep::describe_undo() const {
    return fmt::format("remove {} if it is empty", parameters_.path);
}

void CreateDirectoryStep::undo() const {
    ::rmdir(parameters_.path.c_str());
}

void CreateSymlinkStep::apply() const {
    remove_file(parameters_.path);
    if (::symlink(parameters_.target.c_str(), parameters_.path.c_str()) != 0)
        os::throw_errno("cannot create " + parameters_.path);
}

std::string CreateSymlinkStep::describe_undo() const {
    return "remove the link " + parameters_.path;
}

void CreateSymlinkStep::undo() const {
    remove_file(parameters_.path);
}

void WriteFileStep::apply() const {
    replace_file(parameters_.path, parameters_.contents, make_caller_attributes(parameters_.mode));
}

std::string WriteFileStep::describe_undo() const {
    return (parameters_.previous_attributes ? "restore the previous contents of " : "remove ") +
           parameters_.path;
}

void WriteFileStep::undo() const {
    if (!parameters_.previous_attributes) {
        remove_file(parameters_.path);
    } else if (read_file_attributes(os::get_parent_path(parameters_.path))) {
        // The directory is missing in a repeated undo, if an earlier run of --setup created it.
        replace_file(parameters_.path, parameters_.previous_contents,
                     make_caller_attributes(parameters_.previous_attributes->mode));
    }
}

std::string AddDataKeysStep::describe() const {
    return fmt::format(
        "add {} to {}{}", text::join(parameters_.keys, " "), parameters_.path,
        parameters_.template_path.empty() ? "" : ", a copy of default.data that replaces it on this host");
}

void AddDataKeysStep::apply() const {
    const auto& [path, keys, is_new_file, template_path] = parameters_;
    if (is_new_file) {
        const std::string contents = template_path.empty() ? "" : read_required_data_file(template_path);
        replace_file(path, append_marked_lines(contents, keys), make_caller_attributes(0644));
    } else {
        rewrite_data_file(path, append_marked_lines(read_required_data_file(path), keys));
    }
}

std::string AddDataKeysStep::describe_undo() const {
    if (parameters_.is_new_file) return "remove " + parameters_.path;
    return fmt::format("remove the lines that end in \"{}\" from {}", added_key_marker, parameters_.path);
}

void AddDataKeysStep::undo() const {
    if (parameters_.is_new_file) return remove_file(parameters_.path);
    const auto contents = os::read_file(parameters_.path, store::max_data_file_bytes);
    if (!contents) return;
    const std::string remaining_lines = remove_marked_lines(*contents);
    if (remaining_lines != *contents) rewrite_data_file(parameters_.path, remaining_lines);
}

}  // namespace gpualloc::setup
