// Parses the two files that execd writes for a shepherd, `config` and `environment`: lines of NAME=value.
#include "gpualloc/scheduler/grid_engine/spool/shepherd_input.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/strings.hpp"

namespace gpualloc::grid_engine {
namespace {

// The sizes of the shepherd's line buffers, without the terminating NUL.
constexpr std::size_t max_config_line_bytes = 99'999;
constexpr std::size_t max_environment_line_bytes = 9'999;

/// Returns the values of `name`. Splits `input` as the shepherd does: with fgets into a buffer of
/// `max_line_bytes`, and then with strtok at `separators`.
std::vector<std::string_view> find_line_values(std::string_view input, std::string_view name,
                                               std::size_t max_line_bytes, std::string_view separators) {
    std::vector<std::string_view> values;
    while (!input.empty()) {
        std::string_view line = input.substr(0, max_line_bytes);
        line = line.substr(0, line.find('\n'));
        input.remove_prefix(std::min({line.size() + 1, max_line_bytes, input.size()}));
        line.remove_prefix(std::min(line.find_first_not_of(separators), line.size()));
        if (line.size() > name.size() && line.starts_with(name) &&
            separators.find(line[name.size()]) != std::string_view::npos) {
            values.push_back(line.substr(name.size() + 1));
        }
    }
    return values;
}

/// Returns a lower bound in bytes on a limit such as "1.5G": it drops the decimals and takes every unit as a
/// power of 1000. Returns 0 if `input` is malformed.
double parse_limit_bytes(std::string_view input) {
    const std::string value = text::to_lower(input);
    if (value == "infinity") return std::numeric_limits<double>::infinity();
    if (value.empty()) return 0;
    const auto count = text::parse_integer<std::uint64_t>(value.substr(0, value.find_first_of(".kmgt")));
    auto bytes = static_cast<double>(count.value_or(0));
    const std::size_t unit_index = std::string_view("kmgt").find(value.back());
    if (unit_index == std::string_view::npos) return bytes;
    for (std::size_t power = 0; power <= unit_index; ++power) bytes *= 1000;
    return bytes;
}

/// Returns the lowest of the job's soft and hard limits on `resource`.
double get_lowest_limit(std::string_view config, const std::string& resource) {
    double lowest_bytes = std::numeric_limits<double>::infinity();
    for (const char* prefix : {"s_", "h_"}) {
        for (const std::string_view value : get_config_values(config, prefix + resource))
            lowest_bytes = std::min(lowest_bytes, parse_limit_bytes(value));
    }
    return lowest_bytes;
}

}  // namespace

std::vector<std::string_view> get_config_values(std::string_view config, std::string_view key) {
    return find_line_values(config, key, max_config_line_bytes, " =");
}

std::optional<std::string_view> get_unique_value(std::string_view config, std::string_view key) {
    const auto values = get_config_values(config, key);
    if (values.empty() || std::ranges::adjacent_find(values, std::not_equal_to{}) != values.end())
        return std::nullopt;
    return values.front();
}

std::optional<std::string_view> get_header_value(std::string_view config, std::string_view key) {
    // In the order in which execd writes them. Each version has only some.
    for (const std::string_view header_key : {"sge_root", "sge_cell", "usage_collection", "add_grp_id"}) {
        std::string_view remainder = config;
        std::string_view line = text::consume_until(remainder, '\n');
        if (text::consume_until(line, '=') != header_key) continue;
        if (header_key == key) return line;
        config = remainder;
    }
    return std::nullopt;
}

std::optional<std::string> get_effective_variable(std::string_view environment, std::string_view name) {
    const auto values = find_line_values(environment, name, max_environment_line_bytes, "=");
    if (values.empty()) return std::nullopt;
    std::string value;
    for (std::string_view escaped = values.back(); !escaped.empty();) {
        const bool is_newline = escaped.starts_with("\\n");
        const bool is_backslash = escaped.starts_with("\\\\");
        value += is_newline ? '\n' : escaped.front();
        escaped.remove_prefix(is_newline || is_backslash ? 2 : 1);
    }
    return value;
}

std::optional<std::string_view> get_original_variable(std::string_view environment, std::string_view name) {
    const auto values = find_line_values(environment, name, std::string_view::npos, "=");
    return values.empty() ? std::nullopt : std::optional(values.front());
}

std::string format_environment_line(std::string_view name, std::string_view value) {
    std::string line = std::string(name) + '=';
    for (const char character : value) {
        if (character == '\n' || character == '\\') line += '\\';
        line += character == '\n' ? 'n' : character;
    }
    line += '\n';
    if (line.size() > max_environment_line_bytes) {
        throw Error(ErrorCode::unsatisfiable,
                    fmt::format("{} would be longer than the {} bytes that Grid Engine passes to a job; "
                                "request fewer GPUs",
                                name, max_environment_line_bytes));
    }
    return line;
}

bool limits_allow_hooks(std::string_view config, std::size_t environment_bytes) {
    constexpr double min_memory_bytes = 64e6;
    constexpr double min_file_bytes = 1e6;
    constexpr double min_stack_bytes = 1e6;
    constexpr double max_counted_stack_bytes = 8e6;
    // exec limits the environment to a quarter of the stack, and with its pointer a short variable takes up
    // to three times its length.
    constexpr double stack_bytes_per_environment_byte = 16;

    const bool has_terminal = std::ranges::count(get_config_values(config, "pty"), "1") > 0;
    const double stack_bytes = std::min(get_lowest_limit(config, "stack"), max_counted_stack_bytes);
    return !has_terminal && get_lowest_limit(config, "vmem") >= min_memory_bytes &&
           get_lowest_limit(config, "data") >= min_memory_bytes &&
           get_lowest_limit(config, "fsize") >= min_file_bytes && stack_bytes >= min_stack_bytes &&
           static_cast<double>(environment_bytes) * stack_bytes_per_environment_byte <= stack_bytes;
}

}  // namespace gpualloc::grid_engine
