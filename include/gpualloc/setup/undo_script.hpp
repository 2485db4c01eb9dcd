// The undo script, /etc/gpualloc/NODE.undo: an sh script that passes the undo records of every run of --setup
// to `gpualloc --setup --undo`, latest first. Its last records remove the script, so it remains if an undo
// fails and can then be run again.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/setup/setup_step.hpp"

namespace gpualloc::setup {

class UndoScript {
public:
    /// `contents` is the existing script, or empty. Commands that are not undo records, such as the whole
    /// script of version 0.1.0, are kept and run after the records.
    UndoScript(std::string path, std::string binary_path, std::string_view contents);

    /// Writes the step's undo record to the script and then applies the step, so that a step that fails or
    /// is interrupted can be undone. If the script's directory does not exist, `step` must create it.
    /// Throws ErrorCode::state with a message that names the step.
    void record_and_apply(const SetupStep& step);

    [[nodiscard]] std::string format_contents() const;

private:
    void prepend_record(const SetupStep& step);
    void prepend_self_removal();
    void write() const;

    std::string path_;
    std::string binary_path_;
    std::string records_;  ///< each with a comment line
    std::string trailing_commands_;
};

/// True if `contents` has the command with which a script of version 0.1.0 deletes the history. UndoScript
/// replaces that command.
bool has_history_deletion_command(std::string_view contents);

/// Parses one record per line, and skips comments and blank lines. The record types are those of this
/// directory and `extra_parsers`. Throws ErrorCode::usage, naming the line.
SetupSteps parse_undo_records(std::string_view records, std::vector<UndoRecordParser> extra_parsers = {});

}  // namespace gpualloc::setup
