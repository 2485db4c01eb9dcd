// The checks of --check that do not depend on a scheduler.
#include "gpualloc/setup/diagnostics.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <set>
#include <utility>

#include "gpualloc/base/shell_quote.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/setup/cgroup_delegation.hpp"
#include "gpualloc/setup/install_plan.hpp"
#include "gpualloc/store/state_directory.hpp"

namespace gpualloc::setup {
namespace {

// An update of a state file needs a lock file and a complete temporary copy.
constexpr std::uint64_t min_available_bytes = std::uint64_t{64} << 10;
constexpr std::uint64_t min_available_inodes = 4;

std::string format_trust_fix(const std::string& path, const os::TrustViolation& violation) {
    // Changing a parent such as /tmp or a home directory would break other programs.
    const bool is_shared_or_owned_by_user =
        (violation.mode & S_ISVTX) != 0 || violation.type == os::TrustViolation::Type::untrusted_owner;
    const bool prefers_other_path = violation.path != path && is_shared_or_owned_by_user;
    return (prefers_other_path ? "use another path, or run " : "") + os::format_violation_fix(violation);
}

void diagnose_trust(const HostState& host, Diagnostics& diagnostics) {
    using Role = UntrustedPath::Role;
    // One directory can make several paths untrusted.
    std::set<std::string> reported_components;
    for (const auto& [role, path, violation] : host.untrusted_paths) {
        if (!reported_components.insert(violation.path).second) continue;
        const std::string reason = os::describe_violation(violation);
        const std::string fix = format_trust_fix(path, violation);
        if (role == Role::binary) {
            diagnostics.add_problem(
                fmt::format("a user can change {}, which root runs: {}", path, reason),
                violation.type == os::TrustViolation::Type::untrusted_owner
                    ? "install gpualloc where only root can write, and run --check from there"
                    : fix);
        } else if (role == Role::hook_directory) {
            diagnostics.add_problem(fmt::format("hooks refuse {}: {}", path, reason), fix);
        } else {
            diagnostics.add_problem(
                fmt::format("a user can change {}, which must be trusted: {}", path, reason), fix);
        }
    }
    for (const std::string& error : host.trust_check_errors)
        diagnostics.skipped_checks.push_back("the owner and mode of a file: " + error);
}

void diagnose_install(const HostState& host, Diagnostics& diagnostics) {
    for (const auto& step : plan_install(host)) {
        std::string problem = step->problem_if_missing();
        if (!problem.empty()) diagnostics.add_problem(std::move(problem), setup_command);
    }
    if (host.is_binary_on_nosuid_mount) {
        diagnostics.add_problem(host.binary_path + " is on a nosuid mount, so users cannot write the ledger",
                                "install it on another file system, or mount this one without nosuid");
    }
    std::vector<std::string> public_paths{store::installed_config_directory, host.data_path};
    public_paths.insert(public_paths.end(), host.launcher_paths.begin(), host.launcher_paths.end());
    for (const std::string& path : public_paths) {
        const FileInfo* file = host.find_file(path);
        if (file && (file->attributes.mode & S_IROTH) == 0)
            diagnostics.add_problem("users cannot read " + path,
                                    "chmod a+rX " + shell::quote_if_needed(path));
    }
}

void diagnose_file_system(const HostState& host, const std::string& path, const FileSystemInfo& file_system,
                          Diagnostics& diagnostics) {
    const std::string quoted_path = shell::quote_if_needed(path);
    if (file_system.is_read_only) {
        diagnostics.add_problem(
            path + " is on a read-only file system, so the state cannot be written",
            fmt::format("remount it read-write; findmnt -T {} shows the mount point", quoted_path));
        return;
    }
    if (path == host.directory && !host.is_directory_writable) {
        diagnostics.add_problem("you cannot write " + path,
                                "have its owner give write permission to all who share the GPUs, with chmod");
    }
    if (file_system.available_bytes.value_or(min_available_bytes) < min_available_bytes) {
        diagnostics.add_problem(
            fmt::format("the file system of {} is full: {} KiB available, expected at least {} KiB", path,
                        *file_system.available_bytes >> 10, min_available_bytes >> 10),
            fmt::format("delete files there; df -h {} shows the usage", quoted_path));
    } else if (file_system.available_inodes.value_or(min_available_inodes) < min_available_inodes) {
        diagnostics.add_problem(
            fmt::format("the file system of {} is full: {} inodes available, expected at least {}", path,
                        *file_system.available_inodes, min_available_inodes),
            fmt::format("delete files there; df -i {} shows the usage", quoted_path));
    }
}

void diagnose_state(const HostState& host, Diagnostics& diagnostics) {
    for (const auto& [path, file_system] : host.state_file_systems)
        diagnose_file_system(host, path, file_system, diagnostics);
    if (!host.is_state_open)
        diagnostics.skipped_checks.emplace_back("the ledger and the drains: the state cannot be opened");
    if (host.ledger_error) {
        std::string fix = "gpualloc --repair";
        if (!host.directory.empty()) fix += " --dir " + shell::quote_if_needed(host.directory);
        if (host.ledger_error->get_code() == ErrorCode::permission_denied)
            fix = "check again as root, outside any container";
        diagnostics.add_problem(host.ledger_error->what(), fix);
    }
    if (host.drains_error)
        diagnostics.add_problem(host.drains_error->what(),
                                "correct that line, or remove the file and drain again");
    if (host.has_hidepid) {
        diagnostics.add_problem(
            "/proc is mounted with hidepid, so users' calls cannot identify their batch job, or detect that "
            "another user's holder has exited",
            "mount -o remount,hidepid=0 /proc, and the same in /etc/fstab");
    }
}

void diagnose_driver(const HostState& host, Diagnostics& diagnostics) {
    const bool expects_driver = !host.config.nvml_library.empty();
    if (!host.driver_warning.empty()) {
        diagnostics.add_problem(host.driver_warning,
                                "make nvidia-smi work, or give NVML= the library's path");
    } else if (host.node.gpus.empty() || (expects_driver && !has_gpu_identities(host.node))) {
        diagnostics.add_problem(
            "no driver shows a GPU",
            "load the driver; to run without one, put GPU=N and NVML=none in the data file");
    }
}

void diagnose_gpus(const HostState& host, Diagnostics& diagnostics) {
    for (const std::string& name : host.config.excluded_gpus) {
        if (find_gpu(host.node, name)) continue;
        diagnostics.add_problem(
            fmt::format("EXCLUDE names {}, which is not a GPU of this node", name),
            fmt::format("correct it in {}; gpualloc --status lists the GPUs", host.data_path));
    }
    // A failure of the whole driver is reported once, and not for each GPU.
    const auto has_first_fault = [&](const Gpu& gpu) {
        return gpu.status.fault == host.node.gpus.front().status.fault;
    };
    const bool is_driver_failure =
        !host.driver_warning.empty() && std::ranges::all_of(host.node.gpus, has_first_fault);
    GpuList non_persistent_gpus;
    for (int index = 0; index < std::ssize(host.node.gpus); ++index) {
        const Gpu& gpu = host.node.gpus[index];
        if (gpu.is_excluded || gpu.drain_reason) continue;
        if (gpu.status.persistence_mode == false && !gpu.is_slice()) non_persistent_gpus.push_back(index);
        if (gpu.status.fault.empty() || is_driver_failure) continue;
        diagnostics.add_problem(
            fmt::format("GPU {} cannot be used: {}", index, gpu.status.fault),
            fmt::format("reset or replace it; until then, gpualloc --drain {} --reason TEXT", index));
    }
    if (non_persistent_gpus.empty()) return;
    diagnostics.add_problem(
        fmt::format("persistence mode is off on GPU {}, so the driver is reinitialised for each call",
                    text::format_ranges(non_persistent_gpus)),
        "systemctl enable --now nvidia-persistenced, or nvidia-smi -pm 1");
}

void diagnose_isolation(const HostState& host, Diagnostics& diagnostics) {
    if (host.config.device_isolation == false) return;
    if (!host.is_caller_root)
        diagnostics.skipped_checks.emplace_back("device isolation (FENCE): only root can test it");
    if (!host.is_isolation_tested) return;

    const std::string alternative = "to run without device isolation, put FENCE=no in the data file";
    if (host.isolation_error) {
        diagnostics.add_problem(
            "no job would start, because device isolation (FENCE) fails: " + *host.isolation_error,
            "mount cgroups writable; " + alternative);
    }
    if (!host.undelegated_unit.empty()) {
        const bool has_drop_in = host.has_file(get_delegation_drop_in_path(host.undelegated_unit));
        diagnostics.add_problem(
            fmt::format(
                "{} lacks Delegate=yes, so systemd can move jobs out of their device cgroups, and onto "
                "the GPUs of other jobs",
                host.undelegated_unit),
            has_drop_in ? "systemctl daemon-reload" : setup_command);
    }
    GpuList gpus_without_device_file = get_allocatable_gpus(host.node);
    std::erase_if(gpus_without_device_file, [&](int index) {
        const Gpu& gpu = host.node.gpus[index];
        return !gpu.device_files.empty() || !gpu.status.fault.empty();
    });
    if (gpus_without_device_file.empty()) return;
    diagnostics.add_problem(
        fmt::format("device isolation (FENCE) fails for GPU {}, whose device file is not known",
                    text::format_ranges(gpus_without_device_file)),
        "load the driver; " + alternative);
}

}  // namespace

void Diagnostics::add_problem(std::string description, std::string fix) {
    problems.push_back({std::move(description), std::move(fix)});
}

Diagnostics diagnose_host(const HostState& host, bool uses_hooks) {
    Diagnostics diagnostics;
    if (host.is_slurm_node) diagnostics.notes.emplace_back(slurm_node_note);
    diagnose_trust(host, diagnostics);
    if (host.directory.empty()) diagnose_install(host, diagnostics);
    diagnose_state(host, diagnostics);
    if (host.config_error) {
        // An untrusted file causes a configuration error too, and diagnose_trust has reported it.
        if (!host.find_untrusted_path(UntrustedPath::Role::configuration))
            diagnostics.add_problem(host.config_error->what(),
                                    "correct the file; man gpualloc-formats has the keys");
        diagnostics.skipped_checks.emplace_back(
            "the GPUs and the scheduler: these checks require a valid, trusted data file");
        return diagnostics;
    }
    diagnose_driver(host, diagnostics);
    diagnose_gpus(host, diagnostics);
    if (uses_hooks) diagnose_isolation(host, diagnostics);
    return diagnostics;
}

}  // namespace gpualloc::setup
