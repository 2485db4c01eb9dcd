// Schedulers that assign GPUs themselves and name them in the job's environment: Slurm, PBS, LSF and
// HTCondor.
#include "gpualloc/scheduler/environment_scheduler.hpp"

#include <fmt/format.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <span>
#include <utility>

#include "gpualloc/base/error.hpp"
#include "gpualloc/os/directory.hpp"
#include "gpualloc/os/privileges.hpp"
#include "gpualloc/os/trusted_path.hpp"
#include "gpualloc/store/atomic_file.hpp"

namespace gpualloc::scheduler {
namespace {

struct SchedulerType {
    const char* job_id_variable;
    const char* grant_id;
};

constexpr std::array<SchedulerType, 4> scheduler_types{{{"SLURM_JOB_ID", "slurm-job"},
                                                        {"PBS_JOBID", "pbs-job"},
                                                        {"LSB_JOBID", "lsf-job"},
                                                        {"_CONDOR_SCRATCH_DIR", "htcondor-job"}}};

const SchedulerType* find_scheduler_type() {
    const auto* type = std::ranges::find_if(scheduler_types, [](const SchedulerType& candidate) {
        return !gpu::get_own_variable(candidate.job_id_variable).value_or("").empty();
    });
    return type == scheduler_types.end() ? nullptr : type;
}

/// The elements of an LSF array share one id.
std::string get_job_identity(const SchedulerType& type, const gpu::VariableLookup& get_variable) {
    return get_variable(type.job_id_variable).value_or("") + " " + get_variable("LSB_JOBINDEX").value_or("");
}

/// The process that the scheduler started. Its descendants' device variables may have been narrowed.
struct JobRoot {
    ProcessId process;
    gpu::VariableLookup get_variable = gpu::get_own_variable;
};

JobRoot find_job_root(const SchedulerType& type, const os::ProcessSource& processes) {
    const std::string identity = get_job_identity(type, gpu::get_own_variable);
    const os::Ancestry ancestry = processes.read_ancestry(processes.get_own_pid());
    for (auto index = std::ssize(ancestry) - 1; index > 0; --index) {
        auto environment = processes.read_environment(ancestry[index].id.pid);
        if (!environment) continue;
        gpu::VariableLookup get_variable = [entries = std::move(*environment)](const char* name) {
            return os::find_variable(entries, name);
        };
        if (get_job_identity(type, get_variable) == identity)
            return {ancestry[index].id, std::move(get_variable)};
    }
    return {ancestry.empty() ? ProcessId{} : ancestry.front().id};
}

Vendor detect_job_vendor(const gpu::VariableLookup& get_variable) {
    // By default, Slurm sets the variables of all vendors.
    if (!get_variable("CUDA_VISIBLE_DEVICES") && gpu::find_job_device_list(Vendor::amd, get_variable))
        return Vendor::amd;
    return ::access("/dev/kfd", F_OK) == 0 && ::access("/dev/nvidiactl", F_OK) != 0 ? Vendor::amd
                                                                                    : Vendor::nvidia;
}

/// Returns the paths of the GPU device files that the caller may not open, concatenated. The kernel applies
/// the device cgroup to access(), which does not start the driver.
std::string list_denied_device_files(Vendor vendor) {
    glob_t matches{};
    ::glob(vendor == Vendor::amd ? "/dev/dri/renderD*" : "/dev/nvidia[0-9]*", 0, nullptr, &matches);
    std::string denied_paths;
    for (const char* path : std::span(matches.gl_pathv, matches.gl_pathc)) {
        if (::access(path, R_OK) != 0) denied_paths += path;
    }
    ::globfree(&matches);
    return denied_paths;
}

void create_private_directory(const std::string& path) {
    if (::mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) os::throw_errno("cannot create " + path);
}

/// Uses /tmp, because the processes of one job may have different values of TMPDIR.
std::string create_job_directory(const std::string& key) {
    const std::string user_directory = fmt::format("/tmp/gpualloc-{}", ::getuid());
    create_private_directory(user_directory);
    os::require_trusted(os::check_path_trust(user_directory, {.owners = {::getuid()}}), user_directory,
                        ErrorCode::permission_denied);
    std::string job_directory = fmt::format("{}/{:016x}", user_directory, std::hash<std::string>{}(key));
    create_private_directory(job_directory);
    return job_directory;
}

/// Returns the first list that a process of the job passed, or nullopt if none has.
std::optional<std::string> pin_device_list(const std::string& job_directory,
                                           const std::optional<std::string>& device_list) {
    const os::Directory directory = os::Directory::open(job_directory).value();
    const store::AtomicFile file(directory, "devices", {.max_bytes = std::size_t{1} << 20, .mode = 0600});
    std::optional<std::string> pinned_list;
    file.update([&](const store::AtomicFile::Contents& contents) {
        pinned_list = contents ? contents : device_list;
        return contents ? std::nullopt : device_list;
    });
    return pinned_list;
}

}  // namespace

bool has_scheduler_job_id() {
    return find_scheduler_type() != nullptr;
}

EnvironmentScheduler::EnvironmentScheduler(const os::ProcessSource& processes) {
    os::drop_setgid_permanently();  // the user controls the job's directory
    const SchedulerType& type = *find_scheduler_type();
    const JobRoot root = find_job_root(type, processes);
    devices_.vendor = detect_job_vendor(root.get_variable);
    const std::string denied_files = list_denied_device_files(devices_.vendor);
    devices_.is_renumbered = !denied_files.empty();

    // Two steps of one job can have different GPUs. Under a device cgroup, both can even have the same list.
    auto device_list = gpu::find_job_device_list(devices_.vendor, root.get_variable);
    const std::string directory = create_job_directory(
        fmt::format("{} {} {} {}", type.grant_id, get_job_identity(type, root.get_variable), denied_files,
                    device_list.value_or(fmt::format("{}@{}", root.process.pid, root.process.start_ticks))));
    // At some sites it is the job script or the shell's profile that sets the list.
    if (!device_list)
        device_list =
            pin_device_list(directory, gpu::find_job_device_list(devices_.vendor, gpu::get_own_variable));
    devices_.names = gpu::parse_device_names(device_list.value_or(""));
    job_ = {.id = type.grant_id, .uid = processes.get_own_uid(), .liveness_file = directory};
}

JobGpuRequests EnvironmentScheduler::get_gpu_requests(const BatchJob& /*job*/, const Config& /*config*/,
                                                      const Node& /*node*/) {
    if (devices_.names.empty()) {
        throw Error(
            ErrorCode::unsatisfiable,
            fmt::format("{} is set, and the scheduler gave this job no GPU; request one when you submit it",
                        find_scheduler_type()->job_id_variable));
    }
    return {.requests = {{.amount = {static_cast<int>(devices_.names.size())}}}, .is_specified = true};
}

}  // namespace gpualloc::scheduler
