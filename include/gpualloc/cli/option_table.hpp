// The single definition of the options. The parser and --help are both generated from it.
#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "gpualloc/cli/options.hpp"

namespace gpualloc::cli {

class CommandSet {
public:
    constexpr CommandSet(std::initializer_list<Command> commands = {}) {
        for (const Command command : commands) bits_ |= get_bit(command);
    }

    static constexpr CommandSet make_full() {
        CommandSet commands;
        commands.bits_ = ~0U;
        return commands;
    }

    [[nodiscard]] constexpr bool contains(Command command) const { return (bits_ & get_bit(command)) != 0; }

private:
    static constexpr unsigned get_bit(Command command) { return 1U << static_cast<unsigned>(command); }

    unsigned bits_ = 0;
};

enum class HelpSection { allocation, administration, hooks, general };

struct OptionDefinition {
    std::string_view name;
    std::string_view alias;
    std::string_view value_name;     ///< empty for a flag
    bool is_value_optional = false;  ///< the value, if any, must follow '='
    /// Set if the option selects a command, and is therefore valid only with that command.
    std::optional<Command> selected_command;
    CommandSet valid_commands;  ///< for an option that does not select a command
    /// Validates `value` and stores it. Null if selecting the command is the option's only effect.
    void (*store_value)(Options& options, const std::string& value) = nullptr;
    HelpSection help_section = HelpSection::allocation;
    std::string_view help;          ///< for gpualloc --help
    std::string_view gpufree_help;  ///< for gpufree --help; empty if gpufree does not have the option

    [[nodiscard]] bool requires_value() const { return !value_name.empty() && !is_value_optional; }
    [[nodiscard]] bool is_valid_with(Command command) const {
        return selected_command == command || valid_commands.contains(command);
    }
};

/// In the order of --help.
std::span<const OptionDefinition> get_option_definitions();
/// Returns the option that `arg` names, with or without an attached value (--job, --job=x, -n2), or null.
const OptionDefinition* find_matching_option(std::string_view arg);
/// Returns the option that selects `command`, or null for Command::allocate and Command::release.
const OptionDefinition* find_command_option(Command command);
/// True if "-- PROGRAM" may follow `command`.
bool accepts_program(Command command);

/// Returns the format called `name`, if `command` supports it.
std::optional<OutputFormat> find_output_format(Command command, std::string_view name);
OutputFormat get_default_output_format(Command command);

}  // namespace gpualloc::cli
