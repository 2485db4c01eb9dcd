// Queries NVML for the attributes, status and links of one card.
#include "gpualloc/gpu/nvidia/nvml_card_reader.hpp"

#include <algorithm>
#include <string_view>
#include <utility>

#include "gpualloc/gpu/nvidia/driver_files.hpp"
#include "gpualloc/gpu/pci.hpp"
#include "gpualloc/gpu/probe.hpp"

namespace gpualloc::gpu::nvml {
namespace {

/// NVML reports no function number, so it is 0 in the result.
std::string format_nvml_address(const PciInfo& pci_info) {
    return format_pci_address(pci_info.domain, pci_info.bus, pci_info.device, 0);
}

/// Returns "1g.10gb" for "NVIDIA A100-SXM4-80GB MIG 1g.10gb".
std::string parse_mig_profile(const std::string& slice_name) {
    constexpr std::string_view marker = "MIG ";
    const std::size_t offset = slice_name.rfind(marker);
    return offset == std::string::npos ? "" : slice_name.substr(offset + marker.size());
}

}  // namespace

void CardReader::record_fault(ReturnCode code) {
    GpuStatus& status = card_.gpu.status;
    if (!status.is_lost) status.fault = describe_error(code);
    if (code == ReturnCode::gpu_is_lost) status.is_lost = true;
    is_healthy_ = false;
}

bool CardReader::check_optional(ReturnCode code) {
    if (code == ReturnCode::gpu_is_lost || code == ReturnCode::reset_required) record_fault(code);
    return code == ReturnCode::success;
}

bool CardReader::check_required(ReturnCode code) {
    if (code == ReturnCode::success) return true;
    const bool is_unavailable = code == ReturnCode::not_supported || code == ReturnCode::function_not_found ||
                                code == ReturnCode::no_permission;
    if (is_unavailable) return false;
    record_fault(code);
    card_.gpu.status.may_be_lost = code != ReturnCode::gpu_is_lost && code != ReturnCode::reset_required;
    return false;
}

std::string CardReader::read_string(const Function<DeviceHandle, char*, unsigned>& function,
                                    DeviceHandle handle) {
    std::array<char, string_buffer_size + 1> buffer{};
    return check_required(function(handle, buffer.data(), string_buffer_size)) ? buffer.data() : "";
}

Gpu* CardReader::find_slice(const SliceIdentity& identity) const {
    const auto slice = std::ranges::find(card_.slices, identity.uuid, &Gpu::uuid);
    return slice != card_.slices.end() && slice->mig_profile == identity.profile ? &*slice : nullptr;
}

void CardReader::open_by_index(unsigned nvml_index) {
    finish_open(library_.get_handle_by_index(nvml_index, &handle_));
}

void CardReader::open_by_address() {
    finish_open(library_.get_handle_by_address(card_.gpu.pci_address.c_str(), &handle_));
}

void CardReader::finish_open(ReturnCode code) {
    is_healthy_ = code == ReturnCode::success;
    if (is_healthy_) return;
    record_fault(code);
    // CUDA does not enumerate a card that is lost or inaccessible, and does one that only needs a reset.
    GpuStatus& status = card_.gpu.status;
    status.is_lost |= code == ReturnCode::not_found || code == ReturnCode::no_permission;
    status.may_be_lost = !status.is_lost && code != ReturnCode::reset_required;
}

void CardReader::read_identity() {
    uuid_ = read_string(library_.get_uuid, handle_);
    unsigned current_mode = 0;
    unsigned pending_mode = 0;
    const bool has_mig_mode = check_optional(library_.get_mig_mode(handle_, &current_mode, &pending_mode));
    is_partitioned_ = has_mig_mode ? current_mode != 0 : card_.gpu.is_partitioned;

    unsigned max_slice_count = 0;
    if (is_partitioned_) check_required(library_.get_max_slice_count(handle_, &max_slice_count));
    for (unsigned index = 0; index < max_slice_count; ++index) {
        SliceIdentity identity{};
        if (!check_optional(library_.get_slice_handle(handle_, index, &identity.handle))) continue;
        identity.uuid = read_string(library_.get_uuid, identity.handle);
        identity.profile = parse_mig_profile(read_string(library_.get_name, identity.handle));
        if (!identity.uuid.empty()) slice_identities_.push_back(std::move(identity));
    }
}

bool CardReader::matches_identity() const {
    const auto is_known = [&](const SliceIdentity& identity) { return find_slice(identity) != nullptr; };
    // NVML omits a slice that a device cgroup denies, so its absence is not a change.
    const auto is_listed_or_denied = [&](const Gpu& slice) {
        return std::ranges::count(slice_identities_, slice.uuid, &SliceIdentity::uuid) > 0 ||
               nvidia::is_gpu_denied(slice);
    };
    return uuid_ == card_.gpu.uuid && is_partitioned_ == card_.gpu.is_partitioned &&
           std::ranges::all_of(slice_identities_, is_known) &&
           std::ranges::all_of(card_.slices, is_listed_or_denied);
}

void CardReader::read_attributes() {
    Gpu& gpu = card_.gpu;
    if (PciInfo pci_info{}; check_required(library_.get_pci_info(handle_, &pci_info))) {
        // An address from /proc includes the function number, so it is kept unless it is another card's.
        const std::string address = format_nvml_address(pci_info);
        constexpr std::size_t length_without_function = std::string_view("0000:3b:00").size();
        if (!gpu.pci_address.starts_with(address.substr(0, length_without_function))) {
            gpu.pci_address = address;
            read_numa_locality(gpu);
        }
    }
    if (!uuid_.empty()) gpu.uuid = uuid_;
    if (std::string name = read_string(library_.get_name, handle_); !name.empty())
        gpu.model = std::move(name);
    if (unsigned minor_number = 0; check_optional(library_.get_minor_number(handle_, &minor_number))) {
        gpu.device_files = {{nvidia::card_major_number, minor_number}};
    }
    MemoryInfo memory{};
    const ReturnCode memory_code = library_.get_memory_info(handle_, &memory);
    if (check_optional(memory_code)) gpu.memory_mib = bytes_to_mib(memory.total_bytes);
    gpu.has_unified_memory = memory_code == ReturnCode::not_supported && !is_partitioned_;

    gpu.is_partitioned = is_partitioned_;
    card_.slices.clear();
    for (const SliceIdentity& identity : slice_identities_)
        card_.slices.push_back(read_slice_attributes(identity));
}

Gpu CardReader::read_slice_attributes(const SliceIdentity& identity) {
    Gpu slice{.uuid = identity.uuid, .mig_profile = identity.profile};
    if (MemoryInfo memory{}; check_optional(library_.get_memory_info(identity.handle, &memory))) {
        slice.memory_mib = bytes_to_mib(memory.total_bytes);
    }
    unsigned gpu_instance_id = 0;
    unsigned compute_instance_id = 0;
    if (check_optional(library_.get_gpu_instance_id(identity.handle, &gpu_instance_id)) &&
        check_optional(library_.get_compute_instance_id(identity.handle, &compute_instance_id))) {
        slice.device_files = nvidia::read_slice_device_files(card_.gpu, gpu_instance_id, compute_instance_id);
    }
    return slice;
}

void CardReader::read_health() {
    GpuStatus& status = card_.gpu.status;
    if (unsigned mode = 0; check_required(library_.get_compute_mode(handle_, &mode))) {
        status.is_exclusive = mode == compute_mode_exclusive_process;
        if (mode == compute_mode_prohibited) status.fault = "its compute mode is prohibited";
    }

    unsigned correctable_rows = 0;
    unsigned uncorrectable_rows = 0;
    unsigned is_pending = 0;
    unsigned has_failed = 0;
    const ReturnCode code =
        library_.get_remapped_rows(handle_, &correctable_rows, &uncorrectable_rows, &is_pending, &has_failed);
    if (check_optional(code) && has_failed != 0)
        status.fault = "its memory is failing: a row could not be remapped";

    if (std::string fault = read_recovery_fault(); !fault.empty()) status.fault = std::move(fault);
    if (std::string fault = read_fabric_fault(); !fault.empty()) status.fault = std::move(fault);

    if (!is_partitioned_) read_processes(handle_, status);
    for (const SliceIdentity& identity : slice_identities_) {
        if (Gpu* slice = find_slice(identity)) read_processes(identity.handle, slice->status);
    }
}

std::string CardReader::read_recovery_fault() {
    FieldValue field{.field_id = recovery_action_field_id};
    if (!check_optional(library_.get_field_values(handle_, 1, &field)) || !check_optional(field.code))
        return "";
    switch (field.value) {  // an nvmlDeviceGpuRecoveryAction_t
        case 0: return "";
        case 1: return "it needs a reset";
        case 2: return "it needs a reboot of the node";
        case 3: return "it needs its peer-to-peer traffic to be drained";
        case 4: return "it needs to be drained and reset";
        default: return "it needs recovery action " + std::to_string(field.value);
    }
}

std::string CardReader::read_fabric_fault() {
    // A card in MIG mode does not use NVLink. While Fabric Manager is down, the state stays "in progress".
    FabricInfo fabric{};
    if (is_partitioned_ || !check_optional(library_.get_fabric_info(handle_, &fabric))) return "";
    if (fabric.state == fabric_state_in_progress)
        return "it is not registered with the NVSwitch fabric; check nvidia-fabricmanager";
    if (fabric.state != fabric_state_completed) return "";
    if (fabric.status == ReturnCode::success || fabric.status == ReturnCode::not_supported) return "";
    return "its registration with the NVSwitch fabric failed: " + describe_error(fabric.status);
}

ReturnCode CardReader::append_pids(const Library::ProcessListFunction& function, DeviceHandle handle,
                                   std::vector<int>& pids) const {
    constexpr int max_attempts = 4;
    const std::size_t ints_per_record = library_.process_record_bytes / sizeof(int);
    std::vector<int> buffer;
    unsigned record_count = 0;  // NVML reads it as the capacity, and sets it to the number of processes
    ReturnCode code = ReturnCode::insufficient_size;
    for (int attempt = 0; attempt < max_attempts && code == ReturnCode::insufficient_size; ++attempt) {
        record_count = (2 * record_count) + 16;  // more processes may start between two calls
        buffer.resize(record_count * ints_per_record);
        code = function(handle, &record_count, buffer.data());
    }
    if (code != ReturnCode::success) return code;

    const std::size_t end_index = std::min(record_count * ints_per_record, buffer.size());
    for (std::size_t index = 0; index < end_index; index += ints_per_record) {
        if (std::ranges::count(pids, buffer[index]) == 0) pids.push_back(buffer[index]);
    }
    return code;
}

void CardReader::read_processes(DeviceHandle handle, GpuStatus& status) {
    const ReturnCode code = append_pids(library_.get_compute_processes, handle, status.compute_pids);
    if (code == ReturnCode::no_permission && status.fault.empty())
        status.fault = describe_unknown_state("NVML denies this user its list of processes");
    // An MPS client exists only beside a server, which is a compute process.
    if (!check_required(code) || status.compute_pids.empty()) return;
    status.lists_mps_clients =
        check_optional(append_pids(library_.get_mps_clients, handle, status.compute_pids));
}

void CardReader::read_usage() {
    read_device_usage(handle_, card_.gpu.status);
    for (const SliceIdentity& identity : slice_identities_) {
        if (Gpu* slice = find_slice(identity)) read_device_usage(identity.handle, slice->status);
    }
    if (unsigned mode = 0; check_optional(library_.get_persistence_mode(handle_, &mode))) {
        card_.gpu.status.persistence_mode = mode != 0;
    }
}

void CardReader::read_device_usage(DeviceHandle handle, GpuStatus& status) {
    if (UtilisationRates rates{}; check_optional(library_.get_utilisation_rates(handle, &rates))) {
        status.utilisation_percent = static_cast<int>(rates.gpu_percent);
    }
    if (MemoryInfo memory{}; check_optional(library_.get_memory_info(handle, &memory))) {
        status.used_memory_mib = bytes_to_mib(memory.used_bytes);
    }
}

PciePath CardReader::read_pcie_path(const CardReader& other) const {
    unsigned level = 0;  // an nvmlGpuTopologyLevel_t
    if (library_.get_common_ancestor(handle_, other.handle_, &level) != ReturnCode::success)
        return PciePath::unknown;
    switch (level) {
        case 0: return PciePath::board;
        case 10: return PciePath::pix;
        case 20: return PciePath::pxb;
        case 30: return PciePath::phb;
        case 40: return PciePath::node;
        case 50: return PciePath::sys;
        default: return PciePath::unknown;
    }
}

NvLinkPeers CardReader::read_nvlink_peers() const {
    NvLinkPeers peers;
    for (unsigned link = 0; link < max_nvlinks; ++link) {
        unsigned is_active = 0;
        if (library_.get_nvlink_state(handle_, link, &is_active) != ReturnCode::success || is_active == 0)
            continue;
        unsigned remote_type = 0;
        PciInfo pci_info{};
        if (library_.get_nvlink_remote_type(handle_, link, &remote_type) == ReturnCode::success &&
            remote_type == remote_device_type_switch) {
            ++peers.switch_link_count;
        } else if (library_.get_nvlink_remote_pci_info(handle_, link, &pci_info) == ReturnCode::success) {
            peers.pci_addresses.push_back(format_nvml_address(pci_info));
        }
    }
    return peers;
}

}  // namespace gpualloc::gpu::nvml
