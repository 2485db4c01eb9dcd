// Encodings that keep user-supplied bytes inert in state files and on terminals.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace gpualloc::text {

/// Encodes any bytes as one ASCII token: whitespace, '%' and unprintable bytes become %XX.
std::string percent_encode(std::string_view input);
/// Like percent_encode, without a temporary string.
void append_percent_encoded(std::string& output, std::string_view input);
/// Returns nullopt if `token` has a malformed escape sequence.
std::optional<std::string> percent_decode(std::string_view token);

/// Returns valid UTF-8 without control, line-separator or bidirectional characters. Other bytes become \xNN.
std::string escape_unprintable(std::string_view input);
/// Returns an upper bound on the terminal columns that `printable_text` occupies.
std::size_t get_display_width(std::string_view printable_text);
/// Returns `printable_text`, truncated with a trailing '~' if it is wider than `max_width` columns.
std::string truncate_to_width(std::string_view printable_text, std::size_t max_width);

}  // namespace gpualloc::text
