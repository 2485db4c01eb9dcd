// The names of jobs' device cgroups.
#include "gpualloc/alloc/job_cgroup_name.hpp"

#include <fmt/format.h>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/system_info.hpp"

namespace gpualloc::alloc {

namespace {

constexpr std::string_view job_cgroup_prefix = "gpualloc_";

}  // namespace

std::string make_job_cgroup_name(std::string_view job_id, int controller_pid) {
    return fmt::format("{}{}_{}_{}", job_cgroup_prefix, os::get_namespace_id(), job_id, controller_pid);
}

std::optional<int> parse_job_cgroup_name(std::string_view name) {
    if (!name.starts_with(job_cgroup_prefix)) return std::nullopt;
    if (!name.substr(job_cgroup_prefix.size()).starts_with(os::get_namespace_id() + "_")) return std::nullopt;
    return text::parse_integer<int>(name.substr(name.rfind('_') + 1));
}

std::optional<int> find_job_cgroup_controller(std::string_view cgroups) {
    for (const std::string_view component : text::split(cgroups, "/\n")) {
        if (const auto controller_pid = parse_job_cgroup_name(component)) return controller_pid;
    }
    return std::nullopt;
}

}  // namespace gpualloc::alloc
