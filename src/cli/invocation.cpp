// Scans a command line for its command and output format, without validating it.
#include "gpualloc/cli/invocation.hpp"

#include <algorithm>
#include <optional>
#include <string_view>

#include "gpualloc/cli/option_table.hpp"

namespace gpualloc::cli {
namespace {

/// Returns the command for a command line that selects none.
Command get_default_command(std::string_view program_name) {
    if (program_name == "gpufree") return Command::release;
    // shepherd_cmd is a path without arguments, and execd sets argv[0] to sge_shepherd-JOB.
    if (program_name.starts_with("sge_shepherd") || program_name == "gpualloc-shepherd") {
        return Command::shepherd;
    }
    return Command::allocate;
}

/// In `-n $EMPTY --format sh`, "--format" is the next option and not the value of -n. Only the free text of
/// --reason may start with "--".
bool is_plausible_value(const OptionDefinition& option, std::string_view arg) {
    return option.name == "--reason" || !arg.starts_with("--");
}

}  // namespace

Invocation scan_invocation(ArgumentList argv) {
    const ArgumentList args = get_option_args(argv);
    std::optional<Command> selected_command;
    std::string_view format_name;
    for (std::size_t index = 0; index < args.size(); ++index) {
        const std::string_view arg = args[index];
        const OptionDefinition* option = find_matching_option(arg);
        if (!option) continue;
        // The first command counts, except that --help overrides any other.
        if (!selected_command || option->selected_command == Command::help) {
            selected_command = option->selected_command;
        }
        const bool has_separate_value = option->requires_value() && arg == option->name &&
                                        index + 1 < args.size() &&
                                        is_plausible_value(*option, args[index + 1]);
        if (has_separate_value) ++index;
        if (option->name != "--format") continue;
        if (has_separate_value) format_name = args[index];
        if (arg != option->name) format_name = arg.substr(arg.find('=') + 1);
    }

    const std::string_view program_path = argv.empty() ? "" : argv.front();
    const Command default_command = get_default_command(program_path.substr(program_path.rfind('/') + 1));
    const Command command = selected_command.value_or(default_command);
    return {.command = command,
            .format = find_output_format(command, format_name).value_or(get_default_output_format(command)),
            .is_gpufree = default_command == Command::release,
            .has_program = args.size() + 1 < argv.size()};
}

ArgumentList get_option_args(ArgumentList argv) {
    if (argv.empty()) return argv;
    const auto separator = std::find(argv.begin() + 1, argv.end(), std::string_view("--"));
    return {argv.begin() + 1, separator};
}

}  // namespace gpualloc::cli
