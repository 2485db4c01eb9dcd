// Parses the output of `qconf -sc`: the definitions of the cell's resources, which it calls complexes.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/core/node_config.hpp"

namespace gpualloc::grid_engine {

struct Complex {
    std::string name;
    std::string shortcut;
    std::string type;                               ///< in lower case: int, double, rsmap, bool and others
    std::optional<ConsumableType> consumable_type;  ///< nullopt if it is not consumable
    double default_request = 0;

    /// True if it is a numeric consumable, with which the scheduler can count GPUs.
    [[nodiscard]] bool can_count_gpus() const {
        return consumable_type && (type == "int" || type == "double" || type == "rsmap");
    }
};

/// Skips comments and incomplete rows.
std::vector<Complex> parse_complexes(std::string_view table);

/// Returns how a request for the resource with the full name `name` is debited, or nullopt if there is none.
/// A resource that is not consumable counts as per_job.
std::optional<ConsumableType> find_consumable_type(const std::vector<Complex>& complexes,
                                                   std::string_view name);

}  // namespace gpualloc::grid_engine
