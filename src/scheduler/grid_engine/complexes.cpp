// Parses the output of `qconf -sc`: the definitions of the cell's resources, which it calls complexes.
#include "gpualloc/scheduler/grid_engine/complexes.hpp"

#include <algorithm>

#include "gpualloc/base/strings.hpp"

namespace gpualloc::grid_engine {
namespace {

std::optional<ConsumableType> parse_consumable_column(std::string_view column) {
    const std::string value = text::to_lower(column);
    if (value == "no") return std::nullopt;
    if (value == "yes") return ConsumableType::per_slot;
    return value == "host" ? ConsumableType::per_host : ConsumableType::per_job;
}

}  // namespace

std::vector<Complex> parse_complexes(std::string_view table) {
    enum Column { name, shortcut, type, relational_operator, requestable, consumable, default_request };
    std::vector<Complex> complexes;
    while (!table.empty()) {
        const auto row = text::split(text::consume_until(table, '\n'));
        if (row.size() <= default_request || row[name].starts_with('#')) continue;
        complexes.push_back({.name = std::string(row[name]),
                             .shortcut = std::string(row[shortcut]),
                             .type = text::to_lower(row[type]),
                             .consumable_type = parse_consumable_column(row[consumable]),
                             .default_request = text::parse_decimal(row[default_request]).value_or(0)});
    }
    return complexes;
}

std::optional<ConsumableType> find_consumable_type(const std::vector<Complex>& complexes,
                                                   std::string_view name) {
    const auto complex = std::ranges::find(complexes, name, &Complex::name);
    if (complex == complexes.end()) return std::nullopt;
    return complex->consumable_type.value_or(ConsumableType::per_job);
}

}  // namespace gpualloc::grid_engine
