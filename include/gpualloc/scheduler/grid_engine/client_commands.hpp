// Finds the cell's client commands (qstat, qconf) and the variables that they need, and runs them.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "gpualloc/os/subprocess.hpp"
#include "gpualloc/scheduler/grid_engine/spool/spooled_job.hpp"

namespace gpualloc::grid_engine {

struct ClientCommands {
    std::string directory;                 ///< contains the programs; empty if qconf was not found
    std::vector<std::string> environment;  ///< NAME=value: the cell's variables, and SGE_SINGLE_LINE
    /// Who may own the programs, besides root. nullopt skips the trust check, for an unprivileged user who
    /// runs a program from their own PATH.
    std::optional<uid_t> admin_uid = 0;
    bool is_execd_running = false;  ///< set only by find_host_commands
};

/// For commands that an admin types. Uses the directory and variables of this host's execd, as far as the
/// caller can read them, and otherwise the caller's PATH and variables. Returns nullopt if there is neither
/// an execd nor an SGE_ROOT.
std::optional<ClientCommands> find_host_commands();

/// For hooks and job scripts. Uses the directory and variables of the job's shepherd or of execd. A caller
/// that cannot read those uses the job's variables, provided that they name trusted paths.
std::optional<ClientCommands> find_job_commands(const SpooledJob& job);

/// Throws ErrorCode::permission_denied if a user other than root and `admin_uid` can modify or replace the
/// program at `path`. Call it before running any program of Grid Engine as root.
void require_trusted_program(const std::string& path, uid_t admin_uid);

/// Runs the program args[0] from commands.directory, and kills it after `timeout`. Throws like
/// require_trusted_program.
os::SubprocessResult run_client_command(const ClientCommands& commands, std::vector<std::string> args,
                                        std::chrono::milliseconds timeout);

}  // namespace gpualloc::grid_engine
