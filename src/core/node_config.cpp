// The admin's settings for a node (the data file and drains), and their effect on its GPUs.
#include "gpualloc/core/node_config.hpp"

#include <algorithm>

#include "gpualloc/base/strings.hpp"

namespace gpualloc {

namespace {

/// Excludes the cards beyond `declared_count`, or adds placeholders up to it. If the driver lists some cards,
/// the placeholders stand for lost ones.
void apply_gpu_count(int declared_count, Node& node) {
    const auto card_count = static_cast<int>(std::ranges::count(node.gpus, false, &Gpu::is_slice));
    for (int index = declared_count; index < card_count; ++index) node.gpus[index].is_excluded = true;
    if (declared_count <= card_count) return;

    Gpu placeholder;
    if (card_count > 0) {
        placeholder.status.fault = "missing: GPU=" + std::to_string(declared_count) +
                                   ", but the driver shows " + std::to_string(card_count);
        placeholder.status.is_lost = true;
    } else {
        placeholder.status.fault = node.inventory_error;
    }
    node.gpus.insert(node.gpus.begin() + card_count, declared_count - card_count, placeholder);
}

}  // namespace

void apply_config(const Config& config, Node& node) {
    if (config.vendor) node.vendor = *config.vendor;
    if (config.gpu_count) apply_gpu_count(*config.gpu_count, node);
    for (const std::string& name : config.excluded_gpus) {
        if (const auto index = find_gpu(node, name)) node.gpus[*index].is_excluded = true;
    }
    for (Gpu& gpu : node.gpus) {
        if (gpu.is_slice() && node.gpus[gpu.card_index].is_excluded) gpu.is_excluded = true;
    }
}

std::optional<std::string> find_unmatched_exclusion(const Config& config, const Node& node) {
    if (node.gpus.empty() || !node.inventory_error.empty()) return std::nullopt;
    // The entry may name a card that has failed or is hidden from the caller, or one of its slices.
    const bool has_unidentified_gpu = std::ranges::any_of(node.gpus, [](const Gpu& gpu) {
        return gpu.id.empty() || gpu.uuid.empty() || !gpu.status.fault.empty();
    });
    for (const std::string& name : config.excluded_gpus) {
        const bool is_index = text::parse_integer<int>(name).has_value();
        const bool has_slices = std::ranges::any_of(node.gpus, &Gpu::is_partitioned);
        const bool may_name_slice = has_slices && (is_index || text::to_lower(name).starts_with("mig-"));
        if (!may_name_slice && (is_index || !has_unidentified_gpu) && !find_gpu(node, name)) return name;
    }
    return std::nullopt;
}

bool is_ignored_process(const Config& config, const Gpu& gpu, std::string_view command) {
    constexpr std::size_t max_command_bytes = 15;  // of /proc/PID/comm
    const auto matches_command = [&](std::string_view name) {
        return command == name.substr(0, max_command_bytes);
    };
    // An MPS server computes only for its clients, so it may be ignored if those are listed themselves.
    return matches_command("gnome-remote-desktop-daemon") ||
           (gpu.status.lists_mps_clients && matches_command("nvidia-cuda-mps-server")) ||
           std::ranges::any_of(config.ignored_processes, matches_command);
}

std::optional<int> find_drained_gpu(const Drain& drain, const Node& node) {
    const bool can_match_id = has_gpu_identities(node) && !drain.gpu_id.empty();
    return find_gpu(node, can_match_id ? drain.gpu_id : std::to_string(drain.gpu_index));
}

void apply_drains(const std::vector<Drain>& drains, Node& node) {
    for (const Drain& drain : drains) {
        if (const auto index = find_drained_gpu(drain, node)) node.gpus[*index].drain_reason = drain.reason;
    }
    for (Gpu& gpu : node.gpus) {
        if (gpu.is_slice() && !gpu.drain_reason) gpu.drain_reason = node.gpus[gpu.card_index].drain_reason;
    }
}

}  // namespace gpualloc
