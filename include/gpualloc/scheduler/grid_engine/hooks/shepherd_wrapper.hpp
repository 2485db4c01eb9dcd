// The wrapper (--shepherd) that execd runs as its shepherd_cmd on every host. It also serves parallel tasks
// and interactive jobs, for which a prolog does not run or is unsafe.
#pragma once

#include <string>
#include <vector>

namespace gpualloc::grid_engine {

/// Allocates the GPUs of the job in the working directory. Then executes `next_args`, a site's own wrapper,
/// or sge_shepherd if that is empty, with the `scheduler_args` that execd passed. `directory` is the value of
/// --dir, or empty. After an exception, the process must exit with get_shepherd_exit_code.
[[noreturn]] void run_shepherd_wrapper(const std::string& directory, std::vector<std::string> next_args,
                                       const std::vector<std::string>& scheduler_args);

/// Returns the command that execd would run if there were no shepherd_cmd. Throws ErrorCode::usage unless
/// execd, with its spool owned by `admin_uid`, is an ancestor of this process.
std::vector<std::string> find_shepherd_command(unsigned admin_uid);

}  // namespace gpualloc::grid_engine
