// Tokenizing, parsing and joining strings.
#include "gpualloc/base/strings.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace gpualloc::text {
namespace {

// A lambda, so that the algorithms that receive it can inline it.
constexpr auto is_whitespace = [](char byte) {
    return byte <= ' ' && (byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n');
};

}  // namespace

std::string_view consume_until(std::string_view& input, char separator) {
    const std::string_view prefix = input.substr(0, input.find(separator));
    input.remove_prefix(std::min(input.size(), prefix.size() + 1));
    return prefix;
}

std::string_view consume_line(std::string_view& input) {
    const std::string_view line = input.substr(0, input.find_first_of("\r\n"));
    input.remove_prefix(line.size());
    input.remove_prefix(input.starts_with("\r\n") ? 2 : std::min<std::size_t>(input.size(), 1));
    return line;
}

std::string_view consume_token(std::string_view& input) {
    const auto* token_begin = std::find_if_not(input.begin(), input.end(), is_whitespace);
    const auto* token_end = std::find_if(token_begin, input.end(), is_whitespace);
    input = {token_end, input.end()};
    return {token_begin, token_end};
}

std::vector<std::string_view> split(std::string_view input, std::string_view separators) {
    std::vector<std::string_view> tokens;
    for (std::size_t begin = input.find_first_not_of(separators); begin != std::string_view::npos;) {
        const std::size_t end = input.find_first_of(separators, begin);
        tokens.push_back(input.substr(begin, end - begin));
        begin = input.find_first_not_of(separators, end);
    }
    return tokens;
}

std::string_view trim(std::string_view input) {
    while (!input.empty() && is_whitespace(input.front())) input.remove_prefix(1);
    while (!input.empty() && is_whitespace(input.back())) input.remove_suffix(1);
    return input;
}

std::string_view strip_bom(std::string_view input) {
    constexpr std::string_view utf8_bom = "\xEF\xBB\xBF";
    return input.starts_with(utf8_bom) ? input.substr(utf8_bom.size()) : input;
}

std::string quote_excerpt(std::string_view input) {
    constexpr std::size_t max_excerpt_bytes = 60;
    return std::string("\"").append(input.substr(0, max_excerpt_bytes)).append("\"");
}

std::string to_lower(std::string_view input) {
    std::string output(input);
    for (char& byte : output) {
        if (byte >= 'A' && byte <= 'Z') byte = static_cast<char>(byte - 'A' + 'a');
    }
    return output;
}

std::optional<double> parse_decimal(std::string_view input) {
    if (input.empty() || input.find_first_not_of("0123456789.") != std::string_view::npos)
        return std::nullopt;
    const std::string terminated(input);
    char* end = nullptr;
    const double value = std::strtod(terminated.c_str(), &end);  // the program never leaves the C locale
    return *end == '\0' ? std::optional(value) : std::nullopt;
}

std::optional<std::vector<int>> parse_ranges(std::string_view input, int limit) {
    std::vector<std::pair<int, int>> ranges;
    while (!input.empty()) {
        const std::string_view range = trim(consume_until(input, ','));
        const std::size_t dash_index = range.find('-');
        const auto first = parse_integer<int>(range.substr(0, dash_index));
        const auto last =
            dash_index == std::string_view::npos ? first : parse_integer<int>(range.substr(dash_index + 1));
        if (!first || !last || *last < *first || *last >= limit) return std::nullopt;
        ranges.emplace_back(*first, *last);
    }

    // Overlaps are skipped during expansion, so repeated ranges cannot grow the result beyond `limit`.
    std::ranges::sort(ranges);
    std::vector<int> numbers;
    for (const auto& [first, last] : ranges) {
        const int first_new = numbers.empty() ? first : std::max(first, numbers.back() + 1);
        for (int number = first_new; number <= last; ++number) numbers.push_back(number);
    }
    return numbers;
}

std::string format_ranges(std::span<const int> sorted_numbers) {
    std::string output;
    for (std::size_t first = 0; first < sorted_numbers.size();) {
        std::size_t last = first;
        while (last + 1 < sorted_numbers.size() && sorted_numbers[last + 1] == sorted_numbers[last] + 1)
            ++last;
        if (!output.empty()) output += ',';
        output += std::to_string(sorted_numbers[first]);
        if (last > first) output.append("-").append(std::to_string(sorted_numbers[last]));
        first = last + 1;
    }
    return output;
}

std::string join(std::span<const int> numbers, std::string_view separator) {
    std::string output;
    for (const int number : numbers) {
        if (!output.empty()) output += separator;
        output += std::to_string(number);
    }
    return output;
}

std::string join(std::span<const std::string> parts, std::string_view separator) {
    std::string output;
    for (std::size_t index = 0; index < parts.size(); ++index) {
        if (index > 0) output += separator;
        output += parts[index];
    }
    return output;
}

}  // namespace gpualloc::text
