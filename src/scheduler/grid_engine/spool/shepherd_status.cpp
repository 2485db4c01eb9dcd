// The files from which execd reads a shepherd's status.
#include "gpualloc/scheduler/grid_engine/spool/shepherd_status.hpp"

#include <fmt/format.h>
#include <sys/prctl.h>

#include <system_error>

#include "gpualloc/base/escaping.hpp"
#include "gpualloc/scheduler/grid_engine/daemons.hpp"
#include "gpualloc/scheduler/grid_engine/spool/spool_file.hpp"

namespace gpualloc::grid_engine {

void write_provisional_status(const SpooledJob& job, int exit_code) {
    // A restarted execd finds its shepherds by process name.
    ::prctl(PR_SET_NAME, get_daemon_name(DaemonType::shepherd));
    replace_spool_file(job.directory, "exit_status", fmt::format("{}\n", exit_code), job.admin_uid);
    replace_spool_file(job.directory, "pid", fmt::format("{}\n", job.shepherd.pid), job.admin_uid);
}

void clear_provisional_status(const SpooledJob& job) {
    remove_spool_file(job.directory, "exit_status", job.admin_uid);
}

void write_failure_status(const SpooledJob& job, int exit_code, std::string_view message) {
    // execd reads one line of `error` into a fixed buffer, without a bounds check.
    constexpr std::size_t max_message_bytes = 900;
    const std::string line =
        fmt::format("gpualloc: {}\n", text::escape_unprintable(message.substr(0, max_message_bytes)));
    try {
        replace_spool_file(job.directory, "exit_status", fmt::format("{}\n", exit_code), job.admin_uid);
        replace_spool_file(job.directory, "error", line, job.admin_uid);
    } catch (const std::system_error&) {
        return;  // The exit code and syslog still report the failure.
    }
}

}  // namespace gpualloc::grid_engine
