// Queries NVML for the attributes, status and links of one card.
#pragma once

#include <string>
#include <vector>

#include "gpualloc/gpu/inventory.hpp"
#include "gpualloc/gpu/nvidia/nvml_library.hpp"

namespace gpualloc::gpu::nvml {

/// The remote ends of a card's active NVLinks.
struct NvLinkPeers {
    std::vector<std::string> pci_addresses;  ///< one entry per link that does not end at an NVSwitch
    int switch_link_count = 0;
};

/// Call an open function first, then read_identity, and then any of the others. A failed query sets the
/// card's fault.
class CardReader {
public:
    /// Keeps references to both. `card` has the values from the cache or /proc, and is updated in place.
    CardReader(const Library& library, Card& card) : library_(library), card_(card) {}

    void open_by_index(unsigned nvml_index);
    void open_by_address();

    /// Queries only what can change without changing the cache key: the UUID, the MIG mode and the slices.
    /// Does not copy them to the card.
    void read_identity();
    /// Returns true if the card already has the values that read_identity found.
    [[nodiscard]] bool matches_identity() const;

    void read_attributes();
    void read_health();
    void read_usage();

    /// False until the card is opened, and after a failure that may have left its data incomplete.
    [[nodiscard]] bool is_healthy() const { return is_healthy_; }

    [[nodiscard]] PciePath read_pcie_path(const CardReader& other) const;
    [[nodiscard]] NvLinkPeers read_nvlink_peers() const;

private:
    struct SliceIdentity {
        DeviceHandle handle;
        std::string uuid;
        std::string profile;
    };

    void finish_open(ReturnCode code);
    void record_fault(ReturnCode code);
    /// For a query that healthy cards reject with various codes. Returns true on success. Records a fault
    /// only for gpu_is_lost and reset_required.
    bool check_optional(ReturnCode code);
    /// Returns true on success. Records a fault unless `code` is not_supported, function_not_found or
    /// no_permission.
    bool check_required(ReturnCode code);
    /// Returns an empty string on failure.
    std::string read_string(const Function<DeviceHandle, char*, unsigned>& function, DeviceHandle handle);
    Gpu read_slice_attributes(const SliceIdentity& identity);
    /// Each returns the text for GpuStatus::fault, or an empty string.
    std::string read_recovery_fault();
    std::string read_fabric_fault();
    /// Appends the PIDs that `function` lists.
    ReturnCode append_pids(const Library::ProcessListFunction& function, DeviceHandle handle,
                           std::vector<int>& pids) const;
    void read_processes(DeviceHandle handle, GpuStatus& status);
    void read_device_usage(DeviceHandle handle, GpuStatus& status);
    /// Returns the card's slice with the same UUID and profile, or null.
    [[nodiscard]] Gpu* find_slice(const SliceIdentity& identity) const;

    const Library& library_;
    Card& card_;
    DeviceHandle handle_ = nullptr;
    bool is_healthy_ = false;

    // The results of read_identity.
    std::string uuid_;
    bool is_partitioned_ = false;
    std::vector<SliceIdentity> slice_identities_;
};

}  // namespace gpualloc::gpu::nvml
