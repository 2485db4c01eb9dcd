// A string that may be empty, in the positional formats of the drains and history files.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "gpualloc/base/escaping.hpp"

namespace gpualloc::store {

/// Percent-encodes `value`. An empty string is "-", so a literal "-" is escaped.
inline std::string encode_optional_token(std::string_view value) {
    if (value.empty()) return "-";
    return value == "-" ? "%2D" : text::percent_encode(value);
}

/// Returns nullopt if `token` has a malformed escape sequence.
inline std::optional<std::string> decode_optional_token(std::string_view token) {
    return token == "-" ? std::string() : text::percent_decode(token);
}

}  // namespace gpualloc::store
