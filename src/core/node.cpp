// A node's GPUs as plain values: their attributes and their status.
#include "gpualloc/core/node.hpp"

#include "gpualloc/base/strings.hpp"

namespace gpualloc {

namespace {

/// Converts a PCI address to sysfs format, which has a four-digit domain. nvidia-smi prints eight digits and
/// lspci none. Any other name is only converted to lower case.
std::string normalize_gpu_name(std::string_view name) {
    std::string normalized = text::to_lower(name);
    if (normalized.find(':') == 8 && normalized.starts_with("0000")) normalized.erase(0, 4);
    if (normalized.find(':') == 2) normalized.insert(0, "0000:");
    return normalized;
}

}  // namespace

bool has_gpu_identities(const Node& node) {
    return !node.gpus.empty() && !node.gpus.front().id.empty();
}

GpuList get_allocatable_gpus(const Node& node) {
    GpuList allocatable;
    for (int index = 0; index < std::ssize(node.gpus); ++index) {
        if (!node.gpus[index].is_excluded && !node.gpus[index].is_partitioned) allocatable.push_back(index);
    }
    return allocatable;
}

std::optional<int> find_gpu(const Node& node, std::string_view name) {
    if (name.empty()) return std::nullopt;
    if (const auto index = text::parse_integer<int>(name)) {
        return *index >= 0 && *index < std::ssize(node.gpus) ? index : std::nullopt;
    }
    const std::string normalized = normalize_gpu_name(name);
    const bool may_be_prefix = normalized.size() > std::string_view("gpu-").size();
    GpuList prefix_matches;
    for (int index = 0; index < std::ssize(node.gpus); ++index) {
        const std::string uuid = text::to_lower(node.gpus[index].uuid);
        if (text::to_lower(node.gpus[index].id) == normalized || uuid == normalized) return index;
        if (may_be_prefix && uuid.starts_with(normalized)) prefix_matches.push_back(index);
    }
    return prefix_matches.size() == 1 ? std::optional(prefix_matches.front()) : std::nullopt;
}

}  // namespace gpualloc
