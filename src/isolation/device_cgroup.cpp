// Device isolation (FENCE): a cgroup per job that denies the device files of all other GPUs.
#include "gpualloc/isolation/device_cgroup.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <set>
#include <stdexcept>
#include <system_error>
#include <vector>

#include "gpualloc/alloc/job_cgroup_name.hpp"
#include "gpualloc/base/error.hpp"
#include "gpualloc/base/log.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/cgroup.hpp"
#include "gpualloc/os/file_io.hpp"
#include "gpualloc/os/pidfd.hpp"
#include "gpualloc/os/procfs.hpp"
#include "gpualloc/os/subprocess.hpp"

namespace gpualloc::isolation {
namespace {

constexpr std::chrono::milliseconds job_cleanup_timeout{2000};
/// Shorter, because it delays the start of an unrelated job.
constexpr std::chrono::milliseconds stale_cleanup_timeout{200};

constexpr unsigned nvidia_major_number = 195;
/// The higher minor numbers are those of nvidia-modeset and nvidiactl.
constexpr unsigned nvidia_card_minor_count = 254;

bool has_known_device_file(const Node& node) {
    return std::ranges::any_of(node.gpus, [](const Gpu& gpu) { return !gpu.device_files.empty(); });
}

bool has_nvidia_control_file() {
    return ::access("/dev/nvidiactl", F_OK) == 0;
}

/// Returns the device files of the node's GPUs, except those that a granted GPU needs.
std::vector<dev_t> list_denied_devices(const Node& node, const GpuList& granted_gpus) {
    std::set<DeviceFile> files;
    for (const Gpu& gpu : node.gpus) files.insert(gpu.device_files.begin(), gpu.device_files.end());
    const bool has_unknown_files = node.gpus.empty() || std::ranges::any_of(node.gpus, [](const Gpu& gpu) {
                                       return gpu.device_files.empty();
                                   });
    if (has_unknown_files && has_nvidia_control_file()) {
        for (unsigned minor_number = 0; minor_number < nvidia_card_minor_count; ++minor_number)
            files.insert({nvidia_major_number, minor_number});
    }
    for (const int gpu_index : granted_gpus) {
        for (const DeviceFile& file : node.gpus[gpu_index].device_files) files.erase(file);
    }
    std::vector<dev_t> devices;
    devices.reserve(files.size());
    for (const DeviceFile& file : files) devices.push_back(makedev(file.major_number, file.minor_number));
    return devices;
}

os::Cgroup get_process_cgroup(int pid) {
    auto cgroup = os::Cgroup::find_for_process(pid);
    if (!cgroup)
        throw std::runtime_error("neither cgroup v2 nor v1's devices is mounted under /sys/fs/cgroup");
    return std::move(*cgroup);
}

/// Removes the cgroup again if a later operation fails.
void create_cgroup(const os::Cgroup& cgroup, const std::vector<dev_t>& denied_devices,
                   std::optional<int> member_pid) {
    cgroup.create();
    try {
        cgroup.deny_devices(denied_devices);
        if (member_pid) cgroup.add_process(*member_pid);
    } catch (...) {
        static_cast<void>(cgroup.try_remove());
        throw;
    }
}

/// Returns true for this process, for `controller`, and for the descendants of `controller`.
bool is_exempt_process(int pid, ProcessId controller) {
    return pid == ::getpid() ||
           std::ranges::count(os::get_procfs().read_ancestry(pid), controller, &os::ProcessInfo::id) > 0;
}

/// Blocks until the process of `pidfd` exits, or until the caller should list the cgroup again: another
/// process may have forked in the meantime. Without a valid `pidfd`, as before Linux 5.3, it only sleeps.
void wait_for_member_exit(const os::FileDescriptor& pidfd) {
    constexpr std::chrono::milliseconds rescan_interval{20};
    constexpr std::chrono::milliseconds poll_interval{1};
    if (pidfd) {
        os::wait_until_readable({pidfd.get()}, rescan_interval);
    } else {
        os::wait_until_readable({}, poll_interval);
    }
}

/// Kills every process in `cgroup` that is not exempt. Returns false if one is still running after `timeout`,
/// which happens when it is blocked in a driver. The probe then keeps its GPU from other jobs, and
/// remove_stale_cgroups retries.
bool kill_cgroup_processes(const os::Cgroup& cgroup, ProcessId controller,
                           std::chrono::milliseconds timeout) {
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    for (;;) {
        int killed_pid = 0;
        os::FileDescriptor pidfd;
        for (const int pid : cgroup.list_processes()) {
            if (is_exempt_process(pid, controller)) continue;
            // The processes exit concurrently, so one pidfd per round suffices.
            if (killed_pid == 0) pidfd = os::open_pidfd(pid);
            if (::kill(pid, SIGKILL) == 0 && killed_pid == 0) killed_pid = pid;
        }
        if (killed_pid == 0) return true;
        if (std::chrono::steady_clock::now() > deadline) {
            log::info(fmt::format("cgroup {}: PID {} still running {} ms after SIGKILL", cgroup.get_path(),
                                  killed_pid, timeout.count()));
            return false;
        }
        wait_for_member_exit(pidfd);
    }
}

/// Moves the exempt processes to the parent cgroup, and removes `cgroup` once the others have exited.
void remove_cgroup(const os::Cgroup& cgroup, ProcessId controller, std::chrono::milliseconds timeout) {
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    while (!cgroup.try_remove() && std::chrono::steady_clock::now() < deadline) {
        bool has_moved_process = false;
        os::FileDescriptor pidfd;
        for (const int pid : cgroup.list_processes()) {
            if (is_exempt_process(pid, controller)) {
                cgroup.get_parent().add_process(pid);
                has_moved_process = true;
            } else if (!pidfd) {
                pidfd = os::open_pidfd(pid);
            }
        }
        if (!has_moved_process) wait_for_member_exit(pidfd);
    }
}

}  // namespace

bool is_isolation_enabled(const Config& config, const Node& node) {
    if (config.device_isolation) return *config.device_isolation;
    return ::geteuid() == 0 && has_known_device_file(node);
}

bool has_unidentified_devices(const Config& config, const Node& node) {
    // With NVML=none nothing may ever identify them, and --check has not tested cgroups.
    return config.device_isolation.value_or(true) && !config.nvml_library.empty() && ::geteuid() == 0 &&
           !has_known_device_file(node) && has_nvidia_control_file();
}

bool has_all_device_files(const Node& node) {
    std::set<dev_t> present_devices;
    for (const std::string directory : {"/dev/", "/dev/dri/", "/dev/nvidia-caps/"}) {
        for (const std::string& name : os::try_list_directory(directory)) {
            struct stat status{};
            if (::stat((directory + name).c_str(), &status) == 0 && S_ISCHR(status.st_mode))
                present_devices.insert(status.st_rdev);
        }
    }
    return std::ranges::all_of(node.gpus, [&](const Gpu& gpu) {
        return std::ranges::all_of(gpu.device_files, [&](DeviceFile file) {
            return present_devices.contains(makedev(file.major_number, file.minor_number));
        });
    });
}

void create_job_cgroup(const std::string& job_id, ProcessId controller, const Node& node,
                       const GpuList& granted_gpus) {
    try {
        const os::Cgroup current_cgroup = get_process_cgroup(controller.pid);
        const bool is_already_isolated =
            alloc::parse_job_cgroup_name(current_cgroup.get_name()) == controller.pid;
        if (is_already_isolated) return;
        for (const int gpu_index : granted_gpus) {
            if (node.gpus[gpu_index].device_files.empty())
                throw std::runtime_error(fmt::format("the device file of GPU {} is not known", gpu_index));
        }
        create_cgroup(current_cgroup.get_child(alloc::make_job_cgroup_name(job_id, controller.pid)),
                      list_denied_devices(node, granted_gpus), controller.pid);
    } catch (const std::runtime_error& error) {
        throw Error(ErrorCode::state, fmt::format("device isolation (FENCE) failed for job {}: {}; "
                                                  "an admin can run gpualloc --check, or set FENCE=no",
                                                  job_id, error.what()));
    }
}

void remove_job_cgroup(ProcessId controller) {
    const auto cgroup = os::Cgroup::find_for_process(controller.pid);
    if (!cgroup || alloc::parse_job_cgroup_name(cgroup->get_name()) != controller.pid) return;
    kill_cgroup_processes(*cgroup, controller, job_cleanup_timeout);
    // Moving a process out of a cgroup waits for every CPU, which takes ten times as long as the rest of the
    // epilog.
    os::run_detached([&] { remove_cgroup(*cgroup, controller, job_cleanup_timeout); });
}

void remove_stale_cgroups() {
    if (::geteuid() != 0) return;
    auto parent = os::Cgroup::find_for_process(::getpid());
    if (!parent) return;
    const bool is_in_job_cgroup = alloc::parse_job_cgroup_name(parent->get_name()).has_value();
    if (is_in_job_cgroup) parent = parent->get_parent();

    for (const std::string& name : os::try_list_directory(parent->get_path())) {
        const auto controller_pid = alloc::parse_job_cgroup_name(name);
        if (!controller_pid || os::get_procfs().pid_exists(*controller_pid)) continue;
        try {
            const os::Cgroup cgroup = parent->get_child(name);
            if (kill_cgroup_processes(cgroup, {}, stale_cleanup_timeout))
                remove_cgroup(cgroup, {}, stale_cleanup_timeout);
        } catch (const std::system_error& error) {
            log::info(error.what());
        }
    }
}

std::optional<std::string> test_cgroup_support() {
    try {
        const int pid = ::getpid();
        const os::Cgroup cgroup =
            get_process_cgroup(pid).get_child(alloc::make_job_cgroup_name("check", pid));
        create_cgroup(cgroup, {makedev(nvidia_major_number, 0)}, std::nullopt);
        if (!cgroup.try_remove()) return "cannot remove " + cgroup.get_path();
        return std::nullopt;
    } catch (const std::runtime_error& error) {
        return error.what();
    }
}

}  // namespace gpualloc::isolation
