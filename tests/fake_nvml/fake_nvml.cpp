// A fake of NVIDIA's management library (NVML). It shares no declaration with gpualloc, so that the tests
// detect a wrong struct layout or constant in gpualloc's own declarations.
#include <cstdio>
#include <cstring>

#include "machine.hpp"

#define EXPORT extern "C" __attribute__((visibility("default"))) int

/// Logs the call, and returns from the calling function if the query_code of `device` is not success.
#define RETURN_IF_QUERY_FAILS(device) \
    if (const int code = finish_call(__func__, (device)->query_code)) return code

struct PciInfo {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
};

namespace {

enum : int {
    invalid_argument = 2,
    not_supported = 3,
    no_permission = 4,
    not_found = 6,
    insufficient_size = 7
};
constexpr int driver_not_loaded = 9;

struct ProcessInfo {
    unsigned pid;
    unsigned long long used_memory = 1ULL << 30;
#if DRIVER_VERSION >= 535
    unsigned gpu_instance = ~0U, compute_instance = ~0U;
#endif
#if DRIVER_VERSION == 535
    unsigned long long protected_memory = 0;
#endif
};

/// Returns the first card that satisfies `predicate`, or null. Slices are skipped.
template <class Predicate>
Device* find_card(Predicate predicate) {
    for (Device* device = machine.devices; device < machine.devices + machine.device_count; ++device) {
        if (device->is_slice == 0 && predicate(*device)) return device;
    }
    return nullptr;
}

int copy_string(const char* text, char* output, unsigned size) {
    return std::snprintf(output, size, "%s", text) < static_cast<int>(size) ? 0 : insufficient_size;
}

/// Stores `value` and returns success.
int write_value(unsigned value, unsigned* output) {
    *output = value;
    return 0;
}

int write_pci_info(unsigned domain, unsigned bus, PciInfo* pci) {
    *pci = {.domain = domain, .bus = bus};
    std::snprintf(pci->bus_id, sizeof pci->bus_id, "%08X:%02X:00.0", domain, bus);
    return 0;
}

int write_processes(const Device* device, const NumberList& pids, unsigned* count, ProcessInfo* output) {
    if (device->mig != 0) return no_permission;
    if (device->process_list_code != 0) return device->process_list_code;
    const unsigned capacity = *count;
    *count = pids.size;
    if (capacity < *count) return insufficient_size;
    for (unsigned n = 0; n < *count; ++n) output[n] = {pids.items[n]};
    return 0;
}

}  // namespace

EXPORT nvmlInit_v2() {
    const int code = finish_call(__func__, read_machine_file() ? machine.init_code : driver_not_loaded);
    start_driver();
    return code;
}

EXPORT nvmlShutdown() {
    return finish_call(__func__, 0);
}

EXPORT nvmlSystemGetDriverVersion(char* version, unsigned size) {
    std::snprintf(version, size, "%u.105.08", machine.driver_version);
    return finish_call(__func__, 0);
}

EXPORT nvmlDeviceGetCount_v2(unsigned* count) {
    *count = 0;
    find_card([&](const Device& card) {
        if (!card.is_hidden) ++*count;
        return false;
    });
    return finish_call(__func__, 0);
}

EXPORT nvmlDeviceGetHandleByIndex_v2(unsigned index, Device** device) {
    *device = find_card([&](const Device& card) { return !card.is_hidden && index-- == 0; });
    if (*device != nullptr) open_card(**device);
    return finish_call(__func__, *device != nullptr ? (*device)->handle_code : invalid_argument);
}

EXPORT nvmlDeviceGetHandleByPciBusId_v2(const char* address, Device** device) {
    unsigned domain = 0;
    unsigned bus = 0;
    if (std::sscanf(address, "%x:%x:", &domain, &bus) != 2) return finish_call(__func__, invalid_argument);
    *device = find_card(
        [&](const Device& card) { return !card.is_hidden && card.domain == domain && card.bus == bus; });
    if (*device != nullptr) open_card(**device);
    return finish_call(__func__, *device != nullptr ? (*device)->handle_code : not_found);
}

EXPORT nvmlDeviceGetName(Device* device, char* name, unsigned size) {
    RETURN_IF_QUERY_FAILS(device);
    return copy_string(device->name, name, size);
}

EXPORT nvmlDeviceGetUUID(Device* device, char* uuid, unsigned size) {
    RETURN_IF_QUERY_FAILS(device);
    return copy_string(device->uuid, uuid, size);
}

EXPORT nvmlDeviceGetMinorNumber(Device* device, unsigned* minor_number) {
    RETURN_IF_QUERY_FAILS(device);
    return write_value(device->minor_number, minor_number);
}

EXPORT nvmlDeviceGetMemoryInfo(Device* device, unsigned long long* total_free_used) {
    RETURN_IF_QUERY_FAILS(device);
    if (device->mig != 0) return no_permission;
    if (device->total_mib == 0) return not_supported;
    total_free_used[0] = static_cast<unsigned long long>(device->total_mib) << 20;
    total_free_used[2] = static_cast<unsigned long long>(device->used_mib) << 20;
    total_free_used[1] = total_free_used[0] - total_free_used[2];
    return 0;
}

EXPORT nvmlDeviceGetComputeMode(Device* device, unsigned* mode) {
    RETURN_IF_QUERY_FAILS(device);
    return write_value(device->compute_mode, mode);
}

#if DRIVER_VERSION < 535

EXPORT nvmlDeviceGetPciInfo_v2(Device* device, PciInfo* pci) {
    RETURN_IF_QUERY_FAILS(device);
    return write_pci_info(device->domain, device->bus, pci);
}

EXPORT nvmlDeviceGetComputeRunningProcesses(Device* device, unsigned* count, ProcessInfo* processes) {
    RETURN_IF_QUERY_FAILS(device);
    return write_processes(device, device->pids, count, processes);
}

#else

// gpualloc infers the layout of ProcessInfo from which of the next two functions are exported.
EXPORT nvmlDeviceGetConfComputeMemSizeInfo() {
    return not_supported;
}

#if DRIVER_VERSION > 535
EXPORT nvmlDeviceGetRunningProcessDetailList() {
    return not_supported;
}

struct FieldValue {
    unsigned field_id, scope_id;
    long long timestamp, latency;
    int value_type, code;
    union {
        double double_value;
        unsigned unsigned_value;
    };
};

EXPORT nvmlDeviceGetFieldValues(Device* device, int count, FieldValue* fields) {
    RETURN_IF_QUERY_FAILS(device);
    constexpr unsigned recovery_action_id = 230;
    for (FieldValue* field = fields; field < fields + count; ++field) {
        field->code = field->field_id == recovery_action_id ? 0 : not_supported;
        field->value_type = 1;
        field->unsigned_value = device->recovery_action;
    }
    return 0;
}

struct FabricInfo {
    unsigned char cluster_uuid[16];
    int status;
    unsigned clique_id;
    unsigned char state;
};

EXPORT nvmlDeviceGetGpuFabricInfo(Device* device, FabricInfo* fabric) {
    RETURN_IF_QUERY_FAILS(device);
    *fabric = {.status = device->fabric_status, .state = static_cast<unsigned char>(device->fabric_state)};
    return 0;
}

EXPORT nvmlDeviceGetMPSComputeRunningProcesses_v3(Device* device, unsigned* count, ProcessInfo* processes) {
    RETURN_IF_QUERY_FAILS(device);
    return write_processes(device, device->mps_client_pids, count, processes);
}
#endif

EXPORT nvmlDeviceGetPciInfo_v3(Device* device, PciInfo* pci) {
    RETURN_IF_QUERY_FAILS(device);
    return write_pci_info(device->domain, device->bus, pci);
}

EXPORT nvmlDeviceGetComputeRunningProcesses_v3(Device* device, unsigned* count, ProcessInfo* processes) {
    RETURN_IF_QUERY_FAILS(device);
    return write_processes(device, device->pids, count, processes);
}

EXPORT nvmlDeviceGetRemappedRows(Device* device, unsigned* corrected, unsigned* uncorrected,
                                 unsigned* pending, unsigned* failed) {
    RETURN_IF_QUERY_FAILS(device);
    if (device->mig != 0) return not_supported;
    *corrected = 0;
    *uncorrected = *pending = device->remap_pending;
    return write_value(device->remap_failed, failed);
}

EXPORT nvmlDeviceGetUtilizationRates(Device* device, unsigned* gpu_and_memory) {
    RETURN_IF_QUERY_FAILS(device);
    if (device->mig != 0 || device->is_slice != 0) return not_supported;
    gpu_and_memory[1] = 0;
    return write_value(device->utilisation, gpu_and_memory);
}

EXPORT nvmlDeviceGetPersistenceMode(Device* device, unsigned* enabled) {
    RETURN_IF_QUERY_FAILS(device);
    return write_value(device->persistence, enabled);
}

EXPORT nvmlDeviceGetTopologyCommonAncestor(Device* device, Device* other, unsigned* level) {
    RETURN_IF_QUERY_FAILS(device);
    return other->query_code != 0 ? finish_call(__func__, other->query_code)
                                  : write_value(device->ancestors.items[other->card_index], level);
}

EXPORT nvmlDeviceGetNvLinkState(Device* device, unsigned link, unsigned* active) {
    RETURN_IF_QUERY_FAILS(device);
    if (device->nvlinks.size == 0) return not_supported;
    return link < 18 ? write_value(link < device->nvlinks.size ? 1 : 0, active) : invalid_argument;
}

namespace {

/// Returns the card at the other end of NVLink `link`, or null for an NVSwitch.
const Device* find_remote_card(const Device* device, unsigned link) {
    return find_card([&](const Device& card) { return card.card_index == device->nvlinks.items[link]; });
}

}  // namespace

EXPORT nvmlDeviceGetNvLinkRemotePciInfo_v2(Device* device, unsigned link, PciInfo* pci) {
    RETURN_IF_QUERY_FAILS(device);
    if (link >= device->nvlinks.size) return invalid_argument;
    const Device* remote_card = find_remote_card(device, link);
    return remote_card != nullptr ? write_pci_info(remote_card->domain, remote_card->bus, pci)
                                  : write_pci_info(~0U, 0xff, pci);
}

EXPORT nvmlDeviceGetNvLinkRemoteDeviceType(Device* device, unsigned link, unsigned* type) {
    RETURN_IF_QUERY_FAILS(device);
    if (link >= device->nvlinks.size) return invalid_argument;
    return write_value(find_remote_card(device, link) != nullptr ? 0 : 2, type);
}

EXPORT nvmlDeviceGetMigMode(Device* device, unsigned* current, unsigned* pending) {
    RETURN_IF_QUERY_FAILS(device);
    *pending = device->mig;
    return write_value(device->mig, current);
}

EXPORT nvmlDeviceGetMaxMigDeviceCount(Device* device, unsigned* count) {
    RETURN_IF_QUERY_FAILS(device);
    return write_value(8, count);
}

EXPORT nvmlDeviceGetMigDeviceHandleByIndex(Device* device, unsigned index, Device** slice) {
    RETURN_IF_QUERY_FAILS(device);
    for (*slice = device + 1; *slice < machine.devices + machine.device_count && (*slice)->is_slice != 0;
         ++*slice) {
        if (!(*slice)->is_hidden && index-- == 0) return 0;
    }
    return not_found;
}

EXPORT nvmlDeviceGetGpuInstanceId(Device* device, unsigned* id) {
    RETURN_IF_QUERY_FAILS(device);
    return device->is_slice != 0 ? write_value(device->gpu_instance, id) : not_supported;
}

EXPORT nvmlDeviceGetComputeInstanceId(Device* device, unsigned* id) {
    RETURN_IF_QUERY_FAILS(device);
    return device->is_slice != 0 ? write_value(device->compute_instance, id) : not_supported;
}

#endif
