// Quoting of text for sh and csh.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpualloc::shell {

enum class Dialect { sh, csh };

/// Returns `value` as one shell word in single quotes.
std::string quote(std::string_view value, Dialect dialect = Dialect::sh);
/// Like quote for sh, but returns `value` unchanged if it needs no quoting.
std::string quote_if_needed(std::string_view value);
/// The inverse of quote and quote_if_needed for sh.
std::string unquote(std::string_view word);
/// Joins `args` to an sh command line.
std::string format_command(const std::vector<std::string>& args);

}  // namespace gpualloc::shell
