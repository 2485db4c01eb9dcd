// Quoting of text for sh and csh.
#include "gpualloc/base/shell_quote.hpp"

namespace gpualloc::shell {
namespace {

constexpr std::string_view unreserved_characters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=@:,./";
/// Closes the quotes, adds an escaped quote, and reopens them.
constexpr std::string_view escaped_quote = "'\\''";

}  // namespace

std::string quote(std::string_view value, Dialect dialect) {
    std::string word = "'";
    for (const char byte : value) {
        if (byte == '\'') {
            word += escaped_quote;
        } else if (byte == '!' && dialect == Dialect::csh) {
            word += "\\!";  // csh expands history references inside single quotes
        } else {
            word += byte;
        }
    }
    word += '\'';
    return word;
}

std::string quote_if_needed(std::string_view value) {
    const bool needs_quotes =
        value.empty() || value.find_first_not_of(unreserved_characters) != std::string_view::npos;
    return needs_quotes ? quote(value) : std::string(value);
}

std::string unquote(std::string_view word) {
    if (word.size() < 2 || !word.starts_with('\'')) return std::string(word);
    std::string value;
    for (std::string_view remaining = word.substr(1, word.size() - 2); !remaining.empty();) {
        value += remaining.front();
        remaining.remove_prefix(remaining.starts_with(escaped_quote) ? escaped_quote.size() : 1);
    }
    return value;
}

std::string format_command(const std::vector<std::string>& args) {
    std::string command;
    for (const std::string& arg : args) {
        if (!command.empty()) command += ' ';
        command += quote_if_needed(arg);
    }
    return command;
}

}  // namespace gpualloc::shell
