// Reads the files that NVIDIA's kernel driver provides in /proc and /dev.
#include "gpualloc/gpu/nvidia/driver_files.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/gpu/pci.hpp"
#include "gpualloc/gpu/sysfs.hpp"
#include "gpualloc/os/cgroup.hpp"
#include "gpualloc/os/file_io.hpp"

namespace gpualloc::gpu::nvidia {
namespace {

constexpr const char* cards_directory = "/proc/driver/nvidia/gpus/";
constexpr const char* capabilities_directory = "/proc/driver/nvidia/capabilities/";
constexpr const char* capability_devices_directory = "/dev/nvidia-caps/";

/// Returns the value of the line "`name`: value", or an empty view if there is none.
std::string_view find_field_value(std::string_view contents, std::string_view name) {
    while (!contents.empty()) {
        std::string_view line = text::consume_until(contents, '\n');
        if (text::trim(text::consume_until(line, ':')) == name) return text::trim(line);
    }
    return {};
}

/// Returns the sorted entries of `directory` that start with `prefix`.
std::vector<std::string> list_names_with_prefix(const std::string& directory, std::string_view prefix) {
    auto names = os::try_list_directory(directory);
    std::erase_if(names, [&](const std::string& name) { return !name.starts_with(prefix); });
    std::ranges::sort(names);
    return names;
}

/// The directory has a subdirectory giN for each GPU instance, which has one named ciN for each compute
/// instance. Requires that `card` has a device file.
std::string get_mig_directory(const Gpu& card) {
    return fmt::format("{}gpu{}/mig/", capabilities_directory, card.device_files.front().minor_number);
}

/// Checks the device files in `directory` whose name is `prefix` followed by a number.
bool is_any_numbered_device_denied(const std::string& directory, std::string_view prefix) {
    return std::ranges::any_of(list_names_with_prefix(directory, prefix), [&](const std::string& name) {
        return text::parse_integer<unsigned>(name.substr(prefix.size())) &&
               os::is_device_denied(directory + name);
    });
}

}  // namespace

std::optional<Gpu> parse_card_information(std::string_view information) {
    const auto get_field = [&](std::string_view name) { return find_field_value(information, name); };
    if (get_field("GPU Excluded") == "Yes" || get_field("Blacklisted") == "Yes") return std::nullopt;

    Gpu card;
    // Older drivers print "Unknown" and question marks until the card has been initialized once.
    if (const std::string_view model = get_field("Model"); model != "Unknown") card.model = model;
    const std::string_view uuid = get_field("GPU UUID");
    if (uuid.starts_with("GPU-") && uuid.find('?') == std::string_view::npos) card.uuid = uuid;
    if (const auto minor_number = text::parse_integer<unsigned>(get_field("Device Minor"))) {
        card.device_files = {{card_major_number, *minor_number}};
    }
    return card;
}

std::optional<unsigned> parse_major_number(std::string_view proc_devices, std::string_view driver_name) {
    while (!proc_devices.empty()) {
        std::string_view line = text::consume_until(proc_devices, '\n');
        const std::string_view major_number = text::consume_token(line);
        if (text::trim(line) == driver_name) return text::parse_integer<unsigned>(major_number);
    }
    return std::nullopt;
}

void apply_cuda_client_names(const std::vector<std::string>& names, std::vector<Card>& cards) {
    for (Card& card : cards) card.gpu.status.has_cuda_client = false;
    // A card's directory is GPU-UUID, or UVM-GPU-UUID in older drivers. The other names are links to those.
    bool has_known_name = false;
    bool has_unknown_card = false;
    for (const std::string& name : names) {
        const auto card = std::ranges::find_if(cards, [&](const Card& other) {
            return !other.gpu.uuid.empty() && name.ends_with(other.gpu.uuid);
        });
        if (card != cards.end()) card->gpu.status.has_cuda_client = has_known_name = true;
        has_unknown_card |= card == cards.end() && name.find("GPU-") != std::string::npos;
    }
    if (has_unknown_card || (!names.empty() && !has_known_name)) {
        for (Card& card : cards) card.gpu.status.has_cuda_client = true;
    }
}

void mark_cuda_clients(std::vector<Card>& cards) {
    if (const auto names = os::list_directory_at(AT_FDCWD, "/proc/driver/nvidia-uvm/gpus"))
        apply_cuda_client_names(*names, cards);
}

std::vector<std::string> list_card_addresses() {
    auto addresses = os::try_list_directory(cards_directory);
    std::ranges::sort(addresses, precedes_in_bus_order);
    return addresses;
}

std::string read_driver_generation(const std::vector<std::string>& addresses) {
    std::string generation;
    for (const std::string& address : addresses) {
        const std::string binding_generation = get_sysfs_generation("/sys/bus/pci/drivers/nvidia/" + address);
        generation.append(address).append("=").append(binding_generation).append(" ");
    }
    for (const std::string& card_name : list_names_with_prefix(capabilities_directory, "gpu")) {
        const std::string mig_directory = capabilities_directory + card_name + "/mig/";
        for (const std::string& gpu_instance : list_names_with_prefix(mig_directory, "gi")) {
            const auto compute_instances = list_names_with_prefix(mig_directory + gpu_instance, "ci");
            generation.append(card_name).append(gpu_instance).append(text::join(compute_instances, ""));
        }
    }
    return generation;
}

bool is_gpu_denied(const Gpu& gpu) {
    return std::ranges::any_of(gpu.device_files, [](DeviceFile file) {
        const std::string minor_number = std::to_string(file.minor_number);
        const bool is_card_file = file.major_number == card_major_number;
        return os::is_device_denied(is_card_file
                                        ? "/dev/nvidia" + minor_number
                                        : capability_devices_directory + ("nvidia-cap" + minor_number));
    });
}

bool is_any_device_denied() {
    return is_any_numbered_device_denied("/dev/", "nvidia") ||
           is_any_numbered_device_denied(capability_devices_directory, "nvidia-cap");
}

Inventory read_proc_inventory(const std::vector<std::string>& addresses) {
    Inventory inventory;
    for (const std::string& address : addresses) {
        const auto information = os::try_read_file(cards_directory + address + "/information");
        auto card = parse_card_information(information.value_or(""));
        if (!card) continue;
        card->pci_address = address;
        card->is_partitioned =
            !card->device_files.empty() && !list_names_with_prefix(get_mig_directory(*card), "gi").empty();
        read_numa_locality(*card);
        inventory.cards.push_back({.gpu = std::move(*card)});
    }
    inventory.links = read_pcie_links(inventory.cards);
    return inventory;
}

std::vector<DeviceFile> read_slice_device_files(const Gpu& card, unsigned gpu_instance_id,
                                                unsigned compute_instance_id) {
    std::vector<DeviceFile> files = card.device_files;
    const auto major_number =
        parse_major_number(os::try_read_file("/proc/devices").value_or(""), "nvidia-caps");
    if (files.empty() || !major_number) return files;

    const std::string gpu_instance_directory =
        fmt::format("{}gi{}", get_mig_directory(card), gpu_instance_id);
    const std::string compute_instance_directory =
        fmt::format("{}/ci{}", gpu_instance_directory, compute_instance_id);
    for (const std::string& directory : {gpu_instance_directory, compute_instance_directory}) {
        const std::string access = os::try_read_file(directory + "/access").value_or("");
        if (const auto minor_number =
                text::parse_integer<unsigned>(find_field_value(access, "DeviceFileMinor"))) {
            files.push_back({*major_number, *minor_number});
        }
    }
    return files;
}

}  // namespace gpualloc::gpu::nvidia
