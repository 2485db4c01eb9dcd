// Recognizes gpualloc in a prolog or epilog setting, and disables it for one job.
#pragma once

#include <string>
#include <string_view>

#include "gpualloc/scheduler/grid_engine/spool/spooled_job.hpp"

namespace gpualloc::grid_engine {

/// Returns true if `command` is "[user@]/any/path/gpualloc ... --`hook_name` ...", or the same with gpufree.
/// `hook_name` is "prolog" or "epilog".
bool is_our_hook(std::string_view command, std::string_view hook_name);

/// Returns true if the job's shepherd will run `gpualloc --prolog` directly.
bool runs_our_prolog(const SpooledJob& job);

/// Returns false if a prolog or epilog might fail to start, which would put the queue in the error state: on
/// a terminal, under low resource limits, or with a very large environment.
bool can_run_hooks(const SpooledJob& job);

/// Disables the job's "prolog" or "epilog" if it is gpualloc. A site's own hook is not changed.
void disable_our_hook(const SpooledJob& job, const std::string& hook_name);
/// Does that for both hooks.
void disable_our_hooks(const SpooledJob& job);

/// Makes this binary the job's prolog, and disables its epilog. For a job that must not start. Returns false
/// if the binary's path cannot be used in that setting.
bool replace_hooks_with_our_prolog(const SpooledJob& job);

}  // namespace gpualloc::grid_engine
