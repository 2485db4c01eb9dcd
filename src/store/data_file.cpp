// Parses a node's data file: KEY=value pairs, separated by whitespace.
#include "gpualloc/store/data_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <utility>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/escaping.hpp"
#include "gpualloc/base/strings.hpp"

namespace gpualloc::store {
namespace {

// Each set_ function stores the value of one key, and returns false if that value is invalid.

bool set_bounded_count(std::optional<int>& target, std::string_view value, int min_count, int max_count) {
    target = text::parse_integer<int>(value);
    return target && *target >= min_count && *target <= max_count;
}

bool set_gpu_count(Config& config, std::string_view value) {
    return set_bounded_count(config.gpu_count, value, 0, max_gpus);
}

bool set_slot_count(Config& config, std::string_view value) {
    return set_bounded_count(config.slot_count, value, 1, 1'000'000);
}

/// `member` points to a bool or an optional<bool> of Config.
template <auto member>
bool set_boolean(Config& config, std::string_view value) {
    const std::string keyword = text::to_lower(value);
    const bool is_true = keyword == "yes" || keyword == "true" || keyword == "on" || keyword == "1";
    const bool is_false = keyword == "no" || keyword == "false" || keyword == "off" || keyword == "0";
    config.*member = is_true;
    return is_true || is_false;
}

bool is_pci_address_or_uuid(std::string_view name) {
    const std::string lowercase = text::to_lower(name);
    const bool is_pci_address = lowercase.find(':') != std::string::npos &&
                                lowercase.find_first_not_of("0123456789abcdef:.") == std::string::npos;
    return is_pci_address || lowercase.starts_with("gpu-") || lowercase.starts_with("mig-");
}

bool set_excluded_gpus(Config& config, std::string_view value) {
    constexpr int max_excluded_gpus = 2 * max_gpus;  // every slice and its card
    if (text::to_lower(value) == "none") return true;
    for (const std::string_view name : text::split(value, ", \t")) {
        if (is_pci_address_or_uuid(name)) {
            config.excluded_gpus.emplace_back(name);
        } else if (const auto indexes = text::parse_ranges(name, max_excluded_gpus)) {
            for (const int index : *indexes) config.excluded_gpus.push_back(std::to_string(index));
        } else {
            return false;
        }
        if (std::ssize(config.excluded_gpus) > max_excluded_gpus) return false;
    }
    return true;
}

bool set_ignored_processes(Config& config, std::string_view value) {
    for (const std::string_view name : text::split(value, ", \t"))
        config.ignored_processes.emplace_back(name);
    return value.find('/') == std::string_view::npos;
}

bool set_topology_path(Config& config, std::string_view value) {
    config.topology_path = value;
    return !value.empty();
}

bool set_vendor(Config& config, std::string_view value) {
    const std::string name = text::to_lower(value);
    config.vendor = name == "amd" ? Vendor::amd : Vendor::nvidia;
    return name == "amd" || name == "nvidia";
}

bool set_nvml_library(Config& config, std::string_view value) {
    const bool is_disabled = text::to_lower(value) == "none";
    config.nvml_library = is_disabled ? "" : value;
    // A relative path is invalid because it would be resolved against a job's working directory.
    const bool is_file_name = !value.empty() && value.find('/') == std::string_view::npos;
    return is_disabled || is_file_name || value.starts_with('/');
}

bool set_resources(Config& config, std::string_view value) {
    constexpr std::size_t max_resources = 64;
    config.resources.clear();
    config.has_explicit_resources = true;
    for (std::string_view entry : text::split(value, ",")) {
        const std::string name(text::trim(text::consume_until(entry, ':')));
        const bool is_valid_name = !name.empty() && name == text::percent_encode(name);
        const bool is_duplicate = std::ranges::count(config.resources, name, &Resource::name) > 0;
        if (!is_valid_name || is_duplicate || config.resources.size() == max_resources) return false;
        config.resources.push_back({.name = name, .model = std::string(text::trim(entry))});
    }
    return !config.resources.empty();
}

bool set_default_request(Config& config, std::string_view value) {
    const auto amount = text::parse_decimal(text::consume_until(value, '/'));
    const std::string unit = text::to_lower(value);
    config.default_request = amount.value_or(0);
    config.default_type = unit == "slot" ? ConsumableType::per_slot : ConsumableType::per_job;
    return amount && *amount <= max_gpus && (unit.empty() || unit == "slot");
}

bool set_counts_per_host(Config& config, std::string_view value) {
    config.counts_per_host = text::to_lower(value) == "host";
    return config.counts_per_host;
}

struct DataFileKey {
    std::string_view name;
    std::string_view expected_value;  ///< for the error message
    bool (*set_value)(Config&, std::string_view);
};

constexpr std::array<DataFileKey, 13> data_file_keys{{
    {"GPU", "a number of GPUs from 0 to 256", set_gpu_count},
    {"CPU", "a number of slots from 1 to 1000000", set_slot_count},
    {"EXCLUDE", "comma-separated GPU indexes, PCI addresses or UUIDs", set_excluded_gpus},
    {"IGNORE_PROCESSES", "comma-separated program names without a directory", set_ignored_processes},
    {"TOPOLOGY", "a file's path", set_topology_path},
    {"VENDOR", "nvidia or amd", set_vendor},
    {"NVML", "a library's absolute path, or none", set_nvml_library},
    {"RESOURCE", "resource names, each once and with an optional model, like gpu,mig:1g.10gb", set_resources},
    {"DEFAULT", "a number of GPUs, like 1 or 0.5/slot", set_default_request},
    {"PER", "host", set_counts_per_host},
    {"RSMAP", "yes or no", set_boolean<&Config::uses_rsmap>},
    {"HOOKS", "yes or no", set_boolean<&Config::hooks_enabled>},
    {"FENCE", "yes or no", set_boolean<&Config::device_isolation>},
}};

/// The Levenshtein distance, computed one row at a time.
std::size_t compute_edit_distance(const std::string& source, const std::string& target) {
    std::vector<std::size_t> row(target.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char source_character : source) {
        std::size_t diagonal = row[0]++;
        for (std::size_t column = 1; column < row.size(); ++column) {
            const std::size_t substitution_cost = diagonal + (source_character == target[column - 1] ? 0 : 1);
            const std::size_t cost = std::min({row[column] + 1, row[column - 1] + 1, substitution_cost});
            diagonal = std::exchange(row[column], cost);
        }
    }
    return row.back();
}

/// Text that is pasted from a web page or a PDF has spaces that look like ASCII's, or are invisible.
std::string replace_unicode_spaces(std::string_view contents) {
    std::string result(contents);
    for (const std::string_view space :
         {"\u00a0", "\u2002", "\u2003", "\u2007", "\u2009", "\u200b", "\u202f", "\u3000"}) {
        for (auto offset = result.find(space); offset != std::string::npos;
             offset = result.find(space, offset))
            result.replace(offset, space.size(), space.size(), ' ');
    }
    return result;
}

class DataFileParser {
public:
    explicit DataFileParser(const std::string& path) : path_(path) {}

    Config parse_contents(std::string_view contents) {
        if (contents.find('\0') != npos) throw_error("this is not plain text; save it as UTF-8, not UTF-16");
        for (; !contents.empty(); ++line_number_) {
            line_ = text::consume_line(contents);
            while (skip_to_next_token()) parse_assignment();
        }
        if (!config_.topology_path.empty() && !config_.topology_path.starts_with('/')) {
            config_.topology_path.insert(0, path_.substr(0, path_.rfind('/') + 1));
        }
        return config_;
    }

private:
    static constexpr std::size_t npos = std::string_view::npos;

    struct PreviousValue {
        std::string value;
        std::size_t line_number;
    };

    [[noreturn]] void throw_error(const std::string& description) const {
        throw Error(ErrorCode::config, fmt::format("{}:{}: {}", path_, line_number_, description));
    }

    /// Removes and returns the first `size` bytes of the line, or all of it if it is shorter.
    std::string_view consume_prefix(std::size_t size) {
        const std::string_view prefix = line_.substr(0, size);
        line_.remove_prefix(prefix.size());
        return prefix;
    }

    /// Skips separators. Returns false at the end of the line or at a comment.
    bool skip_to_next_token() {
        consume_prefix(line_.find_first_not_of(" \t,;"));
        return !line_.empty() && !line_.starts_with('#') && !line_.starts_with("//");
    }

    /// True if the next token is followed by '='.
    [[nodiscard]] bool is_at_key() const {
        const std::size_t token_end = line_.find_first_of(" \t=,;#");
        const std::size_t next_index = line_.find_first_not_of(" \t", token_end);
        return next_index != npos && line_[next_index] == '=';
    }

    std::string consume_quoted_value() {
        const std::size_t closing_index = line_.find(line_.front(), 1);
        if (closing_index == npos) throw_error("a quote is not closed");
        return std::string(text::trim(consume_prefix(closing_index + 1).substr(1, closing_index - 1)));
    }

    /// Consumes one element of an unquoted list, including its trailing comma.
    std::string_view consume_list_element() {
        std::size_t end = line_.find_first_of(" \t#;,");
        if (end != npos && line_[end] == ',') ++end;
        // "//" starts a comment, unless an earlier '/' shows that it is inside a path.
        const std::string_view element = line_.substr(0, end);
        const std::size_t double_slash_index = element.find("//");
        if (double_slash_index != npos && double_slash_index == element.find('/')) end = double_slash_index;
        return consume_prefix(end);
    }

    std::string consume_value() {
        const bool has_leading_space = !consume_prefix(line_.find_first_not_of(" \t")).empty();
        if (has_leading_space && is_at_key()) return "";  // as in "GPU= CPU=4"
        if (line_.starts_with('"') || line_.starts_with('\'')) return consume_quoted_value();
        // A comma continues the list, unless the next token is a key.
        std::string value;
        do {
            value += consume_list_element();
        } while (value.ends_with(',') && skip_to_next_token() && !is_at_key());
        if (value.ends_with(',')) value.pop_back();
        return value;
    }

    /// Consumes "KEY=". Keys are case-insensitive.
    const DataFileKey& consume_key() {
        constexpr std::size_t max_key_bytes = 60;  // bounds the cost of the edit distance
        const bool has_equals_sign = is_at_key();
        const std::string_view token = consume_prefix(line_.find_first_of(" \t=")).substr(0, max_key_bytes);
        if (!has_equals_sign)
            throw_error(text::quote_excerpt(token) + " is not KEY=value; a comment begins with #");
        consume_prefix(line_.find('=') + 1);

        const std::string name = text::to_lower(token);
        for (const DataFileKey& key : data_file_keys) {
            if (text::to_lower(key.name) == name) return key;
        }
        const auto* nearest_key = std::ranges::min_element(data_file_keys, {}, [&](const DataFileKey& key) {
            return compute_edit_distance(name, text::to_lower(key.name));
        });
        throw_error(fmt::format("there is no key {}; the nearest is {}", text::quote_excerpt(token),
                                nearest_key->name));
    }

    void parse_assignment() {
        const DataFileKey& key = consume_key();
        const std::string value = consume_value();
        const auto [entry, is_first] =
            previous_values_.try_emplace(key.name, PreviousValue{value, line_number_});
        const PreviousValue& previous = entry->second;
        if (previous.value != value) {
            throw_error(
                fmt::format("{} has another value on line {}; keep one", key.name, previous.line_number));
        }
        if (is_first && !key.set_value(config_, value)) {
            throw_error(
                fmt::format("{} takes {}, not {}", key.name, key.expected_value, text::quote_excerpt(value)));
        }
    }

    const std::string& path_;
    std::string_view line_;  ///< the unparsed part of the current line
    std::size_t line_number_ = 1;
    std::map<std::string_view, PreviousValue> previous_values_;
    Config config_;
};

}  // namespace

Config parse_data_file(std::string_view contents, const std::string& path) {
    return DataFileParser(path).parse_contents(replace_unicode_spaces(text::strip_bom(contents)));
}

}  // namespace gpualloc::store
