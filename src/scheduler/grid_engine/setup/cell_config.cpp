// The part of a cell's configuration that concerns one execution host, and parsers for qconf's output.
#include "gpualloc/scheduler/grid_engine/setup/cell_config.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "gpualloc/base/strings.hpp"

namespace gpualloc::grid_engine {

std::string CellConfig::get_effective_setting(const std::string& key) const {
    return get_setting(local.contains(key) ? local : global, key);
}

const Complex* CellConfig::find_complex(std::string_view name) const {
    const auto match = std::ranges::find_if(
        complexes, [&](const Complex& complex) { return complex.name == name || complex.shortcut == name; });
    return match == complexes.end() ? nullptr : &*match;
}

std::optional<double> CellConfig::get_capacity(const std::string& resource_name) const {
    const std::string value = get_setting(capacities, resource_name);
    return text::parse_decimal(value.substr(0, value.find('(')));
}

long CellConfig::count_slots() const {
    long queue_slot_count = 0;
    for (const Settings& queue : queues)
        queue_slot_count += text::parse_integer<int>(get_setting(queue, "slots")).value_or(0);
    const auto host_limit = text::parse_integer<long>(get_setting(capacities, "slots"));
    return std::min(queue_slot_count, host_limit.value_or(queue_slot_count));
}

std::chrono::seconds CellConfig::get_load_report_interval() const {
    constexpr long seconds_per_day = 86'400;
    const std::string value = get_effective_setting("load_report_time");  // [[HOURS:]MINUTES:]SECONDS
    long seconds = 0;
    for (std::string_view remainder = value; !remainder.empty();) {
        const unsigned field = text::parse_integer<unsigned>(text::consume_until(remainder, ':')).value_or(0);
        seconds = std::min(seconds_per_day, seconds * 60 + field);
    }
    return std::chrono::seconds(std::max(seconds, 1L));
}

std::string get_setting(const Settings& settings, const std::string& key) {
    const auto entry = settings.find(key);
    return entry == settings.end() || text::to_lower(entry->second) == "none" ? "" : entry->second;
}

std::vector<Settings> parse_objects(std::string_view output) {
    std::vector<Settings> objects;
    while (!output.empty()) {
        std::string_view line = text::consume_until(output, '\n');
        const std::string key(text::consume_token(line));
        if (key.empty() || key.starts_with('#')) continue;
        if (objects.empty() || objects.back().contains(key)) objects.emplace_back();
        objects.back()[key] = text::trim(line);
    }
    return objects;
}

Settings parse_object(std::string_view output) {
    std::vector<Settings> objects = parse_objects(output);
    return objects.empty() ? Settings() : std::move(objects.front());
}

Settings parse_assignments(std::string_view list) {
    Settings values;
    for (std::string_view entry : text::split(list, ",")) {
        const std::string name(text::trim(text::consume_until(entry, '=')));
        if (!entry.empty()) values[name] = text::trim(entry);
    }
    return values;
}

std::string remove_entries(std::string_view output, std::string_view key) {
    std::string remaining_lines;
    for (const std::string_view line : text::split(output, "\n")) {
        std::string_view tokens = line;
        if (text::consume_token(tokens) != key) remaining_lines.append(line).append("\n");
    }
    return remaining_lines;
}

std::string edit_settings(std::string_view output, const Settings& changes) {
    std::string configuration(output);
    for (const auto& [key, value] : changes) {
        configuration = remove_entries(configuration, key);
        if (!value.empty()) configuration += fmt::format("{} {}\n", key, value);
    }
    return configuration;
}

}  // namespace gpualloc::grid_engine
