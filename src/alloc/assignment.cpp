// The result of a successful allocation, and its forms as device lists and environment variables.
#include "gpualloc/alloc/assignment.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <utility>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/file_io.hpp"

namespace gpualloc::alloc {

namespace {

constexpr const char* cuda_devices_variable = "CUDA_VISIBLE_DEVICES";

constexpr const char* apptainer_file_variable = "APPTAINER_ENV_FILE";

/// Lets Apptainer see the list of a step: share/apptainer.env explains how. The user's own file takes
/// precedence, and Apptainer would fail on a missing one.
void add_apptainer_environment_file(gpu::Variables& variables) {
    if (std::getenv(apptainer_file_variable) != nullptr) return;
    const std::string binary_directory =
        os::get_parent_path(os::try_read_symlink("/proc/self/exe").value_or(""));
    std::string path = os::get_parent_path(binary_directory) + "/share/gpualloc/apptainer.env";
    if (::access(path.c_str(), R_OK) == 0) variables.emplace_back(apptainer_file_variable, std::move(path));
}

}  // namespace

std::size_t Assignment::get_gpu_count() const {
    return access.granted_gpus.size();
}

std::string Assignment::format_list() const {
    return job_devices ? job_devices->format_list(access.granted_gpus, gpu::get_own_variable)
                       : gpu::format_device_list(node, access);
}

std::string Assignment::format_uuids() const {
    return job_devices ? job_devices->format_uuids(access.granted_gpus) : gpu::format_uuid_list(node, access);
}

gpu::Variables Assignment::make_variables() const {
    gpu::Variables variables = job_devices
                                   ? job_devices->make_variables(access.granted_gpus, gpu::get_own_variable)
                                   : gpu::make_device_variables(node, access);
    variables.insert(variables.end(), extra_variables.begin(), extra_variables.end());
    if (node.vendor == Vendor::nvidia && get_gpu_count() > 1) add_apptainer_environment_file(variables);
    if (job_scheduler) {
        std::ranges::move(job_scheduler->make_job_variables(gpu::format_bus_order_list(node, access)),
                          std::back_inserter(variables));
    }
    return variables;
}

std::string Assignment::format_visible_devices(DeviceIdFormat format) const {
    if (format == DeviceIdFormat::list) return format_list();
    if (format == DeviceIdFormat::uuids) return format_uuids();
    const gpu::Variables variables = make_variables();
    return std::ranges::find(variables, cuda_devices_variable, &gpu::Variables::value_type::first)->second;
}

Assignment make_assignment(const Grant& grant, const Ledger& ledger, Node node, const Scheduler& scheduler,
                           bool is_in_job) {
    const auto filter_present = [&](GpuList gpus) {
        std::erase_if(gpus, [&](int index) { return index >= std::ssize(node.gpus); });
        return gpus;
    };
    const Grant& root = ledger.get_root_grant(grant);
    gpu::DeviceAccess access{.granted_gpus = filter_present(grant.gpus)};
    if (root.is_isolated && scheduler.is_caller_in_job_cgroup(node))
        access.cgroup_gpus = filter_present(root.gpus);
    return {grant, std::move(node), std::move(access),
            is_in_job || root.is_batch_job() ? &scheduler : nullptr, scheduler.get_job_devices()};
}

}  // namespace gpualloc::alloc
