// Discovers AMD GPUs from the sysfs files of the kernel compute driver (KFD), without a vendor library.
#include "gpualloc/gpu/amd/discovery.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/gpu/amd/kfd_properties.hpp"
#include "gpualloc/gpu/inventory_codec.hpp"
#include "gpualloc/gpu/pci.hpp"
#include "gpualloc/gpu/probe.hpp"
#include "gpualloc/gpu/sysfs.hpp"
#include "gpualloc/os/file_descriptor.hpp"
#include "gpualloc/os/file_io.hpp"

namespace gpualloc::gpu::amd {
namespace {

constexpr const char* kfd_nodes_directory = "/sys/class/kfd/kfd/topology/nodes/";
constexpr const char* kfd_processes_directory = "/sys/class/kfd/kfd/proc/";

std::string get_kfd_node_directory(unsigned node_id) {
    return kfd_nodes_directory + std::to_string(node_id);
}

/// Requires that `gpu` has a device file.
std::string get_drm_device_directory(const Gpu& gpu) {
    return fmt::format("/sys/class/drm/renderD{}/device/", gpu.device_files.front().minor_number);
}

/// Returns the ids in ascending order. The runtime enumerates GPUs in this order, not in bus order.
std::vector<unsigned> list_kfd_node_ids() {
    std::vector<unsigned> node_ids;
    for (const std::string& name : os::try_list_directory(kfd_nodes_directory)) {
        if (const auto node_id = text::parse_integer<unsigned>(name)) node_ids.push_back(*node_id);
    }
    std::ranges::sort(node_ids);
    return node_ids;
}

std::string build_cache_key(const std::string& boot_id, const std::vector<unsigned>& node_ids) {
    std::string cache_key = "amd " + boot_id;
    for (const unsigned node_id : node_ids) {
        cache_key += fmt::format(" {}={}", node_id, get_sysfs_generation(get_kfd_node_directory(node_id)));
    }
    return cache_key;
}

/// Adds the attributes that are not in the KFD node's `properties` file.
void read_card_attributes(const std::string& node_directory, Card& card) {
    Gpu& gpu = card.gpu;
    card.kfd_id = read_sysfs_value(node_directory + "/gpu_id");
    const std::string memory_properties = read_sysfs_value(node_directory + "/mem_banks/0/properties");
    gpu.memory_mib = bytes_to_mib(parse_property(memory_properties, "size_in_bytes"));
    read_numa_locality(gpu);
    if (gpu.device_files.empty()) return;

    // The render device of a partition is a platform device, which has none of the card's attributes.
    const std::string device_directory = get_drm_device_directory(gpu);
    std::string product_name = read_sysfs_value(device_directory + "product_name");
    if (product_name.empty())
        product_name = read_sysfs_value(find_physical_device_path(gpu) + "/product_name");
    if (!product_name.empty()) gpu.model = std::move(product_name);
    constexpr std::string_view card_prefix = "card";
    for (const std::string& name : os::try_list_directory(device_directory + "drm")) {
        if (!name.starts_with(card_prefix)) continue;
        if (const auto minor_number = text::parse_integer<unsigned>(name.substr(card_prefix.size()))) {
            gpu.device_files.push_back({drm_major_number, *minor_number});
        }
    }
}

/// `gpu_node_ids` has the KFD node id of each card.
void add_xgmi_lanes(const std::vector<unsigned>& gpu_node_ids, LinkMatrix& links) {
    for (int card_index = 0; card_index < links.get_card_count(); ++card_index) {
        const std::string links_directory = get_kfd_node_directory(gpu_node_ids[card_index]) + "/io_links/";
        for (const std::string& name : os::try_list_directory(links_directory)) {
            const auto xgmi_link = parse_xgmi_link(read_sysfs_value(links_directory + name + "/properties"));
            if (!xgmi_link) continue;
            const auto target = std::ranges::find(gpu_node_ids, xgmi_link->target_node_id);
            if (target == gpu_node_ids.end()) continue;
            const int target_index = static_cast<int>(target - gpu_node_ids.begin());
            links.set_link(card_index, target_index,
                           {links.get_link(card_index, target_index).path, xgmi_link->lane_count});
        }
    }
}

/// The partitions of one card can report the same UUID, which then identifies none of them.
void clear_duplicate_uuids(std::vector<Card>& cards) {
    std::vector<std::string> uuids;
    uuids.reserve(cards.size());
    for (const Card& card : cards) uuids.push_back(card.gpu.uuid);
    for (Card& card : cards) {
        if (std::ranges::count(uuids, card.gpu.uuid) > 1) card.gpu.uuid.clear();
    }
}

/// A processor's integrated GPU is granted only if the machine has no discrete card, whether or not that
/// card's driver is loaded. With VENDOR=amd, NVIDIA's cards do not count.
void exclude_integrated_gpus(std::vector<Card>& cards, const std::vector<int>& integrated_indexes,
                             bool counts_nvidia_cards) {
    if (integrated_indexes.empty()) return;
    const std::size_t pci_gpu_count =
        count_pci_gpus(amd_pci_vendor_id) + (counts_nvidia_cards ? count_pci_gpus(nvidia_pci_vendor_id) : 0);
    if (pci_gpu_count <= integrated_indexes.size()) return;
    for (const int index : integrated_indexes) cards[index].gpu.is_excluded = true;
}

Inventory read_kfd_inventory(const std::vector<unsigned>& node_ids, bool counts_nvidia_cards) {
    std::vector<int> integrated_indexes;
    Inventory inventory{.is_cacheable = true};
    std::vector<unsigned> gpu_node_ids;
    for (const unsigned node_id : node_ids) {
        const std::string node_directory = get_kfd_node_directory(node_id);
        Card card;
        if (const auto properties = os::try_read_file(node_directory + "/properties")) {
            std::optional<Gpu> gpu = parse_kfd_node(*properties);
            if (!gpu) continue;
            card.gpu = std::move(*gpu);
            read_card_attributes(node_directory, card);
            if (is_integrated_gpu(*properties))
                integrated_indexes.push_back(static_cast<int>(inventory.cards.size()));
        } else {
            // Only a GPU that a device cgroup denies is unreadable. A blank card preserves the later indexes.
            inventory.is_cacheable = false;
            card.gpu.status.access_denied = true;
        }
        gpu_node_ids.push_back(node_id);
        inventory.cards.push_back(std::move(card));
    }
    clear_duplicate_uuids(inventory.cards);
    exclude_integrated_gpus(inventory.cards, integrated_indexes, counts_nvidia_cards);
    inventory.links = read_pcie_links(inventory.cards);
    add_xgmi_lanes(gpu_node_ids, inventory.links);
    return inventory;
}

/// A process opens every visible GPU but has queues only on those that it uses, so the queues are counted.
void read_compute_pids(std::vector<Card>& cards) {
    for (const std::string& process_name : os::try_list_directory(kfd_processes_directory)) {
        const auto pid = text::parse_integer<int>(process_name);
        if (!pid) continue;
        const std::string queues_directory = kfd_processes_directory + process_name + "/queues/";
        for (const std::string& queue_name : os::try_list_directory(queues_directory)) {
            const std::string kfd_id = read_sysfs_value(queues_directory + queue_name + "/gpuid");
            const auto card = std::ranges::find(cards, kfd_id, &Card::kfd_id);
            if (kfd_id.empty() || card == cards.end()) continue;
            std::vector<int>& pids = card->gpu.status.compute_pids;
            if (pids.empty() || pids.back() != *pid) pids.push_back(*pid);
        }
    }
}

void read_card_usage(Gpu& gpu) {
    if (gpu.device_files.empty()) return;
    const std::string device_directory = get_drm_device_directory(gpu);
    gpu.status.utilisation_percent =
        text::parse_integer<int>(read_sysfs_value(device_directory + "gpu_busy_percent"));
    const auto used_bytes =
        text::parse_integer<std::uint64_t>(read_sysfs_value(device_directory + "mem_info_vram_used"));
    if (used_bytes) gpu.status.used_memory_mib = bytes_to_mib(*used_bytes);
}

/// Runs in the probe process.
void probe_usage(std::vector<Card>& cards, int output_fd) {
    os::write_all(output_fd, encode_driver_record(/*driver_version=*/0));
    for (int card_index = 0; card_index < std::ssize(cards); ++card_index) {
        read_card_usage(cards[card_index].gpu);
        os::write_all(output_fd, encode_status_records(card_index, cards[card_index]));
    }
    os::write_all(output_fd, encode_done_record(/*is_cacheable=*/false));
}

}  // namespace

DiscoveryResult discover_cards(const DiscoveryOptions& options) {
    const std::vector<unsigned> node_ids = list_kfd_node_ids();
    if (node_ids.empty()) return {.node = {.vendor = Vendor::amd}};

    const std::string cache_key =
        build_cache_key(options.boot_id, node_ids) + (options.vendor ? " only" : "");
    std::optional<Inventory> cached_inventory = parse_cache(options.cached_inventory, cache_key);
    Inventory inventory =
        cached_inventory ? std::move(*cached_inventory) : read_kfd_inventory(node_ids, !options.vendor);
    DiscoveryResult result;
    if (inventory.is_cacheable && !inventory.cards.empty())
        result.new_cache = serialize_cache(inventory, cache_key);

    // KFD serves the topology and the process list from kernel memory. Only the usage is read from the card,
    // so only that can hang and needs a probe process.
    read_compute_pids(inventory.cards);
    if (options.level >= ProbeLevel::usage && !inventory.cards.empty()) {
        run_probe([&](int output_fd) { probe_usage(inventory.cards, output_fd); },
                  [](const Card&) { return true; }, options.limits, inventory);
    }
    result.warning = inventory.driver_error;
    result.node = build_node(std::move(inventory), Vendor::amd);
    return result;
}

bool is_gpu_denied(const Gpu& gpu) {
    // Without a cache, a card whose KFD node is unreadable is blank.
    if (gpu.device_files.empty()) return gpu.status.access_denied;
    // The runtime also skips a card whose render device a container lacks.
    const std::string path = fmt::format("/dev/dri/renderD{}", gpu.device_files.front().minor_number);
    return ::access(path.c_str(), R_OK) != 0 && (errno == EPERM || errno == ENOENT);
}

}  // namespace gpualloc::gpu::amd
