// Compares the data file and the node's GPUs with the cell's complexes and the host's capacities.
#include "gpualloc/scheduler/grid_engine/setup/resource_config.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/scheduler/grid_engine/capacity.hpp"

namespace gpualloc::grid_engine {
namespace {

bool is_rsmap_complex(const CellConfig& cell, const std::string& name) {
    const Complex* complex = cell.find_complex(name);
    return complex && complex->type == "rsmap";
}

const Complex* find_conventional_complex(const CellConfig& cell) {
    for (const char* conventional_name : {"gpu", "gpus", "ngpus", "ngpu"}) {
        for (const Complex& complex : cell.complexes) {
            const bool has_name =
                text::to_lower(complex.name) == conventional_name || complex.shortcut == conventional_name;
            if (has_name && complex.can_count_gpus()) return &complex;
        }
    }
    return nullptr;
}

/// True for gpu_card and NVIDIA_GPUS, but not for gpu_mem.
bool has_gpu_count_name(const Complex& complex) {
    const std::string name = text::to_lower(complex.name);
    const auto has_word = [&](const char* word) { return name.find(word) != std::string::npos; };
    return complex.can_count_gpus() && std::ranges::any_of(std::array{"gpu", "cuda", "nvidia"}, has_word) &&
           std::ranges::none_of(std::array{"mem", "ram"}, has_word);
}

/// Returns the complexes whose names show that they count GPUs. Prefers those that the host offers.
std::vector<std::string> list_gpu_complexes(const CellConfig& cell) {
    const Complex* conventional_complex = find_conventional_complex(cell);
    if (conventional_complex && cell.capacities.contains(conventional_complex->name))
        return {conventional_complex->name};
    std::vector<std::string> names;
    std::vector<std::string> offered_names;
    for (const Complex& complex : cell.complexes) {
        if (!has_gpu_count_name(complex)) continue;
        names.push_back(complex.name);
        if (cell.capacities.contains(complex.name)) offered_names.push_back(complex.name);
    }
    if (!offered_names.empty()) return offered_names;
    return conventional_complex ? std::vector{conventional_complex->name} : names;
}

std::string format_rsmap_capacity(const GpuList& gpus) {
    return fmt::format("{}({})", gpus.size(), text::join(gpus, " "));
}

/// Parses the ids in a capacity such as "4(0-1 gpu2 gpu3)".
std::vector<std::string> parse_rsmap_ids(std::string_view capacity) {
    text::consume_until(capacity, '(');
    std::vector<std::string> ids;
    for (std::string_view token : text::split(text::consume_until(capacity, ')'))) {
        // In Univa Grid Engine, attributes in brackets or a topology mask can follow an id.
        token = token.substr(0, std::min({token.find('['), token.find(":S"), token.find(":s")}));
        constexpr int max_range_end = 1 << 16;
        if (const auto numbers = text::parse_ranges(token, max_range_end)) {
            for (const int number : *numbers) ids.push_back(std::to_string(number));
        } else {
            ids.emplace_back(token);
        }
    }
    return ids;
}

}  // namespace

std::vector<Resource> select_resources(const Config& config, const CellConfig& cell) {
    if (config.has_explicit_resources || config.uses_ratio_rule()) return config.resources;
    const std::vector<std::string> names = list_gpu_complexes(cell);
    return names.size() == 1 ? std::vector<Resource>{{names.front(), ""}} : config.resources;
}

std::optional<setup::Problem> diagnose_resource_choice(const setup::HostState& host, const CellConfig& cell) {
    if (host.config.has_explicit_resources || host.config.uses_ratio_rule()) return std::nullopt;
    const auto gpu_count = static_cast<double>(get_allocatable_gpus(host.node).size());
    std::vector<std::string> names = list_gpu_complexes(cell);
    if (names.size() == 1) {
        // A larger capacity, such as gpu_percent=400, has another unit.
        const Complex* conventional_complex = find_conventional_complex(cell);
        const bool is_conventional = conventional_complex && conventional_complex->name == names.front();
        if (is_conventional || cell.get_capacity(names.front()).value_or(0) <= gpu_count) return std::nullopt;
    } else if (names.empty()) {
        for (const Complex& complex : cell.complexes) {
            const auto capacity = cell.get_capacity(complex.name);
            if (complex.can_count_gpus() && complex.name != "slots" && capacity &&
                (complex.type == "rsmap" || *capacity == gpu_count)) {
                names.push_back(complex.name);
            }
        }
        if (names.empty()) return std::nullopt;
    }
    return setup::Problem{
        "the cell may already count this host's GPUs with the complex " + text::join(names, " or "),
        fmt::format(
            "put RESOURCE=NAME in {}, with the name that jobs request, or RESOURCE=gpu for a new complex",
            host.data_path.empty() ? "/etc/gpualloc/default.data" : host.data_path)};
}

std::optional<setup::Problem> diagnose_rsmap_ids(const Resource& resource, const Node& node,
                                                 const CellConfig& cell) {
    if (!is_rsmap_complex(cell, resource.name)) return std::nullopt;
    const GpuList gpus = get_resource_gpus(resource, node);
    std::vector<std::string> invalid_ids = parse_rsmap_ids(get_setting(cell.capacities, resource.name));
    std::erase_if(invalid_ids, [&](const std::string& id) {
        const auto gpu_index = find_rsmap_gpu(node, id);
        return gpu_index && std::ranges::count(gpus, *gpu_index) > 0;
    });
    if (invalid_ids.empty()) return std::nullopt;
    return setup::Problem{
        fmt::format("the RSMAP {} has the id {}, but this host's GPUs are {}", resource.name,
                    text::join(invalid_ids, ", "), text::format_ranges(gpus)),
        format_capacity_command(resource.name, format_rsmap_capacity(get_undrained_gpus(resource, node)),
                                cell.host_name)};
}

bool needs_load_sensor(const Config& config, const CellConfig& cell) {
    const std::string name = select_resources(config, cell).front().name;
    return config.uses_ratio_rule() ? !cell.find_complex(name) : !is_rsmap_complex(cell, name);
}

std::vector<std::string> find_missing_data_keys(const Config& config, const CellConfig& cell) {
    if (config.uses_ratio_rule()) return {};
    std::vector<std::string> keys;
    const std::string name = select_resources(config, cell).front().name;
    if (name != config.resources.front().name) keys.push_back("RESOURCE=" + name);
    const Complex* complex = cell.find_complex(name);
    if (!complex || !complex->can_count_gpus()) return keys;

    const bool is_default_per_slot =
        complex->consumable_type == ConsumableType::per_slot && complex->default_request > 0;
    const bool has_wrong_default_type =
        config.default_request > 0 &&
        is_default_per_slot != (config.default_type == ConsumableType::per_slot);
    if (complex->default_request != config.default_request || has_wrong_default_type)
        keys.push_back(
            fmt::format("DEFAULT={}{}", complex->default_request, is_default_per_slot ? "/slot" : ""));
    if (complex->consumable_type == ConsumableType::per_host && !config.counts_per_host)
        keys.emplace_back("PER=host");
    if (is_rsmap_complex(cell, name) != config.uses_rsmap)
        keys.emplace_back(config.uses_rsmap ? "RSMAP=no" : "RSMAP=yes");
    return keys;
}

std::string compute_capacity_correction(const Resource& resource, const Node& node, const CellConfig& cell) {
    const GpuList undrained_gpus = get_undrained_gpus(resource, node);
    const auto usable_count = std::ranges::count_if(
        undrained_gpus, [&](int index) { return node.gpus[index].status.fault.empty(); });
    const std::size_t total_count = get_resource_gpus(resource, node).size();
    // An admin may subtract a GPU that is out of service from the capacity, or leave that to the load sensor.
    const auto capacity = cell.get_capacity(resource.name);
    if (capacity && *capacity >= static_cast<double>(usable_count) &&
        *capacity <= static_cast<double>(total_count))
        return "";
    if (!is_rsmap_complex(cell, resource.name)) return std::to_string(undrained_gpus.size());
    return format_rsmap_capacity(undrained_gpus);
}

}  // namespace gpualloc::grid_engine
