// Delegate=yes for the systemd service that runs the scheduler's daemon.
#include "gpualloc/setup/cgroup_delegation.hpp"

#include <fmt/format.h>

#include <chrono>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/file_io.hpp"
#include "gpualloc/os/procfs.hpp"
#include "gpualloc/os/subprocess.hpp"
#include "gpualloc/setup/file_steps.hpp"
#include "gpualloc/setup/host_inspection.hpp"

namespace gpualloc::setup {
namespace {

/// Returns the system service in `cgroups`, the contents of /proc/PID/cgroup, or an empty string.
std::string find_service_unit(std::string_view cgroups) {
    for (const std::string_view line : text::split(cgroups, "\n")) {
        if (line.ends_with(".service") && line.find("/user.slice/") == std::string_view::npos)
            return os::get_base_name(line);
    }
    return "";
}

}  // namespace

std::string get_delegation_drop_in_path(const std::string& unit) {
    return fmt::format("/etc/systemd/system/{}.d/gpualloc.conf", unit);
}

void inspect_cgroup_delegation(HostState& host, int daemon_pid) {
    constexpr std::chrono::seconds systemctl_timeout{20};
    if (!host.is_isolation_tested || !host.is_booted_with_systemd) return;
    const std::string unit = find_service_unit(os::get_procfs().read_cgroups(daemon_pid).value_or(""));
    if (unit.empty()) return;
    const os::SubprocessResult result =
        os::run_program({"/bin/systemctl", "show", "--property=Delegate", "--", unit}, {}, systemctl_timeout);
    if (text::trim(result.output) == "Delegate=yes") return;
    host.undelegated_unit = unit;
    const std::string path = get_delegation_drop_in_path(unit);
    inspect_text_file(host, path);
    if (const auto attributes = read_file_attributes(os::get_parent_path(path)))
        host.files[os::get_parent_path(path)].attributes = *attributes;
}

void plan_cgroup_delegation(const HostState& host, SetupSteps& steps, std::vector<std::string>& notes) {
    const std::string& unit = host.undelegated_unit;
    if (unit.empty()) return;
    notes.push_back(fmt::format("{} gets Delegate=yes only after you run systemctl daemon-reload", unit));
    const std::string path = get_delegation_drop_in_path(unit);
    if (host.has_file(path)) return;
    const std::string directory = os::get_parent_path(path);
    if (!host.has_file(directory)) add_step<CreateDirectoryStep>(steps, {directory});
    add_step<WriteFileStep>(steps, {.path = path,
                                    .contents = "# Written by gpualloc --setup.\n[Service]\nDelegate=yes\n",
                                    .description = fmt::format("write {}, which sets Delegate=yes", path)});
}

}  // namespace gpualloc::setup
