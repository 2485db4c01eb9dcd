// Recognizes gpualloc in a prolog or epilog setting, and disables it for one job.
#include "gpualloc/scheduler/grid_engine/hooks/hook_command.hpp"

#include <algorithm>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/file_io.hpp"
#include "gpualloc/scheduler/grid_engine/spool/shepherd_input.hpp"
#include "gpualloc/scheduler/grid_engine/spool/spool_file.hpp"

namespace gpualloc::grid_engine {

bool is_our_hook(std::string_view command, std::string_view hook_name) {
    const std::vector<std::string_view> args = text::split(command);
    if (args.empty()) return false;
    const std::string program_name = os::get_base_name(args.front());
    const std::string option = std::string("--").append(hook_name);
    return (program_name == "gpualloc" || program_name == "gpufree") && std::ranges::count(args, option) > 0;
}

bool runs_our_prolog(const SpooledJob& job) {
    const SpoolFile config(job.directory, "config", job.admin_uid);
    return is_our_hook(get_unique_value(config.get_contents(), "prolog").value_or(""), "prolog");
}

bool can_run_hooks(const SpooledJob& job) {
    if (job.is_interactive) return false;
    const auto environment_status = job.directory.stat_file("environment");
    if (!environment_status) return false;
    const SpoolFile config(job.directory, "config", job.admin_uid);
    return limits_allow_hooks(config.get_contents(), environment_status->st_size);
}

void disable_our_hook(const SpooledJob& job, const std::string& hook_name) {
    const SpoolFile config(job.directory, "config", job.admin_uid);
    const std::vector<std::string_view> commands = get_config_values(config.get_contents(), hook_name);
    if (!commands.empty() && is_our_hook(commands.back(), hook_name))
        append_to_spool_file(job.directory, "config", hook_name + "=none\n", job.admin_uid);
}

void disable_our_hooks(const SpooledJob& job) {
    disable_our_hook(job, "prolog");
    disable_our_hook(job, "epilog");
}

bool replace_hooks_with_our_prolog(const SpooledJob& job) {
    const std::string path = os::try_read_symlink("/proc/self/exe").value_or("");
    if (path.empty() || path.find_first_of(" \t\n$@") != std::string::npos) return false;
    append_to_spool_file(job.directory, "config", "prolog=root@" + path + " --prolog\nepilog=none\n",
                         job.admin_uid);
    return true;
}

}  // namespace gpualloc::grid_engine
