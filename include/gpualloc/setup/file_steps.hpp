// Setup steps that create a directory, a symbolic link or a file, or add keys to the data file.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/setup/file_operations.hpp"
#include "gpualloc/setup/setup_step.hpp"

namespace gpualloc::setup {

struct CreateDirectoryParameters {
    std::string path;

    static constexpr std::string_view record_type = "directory";
    static constexpr auto undo_fields = [](auto& self, auto visit) { visit("path", self.path, ""); };
};

/// Creates a directory with mode 0755. The undo keeps it if it is not empty.
class CreateDirectoryStep final : public UndoableStep<CreateDirectoryParameters> {
public:
    using UndoableStep::UndoableStep;

    [[nodiscard]] std::string describe() const override;
    void apply() const override;
    [[nodiscard]] std::string describe_undo() const override;
    void undo() const override;
};

struct CreateSymlinkParameters {
    std::string path;
    std::string target;
    std::string description;
    std::string problem;

    static constexpr std::string_view record_type = "symlink";
    static constexpr auto undo_fields = [](auto& self, auto visit) { visit("path", self.path, ""); };
};

/// Creates a symbolic link, or replaces a dangling one.
class CreateSymlinkStep final : public UndoableStep<CreateSymlinkParameters> {
public:
    using UndoableStep::UndoableStep;

    [[nodiscard]] std::string describe() const override { return parameters_.description; }
    [[nodiscard]] std::string problem_if_missing() const override { return parameters_.problem; }
    void apply() const override;
    [[nodiscard]] std::string describe_undo() const override;
    void undo() const override;
};

struct WriteFileParameters {
    std::string path;
    std::string contents;
    mode_t mode = 0644;
    std::string description;
    std::string problem;
    std::optional<FileAttributes> previous_attributes;  ///< nullopt if the file does not exist
    std::string previous_contents;

    static constexpr std::string_view record_type = "file";
    static constexpr auto undo_fields = [](auto& self, auto visit) {
        visit("path", self.path, "");
        visit("previous_attributes", self.previous_attributes, std::nullopt);
        visit("previous_contents", self.previous_contents, "");
    };
};

/// Creates or replaces a file, which the caller then owns.
class WriteFileStep final : public UndoableStep<WriteFileParameters> {
public:
    using UndoableStep::UndoableStep;

    [[nodiscard]] std::string describe() const override { return parameters_.description; }
    [[nodiscard]] std::string problem_if_missing() const override { return parameters_.problem; }
    void apply() const override;
    [[nodiscard]] std::string describe_undo() const override;
    void undo() const override;
};

struct AddDataKeysParameters {
    std::string path;               ///< NODE.data
    std::vector<std::string> keys;  ///< KEY=value
    bool is_new_file = false;
    /// For a new file: default.data, if it exists. It is copied, because other hosts may share it.
    std::string template_path;

    static constexpr std::string_view record_type = "data_keys";
    static constexpr auto undo_fields = [](auto& self, auto visit) {
        visit("path", self.path, "");
        visit("new_file", self.is_new_file, false);
    };
};

/// Appends marked lines to the data file. The undo removes a new file, and otherwise every marked line.
class AddDataKeysStep final : public UndoableStep<AddDataKeysParameters> {
public:
    using UndoableStep::UndoableStep;

    [[nodiscard]] std::string describe() const override;
    void apply() const override;
    [[nodiscard]] std::string describe_undo() const override;
    void undo() const override;
};

}  // namespace gpualloc::setup
