// Parses and validates a command line against the option table.
#include "gpualloc/cli/option_parser.hpp"

#include <fmt/format.h>
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <string>
#include <vector>

#include "gpualloc/base/error.hpp"
#include "gpualloc/cli/option_table.hpp"

namespace gpualloc::cli {
namespace {

struct RegisteredOption {
    const OptionDefinition* definition;
    const CLI::Option* parser_option;
};

[[noreturn]] void throw_usage_error(const std::string& message) {
    throw Error(ErrorCode::usage, message + "; see --help");
}

std::string_view describe_command(const Invocation& invocation) {
    if (const OptionDefinition* option = find_command_option(invocation.command)) return option->name;
    return invocation.is_gpufree ? "gpufree" : "a request for GPUs";
}

/// Reports an argument that CLI11 did not recognize, which may be an option of another command.
[[noreturn]] void reject_argument(const std::string& arg, const Invocation& invocation) {
    if (const OptionDefinition* option = find_matching_option(arg)) {
        throw_usage_error(fmt::format("{} does not go with {}", option->name, describe_command(invocation)));
    }
    if (arg.starts_with('-')) throw_usage_error("there is no option " + arg);
    if (const OptionDefinition* option = find_matching_option("--" + arg))
        throw_usage_error(
            fmt::format("unexpected argument \"{}\": the option is written {}", arg, option->name));
    if (invocation.is_gpufree) {
        throw Error(
            ErrorCode::usage,
            fmt::format("unexpected argument \"{}\": gpufree releases the caller's whole grant, or the one "
                        "that --job or --pid names; see gpufree --help",
                        arg));
    }
    throw_usage_error(fmt::format(
        "unexpected argument \"{}\": a count follows -n, a time follows --wait=, and a command follows --",
        arg));
}

/// Registers only the options of `command`. CLI11 compares each new option with all earlier ones, so the
/// whole table would add several percent to the run time of every call.
std::vector<RegisteredOption> register_options(CLI::App& parser, Command command) {
    std::vector<RegisteredOption> registered_options;
    for (const OptionDefinition& definition : get_option_definitions()) {
        if (!definition.is_valid_with(command)) continue;
        std::string names(definition.name);
        if (!definition.alias.empty()) names.append(",").append(definition.alias);
        // A CLI11 flag accepts a value only after '=', which suits an optional value.
        registered_options.push_back(
            {&definition, definition.requires_value() ? parser.add_option(names) : parser.add_flag(names)});
    }
    return registered_options;
}

void parse_option_args(ArgumentList args, Options& options) {
    CLI::App parser;
    parser.set_help_flag();  // removes CLI11's own --help
    parser.allow_extras();
    const auto registered_options = register_options(parser, options.invocation.command);
    try {
        parser.parse(std::vector<std::string>(args.rbegin(), args.rend()));  // CLI11 expects reverse order
    } catch (const CLI::ParseError& error) {
        throw_usage_error(error.what());
    }
    for (const std::string& arg : parser.remaining()) {
        // execd passes options such as -bg to its shepherd_cmd. None of them starts with "--".
        const bool is_scheduler_arg = options.invocation.command == Command::shepherd &&
                                      !arg.starts_with("--") && !find_matching_option(arg) &&
                                      (arg.starts_with('-') || !options.scheduler_args.empty());
        if (!is_scheduler_arg) reject_argument(arg, options.invocation);
        options.scheduler_args.push_back(arg);
    }

    for (const auto& [definition, parser_option] : registered_options) {
        const std::vector<std::string>& values = parser_option->results();
        if (definition->requires_value() && values.size() > 1) {
            throw_usage_error(fmt::format("{} is given twice", definition->name));
        }
        if (!values.empty() && definition->store_value) definition->store_value(options, values.back());
    }
}

void validate_gpufree_command(Command command) {
    const OptionDefinition* option = find_command_option(command);
    if (option && option->gpufree_help.empty()) {
        throw_usage_error(fmt::format("{} is an option of gpualloc, not of gpufree", option->name));
    }
}

void validate_program(const Options& options) {
    if (!accepts_program(options.invocation.command)) {
        throw_usage_error(
            fmt::format("a command after -- does not go with {}", describe_command(options.invocation)));
    }
    if (options.program_args.empty()) throw_usage_error("a command must follow --");
    if (options.pid || options.invocation.format != OutputFormat::list) {
        throw_usage_error("--pid and --format do not go with a command");
    }
}

void validate_combination(const Options& options) {
    if (options.invocation.has_program) validate_program(options);
    if (options.invocation.command == Command::drain && !options.drain_reason) {
        throw_usage_error("--drain needs --reason TEXT, which --status shows to other users");
    }
    if (options.invocation.is_gpufree && options.pid && !options.label.empty()) {
        throw_usage_error("give --job or --pid, not both");
    }
}

}  // namespace

Options parse_options(ArgumentList argv, const Invocation& invocation) {
    Options options{.invocation = invocation};
    if (invocation.command == Command::help) return options;
    if (invocation.is_gpufree) validate_gpufree_command(invocation.command);

    const ArgumentList option_args = get_option_args(argv);
    if (!option_args.empty()) parse_option_args(option_args, options);
    if (invocation.has_program) {
        const ArgumentList program_args = argv.subspan(option_args.size() + 2);  // skips argv[0] and "--"
        options.program_args.assign(program_args.begin(), program_args.end());
    }
    validate_combination(options);
    return options;
}

}  // namespace gpualloc::cli
