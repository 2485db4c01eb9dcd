// Setup steps that restrict the state to the setgid binary: the group, the binary's mode, and the state
// directories. A group is given by name, because it may not exist until an earlier step has run.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "gpualloc/setup/file_operations.hpp"
#include "gpualloc/setup/setup_step.hpp"

namespace gpualloc::setup {

constexpr mode_t setgid_binary_mode = 02755;

/// True if the directory `path` contains a history file of any node.
bool has_history_files(const std::string& path);

struct CreateGroupParameters {
    std::string name;

    static constexpr std::string_view record_type = "group";
    static constexpr auto undo_fields = [](auto& self, auto visit) { visit("name", self.name, ""); };
};

/// Runs groupadd, and groupdel to undo it.
class CreateGroupStep final : public UndoableStep<CreateGroupParameters> {
public:
    using UndoableStep::UndoableStep;

    [[nodiscard]] std::string describe() const override;
    [[nodiscard]] std::string problem_if_missing() const override;
    void apply() const override;
    [[nodiscard]] std::string describe_undo() const override;
    void undo() const override;
};

struct MakeSetgidParameters {
    std::string path;
    std::string group_name;
    std::optional<FileAttributes> previous_attributes;

    static constexpr std::string_view record_type = "setgid";
    static constexpr auto undo_fields = [](auto& self, auto visit) {
        visit("path", self.path, "");
        visit("previous_attributes", self.previous_attributes, std::nullopt);
    };
};

/// Gives the binary to the caller and the group, with setgid_binary_mode.
class MakeSetgidStep final : public UndoableStep<MakeSetgidParameters> {
public:
    using UndoableStep::UndoableStep;

    [[nodiscard]] std::string describe() const override;
    [[nodiscard]] std::string problem_if_missing() const override;
    void apply() const override;
    [[nodiscard]] std::string describe_undo() const override;
    void undo() const override;
};

struct StateDirectoryParameters {
    std::string path;
    std::string group_name;
    std::optional<FileAttributes> previous_attributes;  ///< nullopt if the directory does not exist

    static constexpr std::string_view record_type = "state_directory";
    static constexpr auto undo_fields = MakeSetgidParameters::undo_fields;
};

/// Creates a state directory or corrects its attributes. The undo of a creation deletes everything except the
/// history files. If there are any, the directory remains and only its owner can enter it, because the
/// group's id may be reassigned.
class StateDirectoryStep final : public UndoableStep<StateDirectoryParameters> {
public:
    using UndoableStep::UndoableStep;

    [[nodiscard]] std::string describe() const override;
    [[nodiscard]] std::string problem_if_missing() const override;
    void apply() const override;
    [[nodiscard]] std::string describe_undo() const override;
    void undo() const override;
};

}  // namespace gpualloc::setup
