// Encodings that keep user-supplied bytes inert in state files and on terminals.
#include "gpualloc/base/escaping.hpp"

#include <algorithm>

#include "gpualloc/base/strings.hpp"

namespace gpualloc::text {
namespace {

void append_hex_escape(std::string& output, std::string_view prefix, char byte) {
    constexpr std::string_view hex_digits = "0123456789ABCDEF";
    output += prefix;
    output += hex_digits[static_cast<unsigned char>(byte) / 16];
    output += hex_digits[static_cast<unsigned char>(byte) % 16];
}

/// Returns the length in bytes of the printable UTF-8 character at the start of `input`, or 0 if the
/// character is unprintable or its encoding is invalid.
std::size_t get_printable_character_length(std::string_view input) {
    const auto lead_byte = static_cast<unsigned char>(input.front());
    if (lead_byte < 0x80) return lead_byte >= ' ' && lead_byte != 0x7f ? 1 : 0;

    const std::size_t length = lead_byte >= 0xf0 ? 4 : lead_byte >= 0xe0 ? 3 : 2;
    if (lead_byte < 0xc2 || lead_byte > 0xf4 || input.size() < length) return 0;
    unsigned code_point = lead_byte & (0x7fU >> length);
    for (const char byte : input.substr(1, length - 1)) {
        if ((byte & 0xc0) != 0x80) return 0;
        code_point = (code_point << 6) | (byte & 0x3f);
    }

    // The lower bound excludes overlong encodings and the C1 controls, which end at 0x9f.
    const unsigned min_code_point = length == 2 ? 0xa0 : length == 3 ? 0x800 : 0x10000;
    const bool is_in_range = code_point >= min_code_point && code_point <= 0x10ffff;
    const bool is_surrogate = code_point >= 0xd800 && code_point <= 0xdfff;
    const bool is_separator_or_bidi_control =
        (code_point >= 0x2028 && code_point <= 0x202e) || (code_point >= 0x2066 && code_point <= 0x2069);
    return is_in_range && !is_surrogate && !is_separator_or_bidi_control ? length : 0;
}

/// Counts a character's width at its lead byte. Characters of three or more bytes count as double width.
std::size_t get_byte_width(char byte) {
    const auto value = static_cast<unsigned char>(byte);
    const bool is_continuation = (value & 0xc0) == 0x80;
    return value >= 0xe0 ? 2 : is_continuation ? 0 : 1;
}

}  // namespace

void append_percent_encoded(std::string& output, std::string_view input) {
    const auto is_literal = [](char byte) { return byte > ' ' && byte < 0x7f && byte != '%'; };
    for (;;) {
        const std::size_t literal_length = std::ranges::find_if_not(input, is_literal) - input.begin();
        output += input.substr(0, literal_length);
        if (literal_length == input.size()) return;
        append_hex_escape(output, "%", input[literal_length]);
        input.remove_prefix(literal_length + 1);
    }
}

std::string percent_encode(std::string_view input) {
    std::string output;
    append_percent_encoded(output, input);
    return output;
}

std::optional<std::string> percent_decode(std::string_view token) {
    constexpr std::size_t escape_length = 3;
    std::string output;
    for (std::size_t index = token.find('%'); index != std::string_view::npos; index = token.find('%')) {
        const auto byte = parse_integer<unsigned char>(token.substr(index + 1, 2), 16);
        if (!byte || index + escape_length > token.size()) return std::nullopt;
        output += token.substr(0, index);
        output += static_cast<char>(*byte);
        token.remove_prefix(index + escape_length);
    }
    output += token;
    return output;
}

std::string escape_unprintable(std::string_view input) {
    std::string output;
    while (!input.empty()) {
        const std::size_t length = get_printable_character_length(input);
        if (length == 0) append_hex_escape(output, "\\x", input.front());
        output += input.substr(0, length);
        input.remove_prefix(std::max<std::size_t>(length, 1));
    }
    return output;
}

std::size_t get_display_width(std::string_view printable_text) {
    std::size_t width = 0;
    for (const char byte : printable_text) width += get_byte_width(byte);
    return width;
}

std::string truncate_to_width(std::string_view printable_text, std::size_t max_width) {
    if (get_display_width(printable_text) <= max_width) return std::string(printable_text);
    std::string output;
    std::size_t width = 1;  // of the trailing '~'
    for (const char byte : printable_text) {
        width += get_byte_width(byte);
        if (width > max_width) break;
        output += byte;
    }
    return output + "~";
}

}  // namespace gpualloc::text
