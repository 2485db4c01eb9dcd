// The single definition of the options.
#include "gpualloc/cli/option_table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <vector>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/cli/option_values.hpp"

namespace gpualloc::cli {
namespace {

struct FormatDefinition {
    std::string_view name;
    OutputFormat format;
    CommandSet valid_commands;
};

constexpr CommandSet assignment_commands{Command::allocate, Command::current, Command::rank};

/// A command's default is the first format that it supports.
constexpr auto format_definitions = std::to_array<FormatDefinition>({
    {"list", OutputFormat::list, assignment_commands},
    {"uuid", OutputFormat::uuid, assignment_commands},
    {"ordinal", OutputFormat::ordinal, assignment_commands},
    {"sh", OutputFormat::sh, assignment_commands},
    {"csh", OutputFormat::csh, assignment_commands},
    {"table", OutputFormat::table, {Command::status, Command::history}},
    {"json",
     OutputFormat::json,
     {Command::allocate, Command::current, Command::rank, Command::status, Command::history}},
    {"prometheus", OutputFormat::prometheus, {Command::status}},
});

void store_output_format(Options& options, const std::string& name) {
    const Command command = options.invocation.command;
    if (const auto format = find_output_format(command, name)) {
        options.invocation.format = *format;
        return;
    }
    std::vector<std::string> valid_names;
    for (const FormatDefinition& definition : format_definitions) {
        if (definition.valid_commands.contains(command)) valid_names.emplace_back(definition.name);
    }
    throw Error(ErrorCode::usage, fmt::format("--format here takes one of: {}; not \"{}\"",
                                              text::join(valid_names, " "), name));
}

void store_wait_timeout(Options& options, const std::string& value) {
    // CLI11 reports a flag without "=VALUE" as "true".
    options.wait_timeout = value == "true" ? max_duration : parse_duration(value);
}

void store_label(Options& options, const std::string& value) {
    // The other commands look up an existing grant, whose id may be a job number.
    const bool is_new_label = options.invocation.command == Command::allocate;
    options.label = is_new_label || value.empty() ? parse_label(value) : value;
}

void store_gpu_name(Options& options, const std::string& value) {
    options.gpu_name = value;
}

constexpr auto option_definitions = std::to_array<OptionDefinition>({
    {.name = "-n",
     .value_name = "N",
     .valid_commands = {Command::allocate},
     .store_value = [](Options& options, const std::string& value) { options.amount = parse_amount(value); },
     .help = "number of GPUs, or a fraction of one such as 0.5 (default: the GPUs of the enclosing job or "
             "grant, otherwise 1)"},
    {.name = "--wait",
     .value_name = "TIME",
     .is_value_optional = true,
     .valid_commands = {Command::allocate},
     .store_value = store_wait_timeout,
     .help = "wait in the queue until the GPUs are free, without a timeout or for TIME: 90s, 10m, 2h"},
    {.name = "--model",
     .value_name = "TEXT",
     .valid_commands = {Command::allocate},
     .store_value = [](Options& options,
                       const std::string& value) { options.filter.model = parse_text("--model", value); },
     .help = "use only this model or MIG profile: A100, 1g.10gb"},
    {.name = "--min-memory",
     .value_name = "SIZE",
     .valid_commands = {Command::allocate},
     .store_value = [](Options& options,
                       const std::string& value) { options.filter.min_memory_mib = parse_memory_mib(value); },
     .help = "use only GPUs with at least this much memory: 40G"},
    {.name = "--devices",
     .value_name = "LIST",
     .valid_commands = {Command::allocate},
     .store_value = [](Options& options,
                       const std::string& value) { options.filter.devices = parse_devices(value); },
     .help = "use only GPUs with these indexes: 0,2 or 4-7"},
    {.name = "--job",
     .value_name = "NAME",
     .valid_commands = {Command::allocate, Command::current, Command::release},
     .store_value = store_label,
     .help = "label the grant, for --status and gpufree --job",
     .gpufree_help = "release the grant with this id or label; only root may release another user's grant"},
    {.name = "--pid",
     .value_name = "PID",
     .valid_commands = {Command::allocate, Command::release},
     .store_value = [](Options& options, const std::string& value) { options.pid = parse_pid(value); },
     .help = "make process PID the holder instead of the calling shell",
     .gpufree_help = "release the GPUs allocated with gpualloc --pid PID"},
    {.name = "--force",
     .valid_commands = {Command::release},
     .store_value = [](Options& options, const std::string&) { options.force = true; },
     .gpufree_help = "for root: end the grant even if its programs are running"},
    {.name = "--format",
     .value_name = "FORMAT",
     .valid_commands = {Command::allocate, Command::current, Command::rank, Command::status,
                        Command::history},
     .store_value = store_output_format,
     .help = "list (default), uuid, ordinal, sh, csh or json"},
    {.name = "--rank",
     .selected_command = Command::rank,
     .help = "select one GPU of the enclosing grant for this MPI rank, and bind to the CPUs near it"},
    {.name = "--current",
     .selected_command = Command::current,
     .help = "print the GPUs of the enclosing grant; allocate nothing"},

    {.name = "--status",
     .selected_command = Command::status,
     .help_section = HelpSection::administration,
     .help = "show the GPUs, their grants and the queue; FORMAT is table (default), json or prometheus"},
    {.name = "--all",
     .valid_commands = {Command::status},
     .store_value = [](Options& options, const std::string&) { options.all_nodes = true; },
     .help_section = HelpSection::administration,
     .help = "with --status: show every node in a shared --dir"},
    {.name = "--history",
     .selected_command = Command::history,
     .help_section = HelpSection::administration,
     .help = "list ended grants and GPU-hours per user; FORMAT is table (default) or json"},
    {.name = "--drain",
     .value_name = "GPU",
     .selected_command = Command::drain,
     .store_value = store_gpu_name,
     .help_section = HelpSection::administration,
     .help = "take a GPU out of service; GPU is an index, a PCI address or a UUID"},
    {.name = "--reason",
     .value_name = "TEXT",
     .valid_commands = {Command::drain},
     .store_value = [](Options& options,
                       const std::string& value) { options.drain_reason = parse_text("--reason", value); },
     .help_section = HelpSection::administration,
     .help = "required with --drain: the reason that --status shows"},
    {.name = "--resume",
     .value_name = "GPU",
     .selected_command = Command::resume,
     .store_value = store_gpu_name,
     .help_section = HelpSection::administration,
     .help = "return a drained GPU to service"},
    {.name = "--setup",
     .selected_command = Command::setup,
     .help_section = HelpSection::administration,
     .help = "configure this host, with or without Grid Engine"},
    {.name = "--yes",
     .valid_commands = {Command::setup},
     .store_value = [](Options& options, const std::string&) { options.assume_yes = true; },
     .help_section = HelpSection::administration,
     .help = "with --setup: apply the changes without confirmation"},
    {.name = "--undo",
     .valid_commands = {Command::setup},
     .store_value = [](Options& options, const std::string&) { options.undo_setup = true; },
     .help_section = HelpSection::administration,
     .help = "with --setup: used by the undo script to revert a setup"},
    {.name = "--check",
     .selected_command = Command::check,
     .help_section = HelpSection::administration,
     .help = "report configuration problems and their fixes"},
    {.name = "--repair",
     .selected_command = Command::repair,
     .help_section = HelpSection::administration,
     .help = "rebuild a corrupt or lost ledger"},

    {.name = "--prolog",
     .selected_command = Command::prolog,
     .help_section = HelpSection::hooks,
     .help = "allocate a job's GPUs, as the prolog"},
    {.name = "--epilog",
     .selected_command = Command::epilog,
     .help_section = HelpSection::hooks,
     .help = "release a job's GPUs, as the epilog",
     .gpufree_help = "release a job's GPUs, as Grid Engine's epilog"},
    {.name = "--shepherd",
     .selected_command = Command::shepherd,
     .help_section = HelpSection::hooks,
     .help = "allocate and isolate a job's GPUs, as shepherd_cmd"},
    {.name = "--load-sensor",
     .selected_command = Command::load_sensor,
     .help_section = HelpSection::hooks,
     .help = "report the GPU count to execd, as a load sensor"},

    {.name = "--dir",
     .value_name = "DIR",
     .valid_commands = CommandSet::make_full(),
     .store_value = [](Options& options,
                       const std::string& value) { options.directory = parse_text("--dir", value); },
     .help_section = HelpSection::general,
     .help = "keep all files in DIR; needs no root and no installation",
     .gpufree_help = "use the ledger in DIR, as with gpualloc --dir"},
    {.name = "--verbose",
     .alias = "-v",
     .valid_commands = CommandSet::make_full(),
     .store_value = [](Options& options, const std::string&) { options.verbose = true; },
     .help_section = HelpSection::general,
     .help = "log decisions to stderr",
     .gpufree_help = "log decisions to stderr"},
    {.name = "--help",
     .alias = "-h",
     .selected_command = Command::help,
     .help_section = HelpSection::general,
     .help = "print this text",
     .gpufree_help = "print this text"},
    {.name = "--version",
     .selected_command = Command::version,
     .help_section = HelpSection::general,
     .help = "print the version",
     .gpufree_help = "print the version"},
});

bool matches_option_name(std::string_view arg, std::string_view name) {
    if (!arg.starts_with(name)) return false;
    const bool is_short_option = !name.starts_with("--");
    return is_short_option || arg.size() == name.size() || arg[name.size()] == '=';
}

}  // namespace

std::span<const OptionDefinition> get_option_definitions() {
    return option_definitions;
}

const OptionDefinition* find_matching_option(std::string_view arg) {
    for (const OptionDefinition& option : option_definitions) {
        // An alias must match exactly, so that a mistyped "-host" is an error and not a request for help.
        const bool matches_alias = !option.alias.empty() && arg == option.alias;
        if (matches_alias || matches_option_name(arg, option.name)) return &option;
    }
    return nullptr;
}

const OptionDefinition* find_command_option(Command command) {
    const auto* option = std::ranges::find_if(option_definitions, [&](const OptionDefinition& definition) {
        return definition.selected_command == command;
    });
    return option == option_definitions.end() ? nullptr : option;
}

bool accepts_program(Command command) {
    return command == Command::allocate || command == Command::rank || command == Command::shepherd;
}

std::optional<OutputFormat> find_output_format(Command command, std::string_view name) {
    for (const FormatDefinition& definition : format_definitions) {
        if (definition.name == name && definition.valid_commands.contains(command)) return definition.format;
    }
    return std::nullopt;
}

OutputFormat get_default_output_format(Command command) {
    for (const FormatDefinition& definition : format_definitions) {
        if (definition.valid_commands.contains(command)) return definition.format;
    }
    return OutputFormat::list;
}

}  // namespace gpualloc::cli
