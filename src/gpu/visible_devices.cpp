// Translates GPU indexes to the device lists and environment variables of CUDA, ROCm and container runtimes.
#include "gpualloc/gpu/visible_devices.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <numeric>
#include <string_view>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/strings.hpp"

namespace gpualloc::gpu {
namespace {

// HIP and vLLM treat an empty value like an unset variable, which exposes every GPU.
constexpr const char* no_devices = "-1";
constexpr const char* no_container_devices = "none";

/// The node's GPUs as the runtime of one process enumerates them.
struct VisibleGpus {
    GpuList cards;  ///< a card's position in this list is its index in the runtime
    /// Omits GPUs that are lost or denied, because their runtime index would select another GPU.
    GpuList granted_gpus;
};

VisibleGpus compute_visible_gpus(const Node& node, const DeviceAccess& access) {
    const auto is_accessible = [&](int gpu) {
        const GpuStatus& status = node.gpus[gpu].status;
        if (status.is_lost || status.access_denied) return false;
        return !access.cgroup_gpus || std::ranges::binary_search(*access.cgroup_gpus, gpu);
    };
    std::vector<bool> is_enumerated(node.gpus.size());
    for (int gpu = 0; gpu < std::ssize(node.gpus); ++gpu) {
        if (is_accessible(gpu))
            is_enumerated[node.gpus[gpu].is_slice() ? node.gpus[gpu].card_index : gpu] = true;
    }
    VisibleGpus visible;
    for (int gpu = 0; gpu < std::ssize(node.gpus); ++gpu) {
        if (is_enumerated[gpu]) visible.cards.push_back(gpu);
    }
    std::ranges::copy_if(access.granted_gpus, std::back_inserter(visible.granted_gpus), is_accessible);
    return visible;
}

int get_runtime_index(const VisibleGpus& visible, int gpu) {
    return static_cast<int>(std::ranges::find(visible.cards, gpu) - visible.cards.begin());
}

template <class Device>
std::string join_devices(const std::vector<Device>& devices) {
    return devices.empty() ? no_devices : text::join(devices, ",");
}

std::string join_runtime_indexes(const VisibleGpus& visible) {
    std::vector<int> indexes;
    indexes.reserve(visible.granted_gpus.size());
    for (const int gpu : visible.granted_gpus) indexes.push_back(get_runtime_index(visible, gpu));
    return join_devices(indexes);
}

/// Returns "0,1,...", with one index for each granted GPU.
std::string join_consecutive_indexes(const VisibleGpus& visible) {
    std::vector<int> indexes(visible.granted_gpus.size());
    std::iota(indexes.begin(), indexes.end(), 0);
    return join_devices(indexes);
}

/// `hint` ends the error message if a UUID is unknown.
std::string join_uuids(const Node& node, const VisibleGpus& visible, std::string_view hint) {
    std::vector<std::string> uuids;
    for (const int gpu : visible.granted_gpus) {
        if (node.gpus[gpu].uuid.empty()) {
            throw Error(ErrorCode::unsatisfiable,
                        fmt::format("the UUID of GPU {} is not known; {}", gpu, hint));
        }
        uuids.push_back(node.gpus[gpu].uuid);
    }
    return join_devices(uuids);
}

bool is_mig_visible(const Node& node, const VisibleGpus& visible) {
    return std::ranges::any_of(visible.cards, [&](int card) { return node.gpus[card].is_partitioned; }) ||
           std::ranges::any_of(visible.granted_gpus, [&](int gpu) { return node.gpus[gpu].is_slice(); });
}

/// Ignores cards whose model is unknown.
bool has_mixed_models(const Node& node, const GpuList& cards) {
    std::string_view first_model;
    for (const int card : cards) {
        const std::string& model = node.gpus[card].model;
        if (first_model.empty()) first_model = model;
        if (!model.empty() && model != first_model) return true;
    }
    return false;
}

std::string join_in_bus_order(const Node& node, const VisibleGpus& visible) {
    // An index is ambiguous if it is unknown whether the runtime enumerates an earlier card.
    const bool has_ambiguous_index = std::ranges::any_of(visible.cards, [&](int card) {
        return node.gpus[card].status.may_be_lost && !visible.granted_gpus.empty() &&
               card <= visible.granted_gpus.back();
    });
    if (has_ambiguous_index)
        return join_uuids(node, visible,
                          "a UUID is required while an earlier GPU fails, so see gpualloc --status");
    // If a card in MIG mode is visible, CUDA's indexes are not those of the cards and depend on the driver.
    if (!is_mig_visible(node, visible)) return join_runtime_indexes(visible);
    return join_uuids(
        node, visible,
        "a UUID is required while a GPU in MIG mode is visible, so check NVML= in the data file");
}

/// Docker's daemon starts a container outside the caller's device cgroup, so an index in this list counts all
/// of the node's cards.
std::string join_container_devices(const Node& node, const VisibleGpus& visible) {
    if (visible.granted_gpus.empty()) return no_container_devices;
    const VisibleGpus visible_to_daemon = compute_visible_gpus(node, {.granted_gpus = visible.granted_gpus});
    std::vector<std::string> devices;
    for (const int gpu : visible.granted_gpus) {
        const std::string& uuid = node.gpus[gpu].uuid;
        if (uuid.empty()) {
            devices.push_back(std::to_string(get_runtime_index(visible_to_daemon, gpu)));
        } else if (node.vendor == Vendor::amd) {
            // AMD's container toolkit spells the runtime's GPU-00ab as 0xab.
            devices.push_back("0x" + uuid.substr(std::min(uuid.find_first_not_of("GPU-0"), uuid.size())));
        } else {
            devices.push_back(uuid);
        }
    }
    return text::join(devices, ",");
}

/// Adds the variables that the runtimes of both vendors read.
void add_common_variables(Variables& variables, const std::string& device_list) {
    add_runtime_variable(variables, "CUDA_VISIBLE_DEVICES", device_list);
    add_runtime_variable(variables, "CUDA_DEVICE_ORDER", "PCI_BUS_ID");
    add_runtime_variable(variables, "GPU_DEVICE_ORDINAL", device_list);
}

void add_amd_variables(Variables& variables, const std::string& rocr_list, const std::string& hip_list,
                       const std::string& container_list) {
    add_runtime_variable(variables, "ROCR_VISIBLE_DEVICES", rocr_list);
    add_runtime_variable(variables, "HIP_VISIBLE_DEVICES", hip_list);
    variables.emplace_back("AMD_VISIBLE_DEVICES", container_list);
}

}  // namespace

void add_runtime_variable(Variables& variables, const std::string& name, const std::string& value) {
    variables.emplace_back(name, value);
    variables.emplace_back("APPTAINERENV_" + name, value);
}

std::string format_device_list(const Node& node, const DeviceAccess& access) {
    const VisibleGpus visible = compute_visible_gpus(node, access);
    // Without CUDA_DEVICE_ORDER, CUDA enumerates the fastest model first.
    if (node.vendor == Vendor::nvidia && has_mixed_models(node, visible.cards)) {
        return join_uuids(node, visible,
                          "with mixed GPU models an index alone may select another GPU, so use --format sh");
    }
    return join_in_bus_order(node, visible);
}

std::string format_bus_order_list(const Node& node, const DeviceAccess& access) {
    return join_in_bus_order(node, compute_visible_gpus(node, access));
}

std::string format_uuid_list(const Node& node, const DeviceAccess& access) {
    return join_uuids(node, compute_visible_gpus(node, access), "use another --format");
}

Variables make_device_variables(const Node& node, const DeviceAccess& access) {
    const VisibleGpus visible = compute_visible_gpus(node, access);
    const std::string device_list = join_in_bus_order(node, visible);
    const std::string container_list = join_container_devices(node, visible);
    Variables variables;
    if (node.vendor == Vendor::amd) {
        // ROCR_VISIBLE_DEVICES filters first, and the other variables index into its result.
        const std::string filtered_list = join_consecutive_indexes(visible);
        add_common_variables(variables, filtered_list);
        add_amd_variables(variables, device_list, filtered_list, container_list);
    } else {
        add_common_variables(variables, device_list);
        variables.emplace_back("NVIDIA_VISIBLE_DEVICES", container_list);
    }
    return variables;
}

Variables make_no_device_variables() {
    Variables variables = make_device_variables(Node{.vendor = Vendor::nvidia}, {});
    add_amd_variables(variables, no_devices, no_devices, no_container_devices);
    return variables;
}

}  // namespace gpualloc::gpu
