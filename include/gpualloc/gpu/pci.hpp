// PCI addresses, and a card's position in the PCIe hierarchy according to sysfs. Vendor-independent.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/gpu/inventory.hpp"

namespace gpualloc::gpu {

/// Formats an address as sysfs does: 0000:3b:00.0.
std::string format_pci_address(unsigned domain, unsigned bus, unsigned device, unsigned function);

/// Orders addresses numerically. Plain string comparison would misplace a domain of five digits.
bool precedes_in_bus_order(const std::string& first_address, const std::string& second_address);

/// Classifies the path between two cards from their directories under /sys/devices, which name the bridges
/// above each card.
PciePath compute_pcie_path(std::string_view first_directory, std::string_view second_directory,
                           bool is_same_numa_node);

/// Returns the card's directory in sysfs. KFD numbers the partitions of an AMD card as functions that do not
/// exist; for those, returns the directory of function 0.
std::string find_physical_device_path(const Gpu& card);

constexpr std::string_view amd_pci_vendor_id = "0x1002";
constexpr std::string_view nvidia_pci_vendor_id = "0x10de";
/// Counts a vendor's display controllers and accelerators, whether or not they have a driver.
std::size_t count_pci_gpus(std::string_view vendor_id);

/// Sets the card's NUMA node and local CPUs from sysfs. A value that sysfs lacks becomes unknown.
void read_numa_locality(Gpu& card);

/// Returns true if sysfs lists the card but it does not respond on the bus. Does not call the card's driver.
bool has_fallen_off_bus(const Gpu& card);

/// Returns the PCIe paths between `cards`, whose NUMA nodes must already be set.
LinkMatrix read_pcie_links(const std::vector<Card>& cards);

}  // namespace gpualloc::gpu
