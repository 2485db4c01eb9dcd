// Compares the data file and the node's GPUs with the cell's complexes and the host's capacities.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpualloc/core/node.hpp"
#include "gpualloc/core/node_config.hpp"
#include "gpualloc/scheduler/grid_engine/setup/cell_config.hpp"
#include "gpualloc/setup/diagnostics.hpp"
#include "gpualloc/setup/host_state.hpp"

namespace gpualloc::grid_engine {

/// Returns the resources of the data file. If it names none, prefers a consumable of the cell whose name
/// shows that it counts GPUs. The result is never empty.
std::vector<Resource> select_resources(const Config& config, const CellConfig& cell);

/// Returns a problem if the data file names no resource, and the admin must say which complex counts GPUs.
std::optional<setup::Problem> diagnose_resource_choice(const setup::HostState& host, const CellConfig& cell);

/// Returns a problem if the host's RSMAP for `resource` has an id that is not one of its GPUs.
std::optional<setup::Problem> diagnose_rsmap_ids(const Resource& resource, const Node& node,
                                                 const CellConfig& cell);

/// False where a load value could do harm: it would offer a consumable on a host that uses the ratio rule,
/// and its effect on an RSMAP is not known.
bool needs_load_sensor(const Config& config, const CellConfig& cell);

/// Returns the KEY=value settings that the data file lacks to agree with the cell's complex.
std::vector<std::string> find_missing_data_keys(const Config& config, const CellConfig& cell);

/// Returns the value that complex_values should have for `resource`, or an empty string if it is correct.
std::string compute_capacity_correction(const Resource& resource, const Node& node, const CellConfig& cell);

}  // namespace gpualloc::grid_engine
