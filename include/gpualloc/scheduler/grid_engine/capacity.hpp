// A host's capacity of a GPU resource (complex_values), and the qconf command that sets it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpualloc/core/node.hpp"
#include "gpualloc/core/node_config.hpp"

namespace gpualloc::grid_engine {

/// Returns the GPUs that a request for `resource` can get, whatever their status.
GpuList get_resource_gpus(const Resource& resource, const Node& node);
/// Like get_resource_gpus, without the drained GPUs.
GpuList get_undrained_gpus(const Resource& resource, const Node& node);

/// An RSMAP id is a GPU's index, PCI address or UUID, or a name that ends in its index, such as gpu2.
std::optional<int> find_rsmap_gpu(const Node& node, const std::string& id);

/// Returns the qconf arguments, starting with "qconf", that set the capacity of `resource_name` on `host` to
/// `value`, or that delete it if `value` is empty.
std::vector<std::string> make_capacity_command(const std::string& resource_name, const std::string& value,
                                               const std::string& host);
/// Returns make_capacity_command as an sh command line.
std::string format_capacity_command(const std::string& resource_name, const std::string& value,
                                    const std::string& host);

/// Returns the lines to print after --drain or --resume: for each resource, the command that sets its
/// capacity to the number of undrained GPUs. For an RSMAP, whose ids are not known here, it is the command
/// that edits them. Returns none if the scheduler does not count this node's GPUs.
std::vector<std::string> list_capacity_hints(const Config& config, const Node& node, const std::string& host);

}  // namespace gpualloc::grid_engine
