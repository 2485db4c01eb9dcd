// Applies and undoes the setup steps and the undo script in a temporary directory.
#include <grp.h>

#include "catch.hpp"
#include "gpualloc/setup/file_steps.hpp"
#include "gpualloc/setup/permission_steps.hpp"
#include "gpualloc/setup/undo_script.hpp"
#include "setup_fixtures.hpp"

namespace gpualloc::setup::steps_test {
namespace {

using testing::SetupDirectoryFixture;
using Names = std::vector<std::string>;

std::string get_own_group_name() {
    const group* entry = ::getgrgid(::getegid());
    REQUIRE(entry != nullptr);
    return entry->gr_name;
}

/// Undoes `step` twice, as a step restored from its record, and checks that the record is unchanged.
void undo_twice_from_record(const SetupStep& step) {
    const SetupSteps restored_steps = parse_undo_records(step.format_undo_record());
    REQUIRE(restored_steps.size() == 1);
    const SetupStep& restored_step = *restored_steps.front();
    CHECK(restored_step.format_undo_record() == step.format_undo_record());
    CHECK(restored_step.describe_undo() == step.describe_undo());
    restored_step.undo();
    restored_step.undo();
}

/// Returns the text of the script's first here-document.
std::string extract_records(const std::string& script) {
    const std::string start_line = "<<'END_OF_RECORDS'\n";
    const std::size_t offset = script.find(start_line) + start_line.size();
    return script.substr(offset, script.find("END_OF_RECORDS\n", offset) - offset);
}

Names describe_undo_steps(const std::string& script) {
    Names descriptions;
    for (const auto& step : parse_undo_records(extract_records(script)))
        descriptions.push_back(step->describe_undo());
    return descriptions;
}

TEST_CASE_METHOD(SetupDirectoryFixture, "CreateDirectoryStep: the undo removes only an empty directory") {
    const CreateDirectoryStep step({get_path("etc")});
    const mode_t previous_umask = ::umask(077);
    step.apply();
    ::umask(previous_umask);
    CHECK(get_mode("etc") == 0755);
    write_file("etc/site.data", "");
    undo_twice_from_record(step);
    CHECK(list_files() == Names{"etc", "etc/site.data"});
    remove_file(get_path("etc/site.data"));
    undo_twice_from_record(step);
    CHECK(list_files().empty());
}

TEST_CASE_METHOD(SetupDirectoryFixture,
                 "CreateSymlinkStep: replaces a dangling link, and the undo removes it") {
    std::filesystem::create_symlink("missing", get_path("link"));
    const CreateSymlinkStep step({.path = get_path("link"), .target = "gpualloc"});
    step.apply();
    CHECK(os::try_read_symlink(get_path("link")) == "gpualloc");
    undo_twice_from_record(step);
    CHECK(list_files().empty());
}

TEST_CASE_METHOD(SetupDirectoryFixture, "WriteFileStep: the undo removes a new file and a temporary file") {
    const WriteFileStep step({.path = get_path("a b"), .contents = "new\n", .mode = 0755});
    step.apply();
    CHECK(read_file("a b") == "new\n");
    CHECK(get_mode("a b") == 0755);
    write_file("a b.gpualloc-tmp", "interrupted");
    undo_twice_from_record(step);
    CHECK(list_files().empty());
}

TEST_CASE_METHOD(SetupDirectoryFixture, "WriteFileStep: the undo restores the previous bytes and mode") {
    const std::string contents = "#!/bin/sh\nEND_OF_RECORDS\n$(exit) 100% \xff";
    write_file("launcher", contents, 0700);
    const WriteFileStep step({.path = get_path("launcher"),
                              .contents = "new\n",
                              .previous_attributes = read_file_attributes(get_path("launcher")),
                              .previous_contents = contents});
    step.apply();
    undo_twice_from_record(step);
    CHECK(read_file("launcher") == contents);
    CHECK(get_mode("launcher") == 0700);
}

TEST_CASE_METHOD(SetupDirectoryFixture, "AddDataKeysStep: a new file is a copy of the template") {
    write_file("default.data", "GPU=2");
    const AddDataKeysStep step({get_path("node1.data"), {"HOOKS=yes"}, true, get_path("default.data")});
    step.apply();
    CHECK(read_file("node1.data") == "GPU=2\nHOOKS=yes # added by gpualloc --setup\n");
    undo_twice_from_record(step);
    CHECK(list_files() == Names{"default.data"});
    CHECK(read_file("default.data") == "GPU=2");
}

TEST_CASE_METHOD(SetupDirectoryFixture, "AddDataKeysStep: the undo keeps other lines, the mode and a link") {
    write_file("shared.data", "GPU=2\r\n\n", 0640);
    std::filesystem::create_symlink("shared.data", get_path("node1.data"));
    const AddDataKeysStep step({get_path("node1.data"), {"PER=host", "HOOKS=yes"}});
    step.apply();
    write_file("shared.data", read_file("shared.data") + "FENCE=no", 0640);
    CHECK(read_file("shared.data").find("\nHOOKS=yes #") != std::string::npos);
    undo_twice_from_record(step);
    CHECK(read_file("shared.data") == "GPU=2\r\n\nFENCE=no");
    CHECK(get_mode("shared.data") == 0640);
    CHECK(os::try_read_symlink(get_path("node1.data")) == "shared.data");
}

TEST_CASE_METHOD(SetupDirectoryFixture,
                 "MakeSetgidStep: the undo restores the mode, or skips a deleted file") {
    write_file("gpualloc", "", 0750);
    const MakeSetgidStep step(
        {get_path("gpualloc"), get_own_group_name(), read_file_attributes(get_path("gpualloc"))});
    step.apply();
    CHECK(get_mode("gpualloc") == 02755);
    undo_twice_from_record(step);
    CHECK(get_mode("gpualloc") == 0750);
    remove_file(get_path("gpualloc"));
    undo_twice_from_record(step);
    CHECK(list_files().empty());
}

TEST_CASE("CreateGroupStep: the undo of a group that does not exist does nothing") {
    undo_twice_from_record(CreateGroupStep({"gpualloc-unit-test-missing"}));
}

TEST_CASE_METHOD(SetupDirectoryFixture,
                 "StateDirectoryStep: the undo removes a new directory without history") {
    const StateDirectoryStep step({get_path("state"), get_own_group_name()});
    step.apply();
    CHECK(get_mode("state") == 02770);
    write_file("state/node1.alloc", "");
    undo_twice_from_record(step);
    CHECK(list_files().empty());
}

TEST_CASE_METHOD(SetupDirectoryFixture,
                 "StateDirectoryStep: the undo keeps the history in a private directory") {
    const StateDirectoryStep step({get_path("state"), get_own_group_name()});
    step.apply();
    for (const std::string name : {"node1.history", "node1.history.1", "node1.drains", "node1.boot"})
        write_file("state/" + name, name);
    undo_twice_from_record(step);
    CHECK(list_files() == Names{"state", "state/node1.history", "state/node1.history.1"});
    CHECK(read_file("state/node1.history") == "node1.history");
    CHECK(get_mode("state") == 0700);
}

TEST_CASE_METHOD(SetupDirectoryFixture,
                 "StateDirectoryStep: the undo restores an existing directory's mode") {
    create_directory(get_path("state"), 0777);
    write_file("state/node1.drains", "");
    const StateDirectoryStep step(
        {get_path("state"), get_own_group_name(), read_file_attributes(get_path("state"))});
    step.apply();
    CHECK(get_mode("state") == 02770);
    undo_twice_from_record(step);
    CHECK(get_mode("state") == 0777);
    CHECK(list_files() == Names{"state", "state/node1.drains"});
}

TEST_CASE_METHOD(SetupDirectoryFixture, "StateDirectoryStep: the undo does not follow a symbolic link") {
    create_directory(get_path("target"), 0755);
    write_file("target/node1.drains", "");
    std::filesystem::create_symlink("target", get_path("state"));
    undo_twice_from_record(StateDirectoryStep({get_path("state"), get_own_group_name()}));
    CHECK(list_files() == Names{"target", "target/node1.drains"});
}

TEST_CASE_METHOD(SetupDirectoryFixture, "UndoScript: two runs are undone latest first, and the script last") {
    const std::string script_path = get_path("etc/node1.undo");
    UndoScript first_run(script_path, "/opt/my tools/gpualloc", "");
    first_run.record_and_apply(CreateDirectoryStep({get_path("etc")}));
    first_run.record_and_apply(WriteFileStep({.path = get_path("etc/first")}));
    UndoScript second_run(script_path, "/opt/my tools/gpualloc", read_file("etc/node1.undo"));
    CHECK(second_run.format_contents() == first_run.format_contents());
    second_run.record_and_apply(WriteFileStep({.path = get_path("etc/second")}));

    const std::string script = read_file("etc/node1.undo");
    CHECK(script.find("for program in '/opt/my tools/gpualloc' ") != std::string::npos);
    CHECK(describe_undo_steps(script) == Names{"remove " + get_path("etc/second"),
                                               "remove " + get_path("etc/first"), "remove " + script_path,
                                               "remove " + get_path("etc") + " if it is empty"});
    for (const auto& step : parse_undo_records(extract_records(script))) step->undo();
    CHECK(list_files().empty());
}

TEST_CASE_METHOD(SetupDirectoryFixture, "UndoScript: a failed step is recorded, and the error names it") {
    UndoScript script(get_path("node1.undo"), "/usr/bin/gpualloc", "");
    const WriteFileStep step({.path = get_path("missing/file"), .description = "write the file\ndetails"});
    const Error error = ::capture_error([&] { script.record_and_apply(step); });
    CHECK(error.get_code() == ErrorCode::state);
    CHECK(message_contains(error, "stopped at \"write the file\": cannot write"));
    CHECK(message_contains(error, "undo it with sh " + get_path("node1.undo")));
    CHECK(describe_undo_steps(read_file("node1.undo")) ==
          Names{"remove " + get_path("missing/file"), "remove " + get_path("node1.undo")});
}

TEST_CASE_METHOD(SetupDirectoryFixture,
                 "UndoScript: commands of version 0.1.0 run last and keep the history") {
    const std::string old_script = "set -e\nrm -rf /var/lib/gpualloc\nrm -rf /run/gpualloc\n";
    CHECK(has_history_deletion_command(old_script));
    UndoScript script(get_path("node1.undo"), "/usr/bin/gpualloc", old_script);
    script.record_and_apply(WriteFileStep({.path = get_path("file")}));

    const std::string contents = read_file("node1.undo");
    CHECK_FALSE(has_history_deletion_command(contents));
    CHECK(describe_undo_steps(contents) == Names{"remove " + get_path("file")});
    CHECK(contents.ends_with(
        "\nstate_directory path=/var/lib/gpualloc\nEND_OF_RECORDS\nrm -rf /run/gpualloc\n"));
    CHECK(UndoScript(get_path("node1.undo"), "/usr/bin/gpualloc", contents).format_contents() == contents);
}

TEST_CASE("parse_undo_records: an unknown type or a malformed field is rejected with its line number") {
    const std::string record =
        GENERATE("unknown path=/a", "file name=/a", "file path=%zz", "setgid previous_attributes=0:0",
                 "setgid previous_attributes=0:0:17777");
    const Error error = ::capture_error([&] { parse_undo_records("# comment\n\n" + record + "\n"); });
    CHECK(error.get_code() == ErrorCode::usage);
    CHECK(message_contains(error, "line 3"));
}

}  // namespace
}  // namespace gpualloc::setup::steps_test
