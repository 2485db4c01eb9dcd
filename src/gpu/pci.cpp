// PCI addresses, and a card's position in the PCIe hierarchy according to sysfs.
#include "gpualloc/gpu/pci.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/gpu/sysfs.hpp"
#include "gpualloc/os/file_io.hpp"

namespace gpualloc::gpu {
namespace {

constexpr const char* pci_devices_directory = "/sys/bus/pci/devices/";

std::string get_pci_device_path(const Gpu& card) {
    return pci_devices_directory + card.pci_address;
}

/// Returns the host bridge (pci0000:3a), each bridge below it, and the card.
std::vector<std::string_view> split_bridge_chain(std::string_view directory) {
    const std::size_t host_bridge_offset = std::min(directory.find("/pci"), directory.size());
    return text::split(directory.substr(host_bridge_offset), "/");
}

}  // namespace

std::string format_pci_address(unsigned domain, unsigned bus, unsigned device, unsigned function) {
    return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", domain, bus, device, function);
}

bool precedes_in_bus_order(const std::string& first_address, const std::string& second_address) {
    if (first_address.size() != second_address.size()) return first_address.size() < second_address.size();
    return first_address < second_address;
}

PciePath compute_pcie_path(std::string_view first_directory, std::string_view second_directory,
                           bool is_same_numa_node) {
    const auto first_chain = split_bridge_chain(first_directory);
    const auto second_chain = split_bridge_chain(second_directory);
    if (first_chain.empty() || second_chain.empty()) return PciePath::unknown;
    const auto common_depth = std::ranges::mismatch(first_chain, second_chain).in1 - first_chain.begin();
    if (common_depth == 0) return is_same_numa_node ? PciePath::node : PciePath::sys;
    if (common_depth == 1) return PciePath::phb;
    // Below a single switch, the chains differ only in the downstream port and the card.
    const auto max_depth = std::max(std::ssize(first_chain), std::ssize(second_chain));
    return max_depth - common_depth <= 2 ? PciePath::pix : PciePath::pxb;
}

std::string find_physical_device_path(const Gpu& card) {
    std::string path = get_pci_device_path(card);
    if (!card.pci_address.empty() && path.back() != '0' && ::access(path.c_str(), F_OK) != 0)
        path.back() = '0';
    return path;
}

std::size_t count_pci_gpus(std::string_view vendor_id) {
    return std::ranges::count_if(
        os::try_list_directory(pci_devices_directory), [&](const std::string& address) {
            if (read_sysfs_value(pci_devices_directory + address + "/vendor") != vendor_id) return false;
            const std::string class_code = read_sysfs_value(pci_devices_directory + address + "/class");
            return class_code.starts_with("0x03") || class_code.starts_with("0x12");
        });
}

void read_numa_locality(Gpu& card) {
    const std::string device_path = find_physical_device_path(card);
    card.numa_node = text::parse_integer<int>(read_sysfs_value(device_path + "/numa_node")).value_or(-1);
    card.local_cpus = read_sysfs_value(device_path + "/local_cpulist");
}

bool has_fallen_off_bus(const Gpu& card) {
    // The configuration space of an absent device reads as all ones. So does the vendor ID of a working
    // virtual function, but its class code never does.
    constexpr off_t revision_and_class_offset = 8;
    const os::FileDescriptor config_file = os::open_for_reading(get_pci_device_path(card) + "/config");
    if (!config_file) return false;
    std::uint32_t value = 0;
    return ::pread(config_file.get(), &value, sizeof value, revision_and_class_offset) == sizeof value &&
           value == UINT32_MAX;
}

LinkMatrix read_pcie_links(const std::vector<Card>& cards) {
    LinkMatrix links(static_cast<int>(cards.size()));
    std::vector<std::string> directories;
    for (int first = 0; first < links.get_card_count(); ++first) {
        directories.push_back(os::try_read_symlink(find_physical_device_path(cards[first].gpu)).value_or(""));
        for (int second = 0; second < first; ++second) {
            const bool is_same_numa_node = cards[first].gpu.numa_node == cards[second].gpu.numa_node;
            links.set_link(first, second,
                           {compute_pcie_path(directories[first], directories[second], is_same_numa_node)});
        }
    }
    return links;
}

}  // namespace gpualloc::gpu
