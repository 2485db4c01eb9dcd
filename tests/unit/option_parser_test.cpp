// Tests the scan for the command and format, the parsing and validation of options, and the generated --help.
#include "gpualloc/cli/option_parser.hpp"

#include <chrono>
#include <string>
#include <utility>
#include <vector>

#include "catch.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/cli/help.hpp"
#include "gpualloc/cli/option_table.hpp"
#include "gpualloc/cli/option_values.hpp"

namespace gpualloc::cli {
namespace {

using Argv = std::vector<const char*>;

Options parse_argv(const Argv& argv) {
    return parse_options(argv, scan_invocation(argv));
}

}  // namespace

TEST_CASE("parse_options: no arguments request an allocation with the defaults") {
    const Options options = parse_argv({"gpualloc"});
    CHECK(options.invocation.command == Command::allocate);
    CHECK(options.invocation.format == OutputFormat::list);
    CHECK_FALSE(options.amount);
    CHECK_FALSE(options.wait_timeout);
}

TEST_CASE("parse_options: separate and attached values give the same options") {
    const Argv argv =
        GENERATE(Argv{"gpualloc", "-n", "2", "--model", "A100", "--min-memory", "1GiB", "--devices", "0,2",
                      "--job", "train", "--pid", "7", "--format", "sh", "--dir", "/d", "-v"},
                 Argv{"gpualloc", "-n2", "--model=A100", "--min-memory=1GiB", "--devices=0,2", "--job=train",
                      "--pid=7", "--format=sh", "--dir=/d", "--verbose"});
    const Options options = parse_argv(argv);
    CHECK(options.amount == Amount{.gpu_count = 2});
    CHECK(options.filter == GpuFilter{.model = "A100", .min_memory_mib = 1024, .devices = {0, 2}});
    CHECK(options.label == "train");
    CHECK(options.pid == 7);
    CHECK(options.invocation.format == OutputFormat::sh);
    CHECK(options.directory == "/d");
    CHECK(options.verbose);
}

TEST_CASE("parse_options: --wait has no timeout unless a value follows '='") {
    CHECK(parse_argv({"gpualloc", "--wait"}).wait_timeout == max_duration);
    CHECK(parse_argv({"gpualloc", "--wait=90s"}).wait_timeout == std::chrono::seconds(90));
    CHECK(parse_argv({"gpualloc", "--wait=0"}).wait_timeout == std::chrono::seconds(0));
    CHECK(parse_argv({"gpualloc", "--wait=99999d"}).wait_timeout == max_duration);
}

TEST_CASE("parse_options: arguments after -- belong to the program") {
    const Options options = parse_argv({"gpualloc", "-n", "1", "--", "train", "--help", "--", "-n"});
    CHECK(options.invocation.command == Command::allocate);
    CHECK(options.invocation.has_program);
    CHECK(options.program_args == std::vector<std::string>{"train", "--help", "--", "-n"});
}

TEST_CASE("parse_options: a --reason that looks like an option is stored as text") {
    const Options options = parse_argv({"gpualloc", "--reason", "--help", "--drain", "3"});
    CHECK(options.invocation.command == Command::drain);
    CHECK(options.gpu_name == "3");
    CHECK(options.drain_reason == "--help");
}

TEST_CASE("parse_options: --job accepts a job number only when it names an existing grant") {
    CHECK(parse_argv({"gpufree", "--job", "12"}).label == "12");
    CHECK(parse_argv({"gpualloc", "--current", "--job", "12"}).label == "12");
    CHECK(message_contains(capture_error([] { parse_argv({"gpualloc", "--job", "12"}); }),
                           "begins with a letter"));
}

TEST_CASE("parse_options: the flags of --setup and --status are stored") {
    CHECK(parse_argv({"gpualloc", "--setup", "--yes"}).assume_yes);
    CHECK(parse_argv({"gpualloc", "--setup", "--undo"}).undo_setup);
    CHECK_FALSE(parse_argv({"gpualloc", "--setup"}).undo_setup);
    CHECK(parse_argv({"gpualloc", "--all", "--status"}).all_nodes);
}

TEST_CASE("parse_options: --help overrides another command and invalid options") {
    CHECK(parse_argv({"gpualloc", "--status", "--bogus", "--help"}).invocation.command == Command::help);
    CHECK(parse_argv({"gpufree", "-h"}).invocation.command == Command::help);
}

TEST_CASE("parse_options: an invalid command line is a usage error that names the cause") {
    const std::vector<std::pair<Argv, std::string>> cases{
        {{"gpualloc", "--bogus"}, "no option --bogus"},
        {{"gpualloc", "-host"}, "no option -host"},
        {{"gpualloc", "2"}, "a count follows -n"},
        {{"gpualloc", "--wait", "10"}, "a time follows --wait="},
        {{"gpualloc", "-n"}, "-n"},
        {{"gpualloc", "-n", ""}, "-n"},
        {{"gpualloc", "-n", "-1"}, "-n takes"},
        {{"gpualloc", "-n", "1.5"}, "-n takes"},
        {{"gpualloc", "-n", "1", "-n", "2"}, "-n"},
        {{"gpualloc", "--wait=1:2:x"}, "--wait takes"},
        {{"gpualloc", "--min-memory", "40"}, "its unit"},
        {{"gpualloc", "--devices", "a"}, "--devices takes"},
        {{"gpualloc", "--pid", "0"}, "--pid takes"},
        {{"gpualloc", "--dir", ""}, "--dir takes"},
        {{"gpualloc", "--format", "table"}, "one of: list uuid ordinal sh csh json;"},
        {{"gpualloc", "--status", "--format", "sh"}, "one of: table json prometheus;"},
        {{"gpualloc", "--current", "-n", "1"}, "-n does not go with --current"},
        {{"gpualloc", "--status", "--history"}, "--history does not go with --status"},
        {{"gpualloc", "--undo"}, "--undo does not go with a request for GPUs"},
        {{"gpualloc", "--check", "--undo"}, "--undo does not go with --check"},
        {{"gpualloc", "--drain", "0"}, "--drain needs --reason"},
        {{"gpualloc", "--"}, "a command must follow --"},
        {{"gpualloc", "--status", "--", "true"}, "does not go with --status"},
        {{"gpualloc", "--pid", "1", "--", "true"}, "do not go with a command"},
        {{"gpualloc", "--format", "sh", "--", "true"}, "do not go with a command"},
        {{"gpufree", "-n", "1"}, "-n does not go with gpufree"},
        {{"gpufree", "--status"}, "--status is an option of gpualloc"},
        {{"gpufree", "--job", ""}, "--job takes"},
        {{"gpufree", "--job", "a", "--pid", "1"}, "not both"},
    };
    for (const auto& test_case : cases) {
        CAPTURE(test_case.first);
        const Error error = capture_error([&] { parse_argv(test_case.first); });
        CHECK(error.get_code() == ErrorCode::usage);
        CHECK(message_contains(error, test_case.second));
    }
}

TEST_CASE("scan_invocation: the program name selects the default command") {
    CHECK(scan_invocation(Argv{"/usr/bin/gpufree"}).command == Command::release);
    CHECK(scan_invocation(Argv{"gpufree", "--epilog"}).command == Command::epilog);
    CHECK(scan_invocation(Argv{"sge_shepherd-12"}).command == Command::shepherd);
    CHECK(scan_invocation(Argv{"/opt/gpualloc-shepherd"}).command == Command::shepherd);
    CHECK(scan_invocation(Argv{}).command == Command::allocate);
}

TEST_CASE("scan_invocation: an invalid command line still yields its command and format") {
    CHECK(scan_invocation(Argv{"gpualloc", "--bogus", "--prolog"}).command == Command::prolog);
    CHECK(scan_invocation(Argv{"gpualloc", "--bogus", "--format=json"}).format == OutputFormat::json);
    CHECK(scan_invocation(Argv{"gpualloc", "-n", "--format", "sh"}).format == OutputFormat::sh);
}

TEST_CASE("scan_invocation: a missing or unsupported format yields the command's default") {
    CHECK(scan_invocation(Argv{"gpualloc", "--format"}).format == OutputFormat::list);
    CHECK(scan_invocation(Argv{"gpualloc", "--format", "table"}).format == OutputFormat::list);
    CHECK(scan_invocation(Argv{"gpualloc", "--history", "--format", "prometheus"}).format ==
          OutputFormat::table);
}

TEST_CASE("format_gpualloc_help: every option of the table is listed") {
    const std::string help = format_gpualloc_help();
    for (const OptionDefinition& option : get_option_definitions()) {
        const std::string alias_prefix = option.alias.empty() ? "" : std::string(option.alias) + ", ";
        const std::string synopsis = alias_prefix + std::string(option.name);
        CAPTURE(synopsis);
        const std::string text = option.help.empty() ? format_gpufree_help() : help;
        CHECK(text.find("\n  " + synopsis) != std::string::npos);
    }
}

TEST_CASE("help: no line of either program exceeds 80 columns") {
    const std::string help = format_gpualloc_help() + format_gpufree_help();
    for (const std::string_view line : text::split(help, "\n")) {
        CAPTURE(std::string(line));
        CHECK(line.size() <= 80);
    }
}

}  // namespace gpualloc::cli
