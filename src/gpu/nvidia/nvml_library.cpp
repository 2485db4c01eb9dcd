// The subset of the NVIDIA Management Library (NVML) that gpualloc calls.
#include "gpualloc/gpu/nvidia/nvml_library.hpp"

#include <dlfcn.h>

#include "gpualloc/base/strings.hpp"

namespace gpualloc::gpu::nvml {

std::string describe_error(ReturnCode code) {
    switch (code) {
        case ReturnCode::no_permission: return "this user may not open its device file";
        case ReturnCode::not_found: return "NVML does not list it";
        case ReturnCode::insufficient_power: return "its power cables are not properly attached";
        case ReturnCode::driver_not_loaded: return "the driver is not loaded";
        case ReturnCode::irq_issue: return "its interrupts do not work";
        case ReturnCode::function_not_found: return "the library lacks a required NVML function";
        case ReturnCode::gpu_is_lost: return "lost: it has fallen off the bus";
        case ReturnCode::reset_required: return "it needs a reset";
        case ReturnCode::version_mismatch:
            return "the library and the loaded driver are of different versions";
        default: return "NVML error " + std::to_string(static_cast<int>(code));
    }
}

std::optional<std::string> load_library(const std::string& path, Library& library) {
    void* handle = ::dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle == nullptr) return ::dlerror();
    const auto find_symbol = [&](const char* name) { return ::dlsym(handle, name); };

    library = {
        .initialize = {find_symbol("nvmlInit_v2")},
        .get_driver_version = {find_symbol("nvmlSystemGetDriverVersion")},
        .get_device_count = {find_symbol("nvmlDeviceGetCount_v2")},
        .get_handle_by_index = {find_symbol("nvmlDeviceGetHandleByIndex_v2")},
        .get_handle_by_address = {find_symbol("nvmlDeviceGetHandleByPciBusId_v2")},
        .get_pci_info = {find_symbol("nvmlDeviceGetPciInfo_v3")},
        .get_name = {find_symbol("nvmlDeviceGetName")},
        .get_uuid = {find_symbol("nvmlDeviceGetUUID")},
        .get_minor_number = {find_symbol("nvmlDeviceGetMinorNumber")},
        .get_memory_info = {find_symbol("nvmlDeviceGetMemoryInfo")},
        .get_common_ancestor = {find_symbol("nvmlDeviceGetTopologyCommonAncestor")},
        .get_nvlink_state = {find_symbol("nvmlDeviceGetNvLinkState")},
        .get_nvlink_remote_pci_info = {find_symbol("nvmlDeviceGetNvLinkRemotePciInfo_v2")},
        .get_nvlink_remote_type = {find_symbol("nvmlDeviceGetNvLinkRemoteDeviceType")},
        .get_mig_mode = {find_symbol("nvmlDeviceGetMigMode")},
        .get_max_slice_count = {find_symbol("nvmlDeviceGetMaxMigDeviceCount")},
        .get_slice_handle = {find_symbol("nvmlDeviceGetMigDeviceHandleByIndex")},
        .get_gpu_instance_id = {find_symbol("nvmlDeviceGetGpuInstanceId")},
        .get_compute_instance_id = {find_symbol("nvmlDeviceGetComputeInstanceId")},
        .get_compute_mode = {find_symbol("nvmlDeviceGetComputeMode")},
        .get_remapped_rows = {find_symbol("nvmlDeviceGetRemappedRows")},
        .get_field_values = {find_symbol("nvmlDeviceGetFieldValues")},
        .get_fabric_info = {find_symbol("nvmlDeviceGetGpuFabricInfo")},
        .get_utilisation_rates = {find_symbol("nvmlDeviceGetUtilizationRates")},
        .get_persistence_mode = {find_symbol("nvmlDeviceGetPersistenceMode")},
        .get_compute_processes = {find_symbol("nvmlDeviceGetComputeRunningProcesses_v3")},
        .get_mps_clients = {find_symbol("nvmlDeviceGetMPSComputeRunningProcesses_v3")},
        .process_record_bytes = 24,
    };
    if (library.get_pci_info.address == nullptr) {
        // The v2 structure is no larger, and has the domain, bus and device at the same offsets.
        library.get_pci_info = {find_symbol("nvmlDeviceGetPciInfo_v2")};
    }
    if (library.get_compute_processes.address == nullptr) {
        library.get_compute_processes = {find_symbol("nvmlDeviceGetComputeRunningProcesses")};
        library.process_record_bytes = 16;
    } else if (find_symbol("nvmlDeviceGetRunningProcessDetailList") == nullptr &&
               find_symbol("nvmlDeviceGetConfComputeMemSizeInfo") != nullptr) {
        // Early 535 drivers have an extra field in the v3 record. Later ones report it through
        // nvmlDeviceGetRunningProcessDetailList instead.
        library.process_record_bytes = 32;
    }
    return std::nullopt;
}

int read_driver_version(const Library& library) {
    std::array<char, string_buffer_size + 1> buffer{};
    if (library.get_driver_version(buffer.data(), string_buffer_size) != ReturnCode::success) return 0;
    std::string_view version = buffer.data();
    return text::parse_integer<std::uint16_t>(text::consume_until(version, '.')).value_or(0);
}

}  // namespace gpualloc::gpu::nvml
