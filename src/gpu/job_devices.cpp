// The GPUs that another scheduler has assigned to a job, and the variables that select a subset of them.
#include "gpualloc/gpu/job_devices.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/escaping.hpp"
#include "gpualloc/base/strings.hpp"

namespace gpualloc::gpu {
namespace {

bool is_uuid_name(std::string_view name) {
    return name.starts_with("GPU-") || name.starts_with("MIG-");
}

std::string join_selected_names(const std::vector<std::string>& names, const GpuList& gpus) {
    std::vector<std::string> selected_names;
    for (const int index : gpus) selected_names.push_back(names.at(index));
    return text::join(selected_names, ",");
}

}  // namespace

std::string JobDevices::format_list(const GpuList& gpus, const VariableLookup& get_variable) const {
    const auto rocr_list = vendor == Vendor::amd ? get_variable("ROCR_VISIBLE_DEVICES") : std::nullopt;
    if (!rocr_list) return join_selected_names(names, gpus);
    // ROCR_VISIBLE_DEVICES filters first, and the list indexes into its result.
    const std::vector<std::string> visible_names = parse_device_names(*rocr_list);
    std::vector<int> positions;
    for (const int index : gpus) {
        const auto name = std::ranges::find(visible_names, names.at(index));
        if (name == visible_names.end()) {
            throw Error(ErrorCode::usage, "ROCR_VISIBLE_DEVICES hides GPU " + names.at(index) +
                                              "; use gpualloc -- CMD, or --format sh");
        }
        positions.push_back(static_cast<int>(name - visible_names.begin()));
    }
    return text::join(positions, ",");
}

std::string JobDevices::format_uuids(const GpuList& gpus) const {
    if (std::ranges::all_of(names, is_uuid_name)) return join_selected_names(names, gpus);
    throw Error(
        ErrorCode::unsatisfiable,
        "the scheduler named this job's GPUs by number, so their UUIDs are not known; use nvidia-smi -L");
}

Variables JobDevices::make_variables(const GpuList& gpus, const VariableLookup& get_variable) const {
    const std::string name_list = join_selected_names(names, gpus);
    std::vector<int> positions(gpus.size());
    std::iota(positions.begin(), positions.end(), 0);
    const bool is_amd = vendor == Vendor::amd;
    const std::string runtime_list = is_amd ? text::join(positions, ",") : name_list;

    Variables variables;
    add_runtime_variable(variables, "CUDA_VISIBLE_DEVICES", runtime_list);
    add_runtime_variable(variables, "GPU_DEVICE_ORDINAL", runtime_list);
    if (is_amd || get_variable("ROCR_VISIBLE_DEVICES"))
        add_runtime_variable(variables, "ROCR_VISIBLE_DEVICES", name_list);
    if (is_amd) add_runtime_variable(variables, "HIP_VISIBLE_DEVICES", runtime_list);
    // A container daemon runs outside the job's cgroup, where a renumbered index is another job's GPU. A
    // runtime that the job has been set up for runs inside it.
    const char* container_variable = is_amd ? "AMD_VISIBLE_DEVICES" : "NVIDIA_VISIBLE_DEVICES";
    if (!is_renumbered || is_uuid_name(name_list) || get_variable(container_variable))
        variables.emplace_back(container_variable, name_list);
    return variables;
}

std::optional<std::string> find_job_device_list(Vendor vendor, const VariableLookup& get_variable) {
    if (vendor == Vendor::amd) {
        for (const char* name : {"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"}) {
            if (auto device_list = get_variable(name)) return device_list;
        }
    }
    return get_variable("CUDA_VISIBLE_DEVICES");
}

std::vector<std::string> parse_device_names(const std::string& device_list) {
    std::vector<std::string> names;
    for (const std::string_view name : text::split(device_list, ", ")) {
        const bool is_index_or_uuid = text::parse_integer<unsigned>(name) || is_uuid_name(name);
        if (!is_index_or_uuid || name != text::percent_encode(name) || std::ssize(names) == max_gpus) break;
        if (std::ranges::count(names, name) == 0) names.emplace_back(name);
    }
    return names;
}

std::optional<std::string> get_own_variable(const char* name) {
    const char* value = std::getenv(name);
    return value ? std::optional<std::string>(value) : std::nullopt;
}

}  // namespace gpualloc::gpu
