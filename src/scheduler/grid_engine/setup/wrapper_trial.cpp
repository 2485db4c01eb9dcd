// Runs the installed shepherd wrapper as execd does, to prove that it starts.
#include "gpualloc/scheduler/grid_engine/setup/wrapper_trial.hpp"

#include <fmt/format.h>

#include <chrono>
#include <vector>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/subprocess.hpp"
#include "gpualloc/scheduler/grid_engine/spool/job_lookup.hpp"

namespace gpualloc::grid_engine {

std::optional<std::string> find_wrapper_start_error(const std::string& path) {
    constexpr std::chrono::seconds timeout{20};
    for (const std::string_view execd_args : {"", " -bg"}) {
        // The wrapper would start the job in its working directory.
        const std::string script = fmt::format("cd / && exec \"$0\"{}", execd_args);
        const os::SubprocessResult result = os::run_program({"/bin/sh", "-c", script, path}, {}, timeout);
        if (result.output.find(no_wrapper_job_message) != std::string::npos) continue;
        return fmt::format("no job would start, because {}{} fails: {}", path, execd_args,
                           result.timed_out ? "timed out" : text::trim(result.output));
    }
    return std::nullopt;
}

}  // namespace gpualloc::grid_engine
