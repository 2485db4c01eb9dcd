// A host's capacity of a GPU resource (complex_values), and the qconf command that sets it.
#include "gpualloc/scheduler/grid_engine/capacity.hpp"

#include "gpualloc/base/shell_quote.hpp"
#include "gpualloc/core/gpu_request.hpp"

namespace gpualloc::grid_engine {

GpuList get_resource_gpus(const Resource& resource, const Node& node) {
    return filter_gpus(node, get_allocatable_gpus(node), {.model = resource.model});
}

GpuList get_undrained_gpus(const Resource& resource, const Node& node) {
    GpuList gpus = get_resource_gpus(resource, node);
    std::erase_if(gpus, [&](int gpu_index) { return node.gpus[gpu_index].drain_reason.has_value(); });
    return gpus;
}

std::optional<int> find_rsmap_gpu(const Node& node, const std::string& id) {
    if (const auto gpu_index = find_gpu(node, id)) return gpu_index;
    const bool is_address_or_uuid = id.find_first_of("-:") != std::string::npos;
    if (is_address_or_uuid) return std::nullopt;
    return find_gpu(node, id.substr(id.find_last_not_of("0123456789") + 1));
}

std::vector<std::string> make_capacity_command(const std::string& resource_name, const std::string& value,
                                               const std::string& host) {
    if (value.empty()) return {"qconf", "-dattr", "exechost", "complex_values", resource_name, host};
    return {"qconf", "-mattr", "exechost", "complex_values", resource_name + '=' + value, host};
}

std::string format_capacity_command(const std::string& resource_name, const std::string& value,
                                    const std::string& host) {
    return shell::format_command(make_capacity_command(resource_name, value, host));
}

std::vector<std::string> list_capacity_hints(const Config& config, const Node& node,
                                             const std::string& host) {
    const bool is_scheduled_node = config.hooks_enabled || config.has_explicit_resources;
    if (!is_scheduled_node || config.uses_ratio_rule()) return {};
    if (config.uses_rsmap) {
        return {
            "to make the scheduler's count exact, list only the GPUs in service in complex_values, with: " +
            shell::format_command({"qconf", "-me", host})};
    }
    // Only complex_values is exact. The load sensor's value reaches the scheduler late.
    std::vector<std::string> hints;
    for (const Resource& resource : config.resources) {
        const std::string gpu_count = std::to_string(get_undrained_gpus(resource, node).size());
        hints.push_back("to make the scheduler's count exact, run: " +
                        format_capacity_command(resource.name, gpu_count, host));
    }
    return hints;
}

}  // namespace gpualloc::grid_engine
