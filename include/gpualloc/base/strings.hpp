// Tokenizing, parsing and joining strings.
#pragma once

#include <charconv>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gpualloc::text {

constexpr std::string_view whitespace = " \t\r\n";

/// Removes the text up to and including the first `separator` from `input`, and returns it without the
/// separator. Consumes all of `input` if it has no separator.
std::string_view consume_until(std::string_view& input, char separator);
/// Removes and returns the first line of `input`. Accepts LF, CRLF and CR as terminators.
std::string_view consume_line(std::string_view& input);
/// Removes and returns the next whitespace-delimited token. Returns an empty view at the end of `input`.
std::string_view consume_token(std::string_view& input);
/// Splits at any of `separators` and omits empty tokens.
std::vector<std::string_view> split(std::string_view input, std::string_view separators = whitespace);
std::string_view trim(std::string_view input);
std::string_view strip_bom(std::string_view input);
/// Returns at most the first 60 bytes of `input` in double quotes, for an error message.
std::string quote_excerpt(std::string_view input);
/// Converts ASCII letters only, whatever the locale.
std::string to_lower(std::string_view input);

/// Returns nullopt unless all of `input` is one integer that fits in `Integer`.
template <class Integer>
std::optional<Integer> parse_integer(std::string_view input, int base = 10) {
    Integer value{};
    const char* last = std::to_address(input.end());
    const auto [end, error] = std::from_chars(std::to_address(input.begin()), last, value, base);
    return error == std::errc{} && end == last ? std::optional(value) : std::nullopt;
}

/// Parses "2" or "0.5". A sign or an exponent is invalid.
std::optional<double> parse_decimal(std::string_view input);
/// Parses "0-2,7" to {0, 1, 2, 7}, sorted and without duplicates. Returns nullopt if `input` is malformed or
/// contains a number of `limit` or more.
std::optional<std::vector<int>> parse_ranges(std::string_view input, int limit);
/// The inverse of parse_ranges.
std::string format_ranges(std::span<const int> sorted_numbers);
std::string join(std::span<const int> numbers, std::string_view separator);
std::string join(std::span<const std::string> parts, std::string_view separator);

}  // namespace gpualloc::text
