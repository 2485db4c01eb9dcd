// Discovers NVIDIA GPUs.
#include "gpualloc/gpu/nvidia/discovery.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "gpualloc/gpu/inventory_codec.hpp"
#include "gpualloc/gpu/nvidia/driver_files.hpp"
#include "gpualloc/gpu/nvidia/nvml_library.hpp"
#include "gpualloc/gpu/nvidia/probe_process.hpp"
#include "gpualloc/gpu/pci.hpp"
#include "gpualloc/gpu/probe.hpp"

namespace gpualloc::gpu::nvidia {
namespace {

/// A read blocks while another process holds the driver's lock.
constexpr std::chrono::seconds proc_read_timeout{5};

/// For when /proc lists no cards: WSL has only /dev/dxg, and a sandbox may have only the device files.
bool may_have_driver(const std::string& nvml_library) {
    if (nvml_library != default_nvml_library) return !nvml_library.empty();
    return ::access("/dev/nvidiactl", F_OK) == 0 || ::access("/dev/dxg", F_OK) == 0;
}

/// Returns the inventory that remains in effect if the probe hangs before it has read /proc.
Inventory make_address_only_inventory(const std::vector<std::string>& addresses) {
    Inventory inventory = make_blank_inventory(static_cast<int>(addresses.size()));
    for (std::size_t index = 0; index < addresses.size(); ++index)
        inventory.cards[index].gpu.pci_address = addresses[index];
    return inventory;
}

/// Completes the status of the cards from the kernel's files. `is_query_needed` is false if there is no NVML.
void apply_kernel_status(std::vector<Card>& cards, bool is_query_needed) {
    for (Card& card : cards) {
        GpuStatus& status = card.gpu.status;
        const bool is_conclusive = card.has_status && !status.may_be_lost;
        // A lost card shifts the runtime's indexes of later cards, so this is needed even without NVML.
        if (!is_conclusive && has_fallen_off_bus(card.gpu)) {
            status = {.fault = nvml::describe_error(nvml::ReturnCode::gpu_is_lost), .is_lost = true};
        } else if (is_query_needed && !card.has_status && !status.was_queried) {
            status.pending_query = PendingQuery::health;
        }
    }
    if (is_query_needed) mark_cuda_clients(cards);
}

/// Returns the text for Node::inventory_error, for an inventory that is not from the cache.
std::string describe_inventory_error(const Inventory& inventory,
                                     const std::vector<std::string>& skipped_addresses) {
    const bool has_skipped_card = std::ranges::any_of(inventory.cards, [&](const Card& card) {
        return std::ranges::count(skipped_addresses, card.gpu.pci_address) > 0;
    });
    if (!inventory.driver_error.empty()) return describe_unknown_state(inventory.driver_error);
    return has_skipped_card ? describe_unknown_state("a GPU did not respond to a recent query") : "";
}

}  // namespace

DiscoveryResult discover_cards(const DiscoveryOptions& options) {
    const std::vector<std::string> addresses = list_card_addresses();
    if (addresses.empty() && !may_have_driver(options.nvml_library)) return DiscoveryResult();

    const std::string cache_key = fmt::format("nvidia {} {} {}", options.boot_id, options.nvml_library,
                                              read_driver_generation(addresses));
    std::optional<Inventory> cached_inventory = parse_cache(options.cached_inventory, cache_key);
    const bool is_cached = cached_inventory.has_value();
    Inventory inventory = is_cached ? std::move(*cached_inventory) : make_address_only_inventory(addresses);

    // Without /proc the cache key cannot reflect a change, so the probe must confirm the cached inventory.
    const bool is_cache_current = is_cached && !addresses.empty();
    const bool has_nvml = !options.nvml_library.empty();
    const ProbeLevel min_nvml_level = is_cache_current ? ProbeLevel::health : ProbeLevel::inventory;
    const bool uses_nvml = has_nvml && (addresses.empty() || options.level >= min_nvml_level);
    std::vector<std::string> skipped_addresses;
    if (uses_nvml && options.list_skipped_addresses) skipped_addresses = options.list_skipped_addresses();
    const auto is_queried = [&](const Card& card) {
        const auto is_listed = [&](const auto& list) {
            return std::ranges::count(list, card.gpu.pci_address) > 0;
        };
        const bool queries_all = !is_cache_current || options.queried_addresses.empty();
        return uses_nvml && !is_listed(skipped_addresses) &&
               (queries_all || is_listed(options.queried_addresses));
    };
    if (!is_cache_current || uses_nvml) {
        ProbeLimits limits = options.limits;
        if (!uses_nvml) limits.timeout = proc_read_timeout;
        const ProbeTask task{.nvml_library = uses_nvml ? options.nvml_library : "",
                             .addresses = addresses,
                             .is_queried = is_queried,
                             .reads_usage = options.level >= ProbeLevel::usage,
                             .is_cached = is_cached};
        run_probe([&](int output_fd) { probe_cards(task, inventory, output_fd); }, is_queried, limits,
                  inventory);
    }
    apply_kernel_status(inventory.cards, has_nvml);

    DiscoveryResult result{.needs_inventory = has_nvml && !uses_nvml && !is_cache_current};
    if (!inventory.driver_error.empty())
        result.warning = inventory.driver_error + "; GPUs whose state is unknown are not granted";
    if (inventory.is_cacheable && !result.needs_inventory)
        result.new_cache = serialize_cache(inventory, cache_key);
    std::string inventory_error = is_cached ? "" : describe_inventory_error(inventory, skipped_addresses);
    result.node = build_node(std::move(inventory), Vendor::nvidia);
    result.node.inventory_error = std::move(inventory_error);
    return result;
}

}  // namespace gpualloc::gpu::nvidia
