// Finds the cell's client commands (qstat, qconf) and the variables that they need, and runs them.
#include "gpualloc/scheduler/grid_engine/client_commands.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <functional>
#include <stdexcept>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/gpu/job_devices.hpp"
#include "gpualloc/os/procfs.hpp"
#include "gpualloc/os/trusted_path.hpp"
#include "gpualloc/scheduler/grid_engine/daemons.hpp"
#include "gpualloc/scheduler/grid_engine/spool/job_files.hpp"
#include "gpualloc/scheduler/grid_engine/spool/spool_file.hpp"

namespace gpualloc::grid_engine {
namespace {

using VariableLookup = std::function<std::optional<std::string>(const char*)>;

/// Returns the environment for a client command: the variables that select the cell, and nothing else.
std::vector<std::string> make_client_environment(const VariableLookup& get_variable) {
    std::vector<std::string> environment{"SGE_SINGLE_LINE=1"};
    for (const char* name : {"SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "SGE_EXECD_PORT"}) {
        const std::string value = get_variable(name).value_or("");
        const bool is_invalid_port =
            std::string_view(name).ends_with("_PORT") && !text::parse_integer<std::uint16_t>(value);
        if (!value.empty() && !is_invalid_port) environment.push_back(fmt::format("{}={}", name, value));
    }
    return environment;
}

std::optional<std::vector<std::string>> read_daemon_cell_variables(const Daemon& daemon) {
    const auto environment = os::get_procfs().read_environment(daemon.id.pid);
    if (!environment) return std::nullopt;
    return make_client_environment([&](const char* name) { return os::find_variable(*environment, name); });
}

/// Returns the first absolute directory in the colon-separated `search_path` that has qconf, or "".
std::string find_qconf_directory(std::string_view search_path) {
    for (const std::string_view directory : text::split(search_path, ":")) {
        if (directory.starts_with('/') && ::access(fmt::format("{}/qconf", directory).c_str(), X_OK) == 0)
            return std::string(directory);
    }
    return "";
}

/// Without an execd, the admin user is the owner of the cell that the caller's own variables name.
uid_t find_cell_owner() {
    const std::string path = fmt::format("{}/{}", gpu::get_own_variable("SGE_ROOT").value_or(""),
                                         gpu::get_own_variable("SGE_CELL").value_or("default"));
    struct stat status{};
    return ::stat(path.c_str(), &status) == 0 ? status.st_uid : 0;
}

/// Starts at the job's shepherd, or at execd if the job has none on this host.
std::optional<ClientCommands> find_commands_from_daemon(const SpooledJob& job) {
    int pid = job.shepherd.pid;
    if (pid == 0) {
        const auto spool = os::Directory::open(job.spool_path);
        if (spool) pid = read_daemon_pid(*spool, DaemonType::execd, job.admin_uid).value_or(0);
    }
    const DaemonFinder finder(os::get_procfs(), job.admin_uid);
    for (const os::ProcessInfo& process : os::get_procfs().read_ancestry(pid)) {
        const auto daemon = finder.identify_any_daemon(process);
        if (!daemon || !daemon->program_directory) continue;
        auto environment = read_daemon_cell_variables(*daemon);
        if (!environment) return std::nullopt;
        return ClientCommands{*daemon->program_directory, std::move(*environment), job.admin_uid};
    }
    return std::nullopt;
}

bool is_existing_admin_path(const std::string& path, uid_t admin_uid) {
    try {
        return ::access(path.c_str(), F_OK) == 0 &&
               !os::check_path_trust(path, make_admin_trust_policy(admin_uid));
    } catch (const std::runtime_error&) {
        return false;
    }
}

/// The submitter can set these variables, so they must name the admin user's programs and qmaster.
std::optional<ClientCommands> find_commands_from_job_variables(const SpooledJob& job) {
    const auto get_variable = [&](const char* name) { return read_job_variable(job, name); };
    const std::string root = get_variable("SGE_ROOT").value_or("");
    const std::string cell = get_variable("SGE_CELL").value_or("");
    const std::string architecture = get_variable("SGE_ARCH").value_or("");
    if (!root.starts_with('/') || (cell + architecture).find('/') != std::string::npos) return std::nullopt;

    const std::string directory = fmt::format("{}/bin/{}", root, architecture);
    const std::string qmaster_file = fmt::format("{}/{}/common/act_qmaster", root, cell);
    if (!is_existing_admin_path(directory, job.admin_uid) ||
        !is_existing_admin_path(qmaster_file, job.admin_uid))
        return std::nullopt;
    return ClientCommands{directory, make_client_environment(get_variable), job.admin_uid};
}

}  // namespace

std::optional<ClientCommands> find_host_commands() {
    const std::optional<Daemon> execd = DaemonFinder(os::get_procfs()).find_running_execd();
    if (!execd && !gpu::get_own_variable("SGE_ROOT")) return std::nullopt;

    ClientCommands commands{.is_execd_running = execd.has_value()};
    const std::string execd_directory = execd ? execd->program_directory.value_or("") : "";
    commands.directory =
        find_qconf_directory(execd_directory + ':' + gpu::get_own_variable("PATH").value_or(""));

    auto environment = execd ? read_daemon_cell_variables(*execd) : std::nullopt;
    commands.environment =
        environment ? std::move(*environment) : make_client_environment(gpu::get_own_variable);

    if (::getuid() != 0 && ::geteuid() != 0) {
        commands.admin_uid = std::nullopt;
    } else {
        commands.admin_uid = execd && execd->spool ? execd->spool->admin_uid : find_cell_owner();
    }
    return commands;
}

std::optional<ClientCommands> find_job_commands(const SpooledJob& job) {
    if (auto commands = find_commands_from_daemon(job)) return commands;
    return find_commands_from_job_variables(job);
}

void require_trusted_program(const std::string& path, uid_t admin_uid) {
    os::require_trusted(os::check_path_trust(path, make_admin_trust_policy(admin_uid)), path,
                        ErrorCode::permission_denied);
}

os::SubprocessResult run_client_command(const ClientCommands& commands, std::vector<std::string> args,
                                        std::chrono::milliseconds timeout) {
    // The path keeps its symbolic links: Debian's commands are links to one script, which dispatches on $0.
    args.front().insert(0, commands.directory + '/');
    if (commands.admin_uid) require_trusted_program(args.front(), *commands.admin_uid);
    return os::run_program(args, commands.environment, timeout);
}

}  // namespace gpualloc::grid_engine
