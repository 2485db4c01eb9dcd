// The subset of the NVIDIA Management Library (NVML) that gpualloc calls. It is declared here so that the
// build needs no CUDA toolkit. Only the probe process may load the library.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace gpualloc::gpu::nvml {

/// nvmlReturn_t.
enum class ReturnCode : int {
    success = 0,
    not_supported = 3,
    no_permission = 4,
    not_found = 6,
    insufficient_size = 7,
    insufficient_power = 8,
    driver_not_loaded = 9,
    irq_issue = 11,
    function_not_found = 13,
    gpu_is_lost = 15,
    reset_required = 16,
    version_mismatch = 18,
};

/// Returns the text for GpuStatus::fault or a warning.
std::string describe_error(ReturnCode code);

/// nvmlDevice_t.
using DeviceHandle = struct OpaqueDevice*;

/// nvmlPciInfo_t.
struct PciInfo {
    std::array<char, 16> legacy_bus_id;
    unsigned domain;
    unsigned bus;
    unsigned device;
    unsigned device_id;
    unsigned subsystem_id;
    std::array<char, 32> bus_id;
};
static_assert(sizeof(PciInfo) == 68);

/// nvmlMemory_t.
struct MemoryInfo {
    std::uint64_t total_bytes;
    std::uint64_t free_bytes;
    std::uint64_t used_bytes;
};

/// nvmlUtilization_t.
struct UtilisationRates {
    unsigned gpu_percent;
    unsigned memory_percent;
};

/// nvmlFieldValue_t, for a field whose value is an unsigned int.
struct FieldValue {
    unsigned field_id;
    unsigned scope_id;
    std::int64_t timestamp;
    std::int64_t latency_microseconds;
    unsigned value_type;
    ReturnCode code;
    alignas(8) unsigned value;
};
static_assert(sizeof(FieldValue) == 40);

/// nvmlGpuFabricInfo_t.
struct FabricInfo {
    std::array<unsigned char, 16> cluster_uuid;
    ReturnCode status;  ///< valid once `state` is fabric_state_completed
    unsigned clique_id;
    unsigned char state;
};
static_assert(sizeof(FabricInfo) == 28);

constexpr unsigned recovery_action_field_id = 230;
constexpr unsigned fabric_state_in_progress = 2;
constexpr unsigned fabric_state_completed = 3;
constexpr unsigned string_buffer_size = 96;  ///< for a name or a UUID
constexpr unsigned max_nvlinks = 36;
constexpr unsigned compute_mode_prohibited = 2;
constexpr unsigned compute_mode_exclusive_process = 3;
constexpr unsigned remote_device_type_switch = 2;

/// An NVML function. Calling one that an older driver lacks returns function_not_found.
template <class... Arguments>
struct Function {
    void* address = nullptr;

    ReturnCode operator()(Arguments... arguments) const {
        if (address == nullptr) return ReturnCode::function_not_found;
        return reinterpret_cast<ReturnCode (*)(Arguments...)>(address)(arguments...);
    }
};

/// NVML's enums are passed as unsigned.
struct Library {
    Function<> initialize;
    Function<char*, unsigned> get_driver_version;
    Function<unsigned*> get_device_count;
    Function<unsigned, DeviceHandle*> get_handle_by_index;
    Function<const char*, DeviceHandle*> get_handle_by_address;

    Function<DeviceHandle, PciInfo*> get_pci_info;
    Function<DeviceHandle, char*, unsigned> get_name;
    Function<DeviceHandle, char*, unsigned> get_uuid;
    Function<DeviceHandle, unsigned*> get_minor_number;
    Function<DeviceHandle, MemoryInfo*> get_memory_info;

    Function<DeviceHandle, DeviceHandle, unsigned*> get_common_ancestor;
    Function<DeviceHandle, unsigned, unsigned*> get_nvlink_state;
    Function<DeviceHandle, unsigned, PciInfo*> get_nvlink_remote_pci_info;
    Function<DeviceHandle, unsigned, unsigned*> get_nvlink_remote_type;

    /// Outputs: the current and the pending mode.
    Function<DeviceHandle, unsigned*, unsigned*> get_mig_mode;
    Function<DeviceHandle, unsigned*> get_max_slice_count;
    Function<DeviceHandle, unsigned, DeviceHandle*> get_slice_handle;
    Function<DeviceHandle, unsigned*> get_gpu_instance_id;
    Function<DeviceHandle, unsigned*> get_compute_instance_id;

    Function<DeviceHandle, unsigned*> get_compute_mode;
    /// Outputs: correctable rows, uncorrectable rows, whether a remapping is pending, whether one has failed.
    Function<DeviceHandle, unsigned*, unsigned*, unsigned*, unsigned*> get_remapped_rows;
    Function<DeviceHandle, int, FieldValue*> get_field_values;
    Function<DeviceHandle, FabricInfo*> get_fabric_info;
    Function<DeviceHandle, UtilisationRates*> get_utilisation_rates;
    Function<DeviceHandle, unsigned*> get_persistence_mode;
    using ProcessListFunction = Function<DeviceHandle, unsigned*, void*>;
    ProcessListFunction get_compute_processes;
    ProcessListFunction get_mps_clients;
    /// The size of one record in a process list. A record begins with a 32-bit PID.
    std::size_t process_record_bytes = 0;
};

/// Loads `path` into `library`. Returns the loader's error message on failure.
std::optional<std::string> load_library(const std::string& path, Library& library);
/// Returns the major version, or 0 on failure. Requires an initialized library.
int read_driver_version(const Library& library);

}  // namespace gpualloc::gpu::nvml
