// The codec for one-line records of name=value fields, used by the ledger and the GPU inventory.
//
// A field list is a generic lambda that serves both directions:
//
//     constexpr auto slice_fields = [](auto& slice, auto visit) {
//         visit("uuid", slice.uuid, "");  // name, member, default value
//         visit("numa", slice.numa_node, -1);
//     };
//     record::append_fields(output += "slice", slice, slice_fields);  // "slice uuid=MIG-1\n"
//     record::parse_fields("uuid=MIG-1", slice, slice_fields);
//
// To support another type, declare these in the type's own namespace, where argument-dependent lookup finds
// them (`static` works, an anonymous namespace does not). The text must not contain whitespace.
//
//     void append_value(std::string& output, const Type& value);
//     bool parse_value(std::string_view token, Type& value);
//
// A record with a string member `unknown_fields` keeps the fields that its list lacks, and writes them back.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <concepts>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/escaping.hpp"
#include "gpualloc/base/process_id.hpp"
#include "gpualloc/base/strings.hpp"

namespace gpualloc::record {

/// Moves the value of `parsed` into `target`. Returns false if it has none.
template <class Value>
bool assign_parsed(std::optional<Value> parsed, Value& target) {
    if (parsed) target = std::move(*parsed);
    return parsed.has_value();
}

// Each parse_value returns false if `token` is malformed, and may then have modified `value`.

/// Decimal. A bool is 0 or 1.
void append_value(std::string& output, std::integral auto value) {
    std::array<char, 24> digits;
    output.append(digits.data(), std::to_chars(digits.begin(), digits.end(), +value).ptr);
}
template <std::integral Integer>
bool parse_value(std::string_view token, Integer& value) {
    return assign_parsed(text::parse_integer<Integer>(token), value);
}
inline bool parse_value(std::string_view token, bool& value) {
    value = token == "1";
    return value || token == "0";
}

/// Percent-encoded.
inline void append_value(std::string& output, const std::string& value) {
    text::append_percent_encoded(output, value);
}
inline bool parse_value(std::string_view token, std::string& value) {
    return assign_parsed(text::percent_decode(token), value);
}

/// PID@START_TICKS.
inline void append_value(std::string& output, ProcessId value) {
    append_value(output, value.pid);
    output += '@';
    append_value(output, value.start_ticks);
}
inline bool parse_value(std::string_view token, ProcessId& value) {
    const std::string_view pid = text::consume_until(token, '@');
    return parse_value(pid, value.pid) && parse_value(token, value.start_ticks);
}

/// A string is excluded because its text may be empty or contain the separator of a list.
template <class Element>
concept ListElement = !std::same_as<Element, std::string>;

/// Comma-separated. The text of an element must not be empty or contain a comma.
template <ListElement Element>
void append_value(std::string& output, const std::vector<Element>& values) {
    std::string_view separator;
    for (const Element& value : values) {
        output += std::exchange(separator, ",");
        append_value(output, value);
    }
}
template <ListElement Element>
bool parse_value(std::string_view token, std::vector<Element>& values) {
    values.clear();
    while (!token.empty()) {
        if (!parse_value(text::consume_until(token, ','), values.emplace_back())) return false;
    }
    return true;
}

/// The contained value. nullopt has no text, so it must be the field's default value.
template <class Value>
void append_value(std::string& output, const std::optional<Value>& value) {
    if (value) append_value(output, *value);
}
template <class Value>
bool parse_value(std::string_view token, std::optional<Value>& value) {
    return parse_value(token, value.emplace());
}

bool is_default_value(const auto& value, const auto& default_value) {
    return value == default_value;
}
/// Compares the sizes first, which comparing a std::string with a string literal does not.
inline bool is_default_value(const std::string& value, const char* default_value) {
    return value == std::string_view(default_value);
}

template <class Record>
concept KeepsUnknownFields = requires(Record record) { record.unknown_fields; };

/// True if `field` is name=value, with a name of [a-z0-9_] and a value of printable ASCII.
inline bool is_well_formed_field(std::string_view field) {
    const std::size_t name_size = field.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_");
    return name_size > 0 && name_size < field.size() && field[name_size] == '=' &&
           std::ranges::all_of(field, [](char byte) { return byte > ' ' && byte <= '~'; });
}

/// Appends " name=value" for each field that differs from its default value, and then a newline.
void append_fields(std::string& output, const auto& record, const auto& field_list) {
    field_list(record, [&](std::string_view name, const auto& value, const auto& default_value) {
        if (is_default_value(value, default_value)) return;
        output += ' ';
        output += name;
        output += '=';
        append_value(output, value);
    });
    if constexpr (KeepsUnknownFields<decltype(record)>) output += record.unknown_fields;
    output += '\n';
}

/// Parses whitespace-separated fields in any order. An absent field leaves its member unchanged, so `record`
/// must start with the default values. Throws ParseError for a malformed field, and for an unknown name
/// unless the record keeps those.
void parse_fields(std::string_view fields, auto& record, const auto& field_list) {
    for (std::string_view field; !(field = text::consume_token(fields)).empty();) {
        std::string_view value = field;
        const std::string_view key = text::consume_until(value, '=');
        bool is_known = false;
        bool is_valid = false;
        field_list(record, [&](std::string_view name, auto&& member, const auto& /*default_value*/) {
            if (is_known || name != key) return;
            is_known = true;
            is_valid = parse_value(value, member);
        });
        if constexpr (KeepsUnknownFields<decltype(record)>) {
            if (!is_known && is_well_formed_field(field)) {
                record.unknown_fields.append(" ").append(field);
                continue;
            }
        }
        if (!is_valid) throw ParseError("invalid field " + text::quote_excerpt(field));
    }
}

}  // namespace gpualloc::record
