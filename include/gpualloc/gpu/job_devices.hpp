// The GPUs that another scheduler has assigned to a job, and the variables that select a subset of them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gpualloc/core/node.hpp"
#include "gpualloc/gpu/visible_devices.hpp"

namespace gpualloc::gpu {

/// Returns the value of a variable in one process's environment, or nullopt if it is not set.
using VariableLookup = std::function<std::optional<std::string>(const char* name)>;

/// Each GpuList below contains indexes into `names`.
struct JobDevices {
    Vendor vendor = Vendor::nvidia;
    std::vector<std::string> names;  ///< indexes or UUIDs, as the scheduler wrote them
    bool is_renumbered = false;      ///< a device cgroup hides some of the node's GPUs from the job

    /// The value for CUDA_VISIBLE_DEVICES in the environment of `get_variable`.
    [[nodiscard]] std::string format_list(const GpuList& gpus, const VariableLookup& get_variable) const;
    /// Throws ErrorCode::unsatisfiable if `names` are indexes.
    [[nodiscard]] std::string format_uuids(const GpuList& gpus) const;
    /// Overrides every device variable in the environment of `get_variable`.
    [[nodiscard]] Variables make_variables(const GpuList& gpus, const VariableLookup& get_variable) const;
};

/// Returns the job's device list, or nullopt if no variable has one.
std::optional<std::string> find_job_device_list(Vendor vendor, const VariableLookup& get_variable);

/// Returns the distinct entries before the first invalid one, where CUDA stops reading too.
std::vector<std::string> parse_device_names(const std::string& device_list);

/// The VariableLookup of this process.
std::optional<std::string> get_own_variable(const char* name);

}  // namespace gpualloc::gpu
