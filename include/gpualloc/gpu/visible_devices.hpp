// Translates GPU indexes to the device lists and environment variables of CUDA, ROCm and container runtimes.
//
// If no GPU is granted, every list is "-1", which hides all GPUs.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gpualloc/core/node.hpp"

namespace gpualloc::gpu {

/// Environment variables as (name, value).
using Variables = std::vector<std::pair<std::string, std::string>>;

/// The GPUs of one process.
struct DeviceAccess {
    GpuList granted_gpus;
    std::optional<GpuList> cgroup_gpus;  ///< all that its device cgroup allows; nullopt if it is not isolated
};

/// Also adds a copy for `apptainer --cleanenv`, which passes on only variables with the prefix APPTAINERENV_.
void add_runtime_variable(Variables& variables, const std::string& name, const std::string& value);

/// The value for CUDA_VISIBLE_DEVICES when no other variable is set with it.
std::string format_device_list(const Node& node, const DeviceAccess& access);
/// The list for a process that also has CUDA_DEVICE_ORDER=PCI_BUS_ID.
std::string format_bus_order_list(const Node& node, const DeviceAccess& access);
/// Throws ErrorCode::unsatisfiable if a UUID is unknown.
std::string format_uuid_list(const Node& node, const DeviceAccess& access);
/// Returns every variable of the node's vendor and of container runtimes.
Variables make_device_variables(const Node& node, const DeviceAccess& access);
/// Returns variables that hide the GPUs of every vendor, for when the node is unknown.
Variables make_no_device_variables();

}  // namespace gpualloc::gpu
