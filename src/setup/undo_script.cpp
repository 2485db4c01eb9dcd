// The undo script, /etc/gpualloc/NODE.undo: an sh script that passes the undo records of every run of --setup
// to `gpualloc --setup --undo`, latest first.
#include "gpualloc/setup/undo_script.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/escaping.hpp"
#include "gpualloc/base/shell_quote.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/file_io.hpp"
#include "gpualloc/setup/file_operations.hpp"
#include "gpualloc/setup/file_steps.hpp"
#include "gpualloc/setup/permission_steps.hpp"
#include "gpualloc/store/state_directory.hpp"

namespace gpualloc::setup {
namespace {

// The records of an existing script are found by these two lines. Do not reword them. The delimiter is
// quoted, so the shell expands nothing in the records.
constexpr std::string_view records_start_line = "\"$program\" --setup --undo <<'END_OF_RECORDS'\n";
constexpr std::string_view records_end_line = "END_OF_RECORDS\n";

/// The binary may have been reinstalled under another prefix since --setup ran.
constexpr std::string_view undo_script_header = R"(#!/bin/sh
# Undoes every run of gpualloc --setup on this host, latest step first. It can be run more than once.
# The history files in {history_directory} are kept.
set -e
for program in {binary} /usr/bin/gpualloc /usr/local/bin/gpualloc ''; do
    [ ! -x "$program" ] || break
done
if [ -z "$program" ]; then
    echo 'gpualloc: the undo requires the gpualloc binary; reinstall it, then run this script again' >&2
    exit 69
fi
)";

std::string format_commented_record(const SetupStep& step) {
    const std::string record = step.format_undo_record();
    if (record.empty()) return "";
    return fmt::format("# {}\n{}", text::escape_unprintable(step.describe_undo()), record);
}

std::string format_undo_command(std::string_view records) {
    return fmt::format("{}{}{}", records_start_line, records, records_end_line);
}

/// Includes the newline before and after the command.
std::string get_history_deletion_line() {
    return fmt::format("\nrm -rf {}\n", store::installed_persistent_directory);
}

std::string replace_history_deletion(std::string commands) {
    const std::string deletion_line = get_history_deletion_line();
    const StateDirectoryStep creation({.path = store::installed_persistent_directory});
    const std::string replacement = "\n" + format_undo_command(format_commented_record(creation));
    for (std::size_t offset = 0; (offset = commands.find(deletion_line, offset)) != std::string::npos;)
        commands.replace(offset, deletion_line.size(), replacement);
    return commands;
}

}  // namespace

UndoScript::UndoScript(std::string path, std::string binary_path, std::string_view contents)
    : path_(std::move(path)), binary_path_(std::move(binary_path)) {
    const std::size_t start_offset = contents.find(records_start_line);
    const std::size_t end_offset = contents.find(fmt::format("\n{}", records_end_line), start_offset);
    if (end_offset != std::string_view::npos) {
        const std::size_t records_offset = start_offset + records_start_line.size();
        records_ = contents.substr(records_offset, end_offset + 1 - records_offset);
        contents.remove_prefix(end_offset + 1 + records_end_line.size());
    }
    trailing_commands_ = replace_history_deletion(std::string(contents));
}

void UndoScript::record_and_apply(const SetupStep& step) {
    bool has_script = read_file_attributes(path_).has_value();
    try {
        if (!read_file_attributes(os::get_parent_path(path_))) {
            step.apply();
            // The script must be removed before its directory.
            prepend_record(step);
            prepend_self_removal();
            write();
            return;
        }
        if (records_.empty() && trailing_commands_.empty()) prepend_self_removal();
        prepend_record(step);
        write();
        has_script = true;
        step.apply();
    } catch (const std::exception& error) {
        const std::string description = step.describe();
        throw Error(ErrorCode::state, fmt::format("stopped at \"{}\": {}; run gpualloc --setup again{}",
                                                  description.substr(0, description.find('\n')), error.what(),
                                                  has_script ? ", or undo it with sh " + path_ : ""));
    }
}

std::string UndoScript::format_contents() const {
    const std::string header =
        fmt::format(undo_script_header, fmt::arg("history_directory", store::installed_persistent_directory),
                    fmt::arg("binary", shell::quote_if_needed(binary_path_)));
    return header + format_undo_command(records_) + trailing_commands_;
}

void UndoScript::prepend_record(const SetupStep& step) {
    records_.insert(0, format_commented_record(step));
}

void UndoScript::prepend_self_removal() {
    prepend_record(WriteFileStep({.path = path_}));
}

void UndoScript::write() const {
    replace_file(path_, format_contents(), {::geteuid(), ::getegid(), 0644});
}

bool has_history_deletion_command(std::string_view contents) {
    return contents.find(get_history_deletion_line()) != std::string_view::npos;
}

SetupSteps parse_undo_records(std::string_view records, std::vector<UndoRecordParser> extra_parsers) {
    std::vector<UndoRecordParser> parsers = std::move(extra_parsers);
    parsers.insert(
        parsers.end(),
        {make_undo_record_parser<CreateDirectoryStep>(), make_undo_record_parser<CreateSymlinkStep>(),
         make_undo_record_parser<WriteFileStep>(), make_undo_record_parser<AddDataKeysStep>(),
         make_undo_record_parser<CreateGroupStep>(), make_undo_record_parser<MakeSetgidStep>(),
         make_undo_record_parser<StateDirectoryStep>()});
    SetupSteps steps;
    for (std::size_t line_number = 1; !records.empty(); ++line_number) {
        std::string_view fields = text::consume_line(records);
        const std::string_view record_type = text::consume_token(fields);
        if (record_type.empty() || record_type.starts_with('#')) continue;
        try {
            const auto parser = std::ranges::find(parsers, record_type, &UndoRecordParser::record_type);
            if (parser == parsers.end())
                throw ParseError(fmt::format("unknown record type \"{:.40}\"", record_type));
            parser->parse(fields, steps);
        } catch (const ParseError& error) {
            throw Error(ErrorCode::usage, fmt::format("undo records, line {}: {}; nothing was changed",
                                                      line_number, error.what()));
        }
    }
    return steps;
}

}  // namespace gpualloc::setup
