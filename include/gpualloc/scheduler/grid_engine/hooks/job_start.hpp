// Gives a job, or one of its parallel tasks, its GPUs on this host. The prolog and the wrapper share this.
#pragma once

#include <chrono>
#include <string>

#include "gpualloc/alloc/node_context.hpp"
#include "gpualloc/scheduler/grid_engine/spool/spooled_job.hpp"

namespace gpualloc::grid_engine {

/// How long a hook waits for GPUs before the job is requeued.
constexpr std::chrono::seconds hook_wait_timeout{10};

/// Opens this host's context with the trust check for hooks. `directory` is the value of --dir, or empty.
alloc::NodeContext open_hook_context(const std::string& directory, alloc::Scheduler& scheduler);

/// Allocates the job's GPUs or joins its existing grant, isolates the job, and sets its variables. Waits up
/// to `timeout` for GPUs. Returns a message if the job has no GPU although the submitter may expect one, and
/// otherwise an empty string.
///
/// Throws if the job must not start. A parallel task for which allocation fails starts without GPUs instead.
std::string start_job(const SpooledJob& job, const std::string& directory, std::chrono::milliseconds timeout);

}  // namespace gpualloc::grid_engine
