// Reads the files that NVIDIA's kernel driver provides in /proc and /dev.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/gpu/inventory.hpp"

namespace gpualloc::gpu::nvidia {

/// The major number of /dev/nvidiaN.
constexpr unsigned card_major_number = 195;

/// Parses the model, UUID and device file from a card's `information` file. A missing value stays unknown.
/// Returns nullopt if the driver is configured to exclude the card, in which case no tool enumerates it.
std::optional<Gpu> parse_card_information(std::string_view information);

/// Returns the major number of `driver_name` from the contents of /proc/devices.
std::optional<unsigned> parse_major_number(std::string_view proc_devices, std::string_view driver_name);

/// Sets GpuStatus::has_cuda_client from the names in /proc/driver/nvidia-uvm/gpus, where the kernel lists
/// each card that a CUDA process has initialized. A name that belongs to no known card may be any card's.
void apply_cuda_client_names(const std::vector<std::string>& names, std::vector<Card>& cards);

// These functions do not call into the driver, so they cannot hang.

/// Returns the cards' PCI addresses in bus order, including those that a device cgroup denies.
std::vector<std::string> list_card_addresses();
/// Returns a value that changes when a card is added, removed or rebound, or a MIG instance is created or
/// destroyed.
std::string read_driver_generation(const std::vector<std::string>& addresses);
/// Calls apply_cuda_client_names, if the kernel provides the directory.
void mark_cuda_clients(std::vector<Card>& cards);
/// Returns true if a device cgroup denies this process the card or slice.
bool is_gpu_denied(const Gpu& gpu);
/// Returns true if a device cgroup denies this process any card or slice, even one that is in no inventory.
bool is_any_device_denied();

// These functions can hang, so only the probe process may call them.

Inventory read_proc_inventory(const std::vector<std::string>& addresses);
/// Returns the device files of `card`, followed by those of the slice's GPU instance and compute instance.
std::vector<DeviceFile> read_slice_device_files(const Gpu& card, unsigned gpu_instance_id,
                                                unsigned compute_instance_id);

}  // namespace gpualloc::gpu::nvidia
