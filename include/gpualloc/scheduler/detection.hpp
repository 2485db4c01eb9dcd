// Selects the Scheduler implementation for the calling process.
#pragma once

#include <memory>

#include "gpualloc/alloc/scheduler.hpp"
#include "gpualloc/os/process_source.hpp"

namespace gpualloc::scheduler {

/// Returns an EnvironmentScheduler if its variables are set and the caller is in no Grid Engine job, and
/// otherwise a GridEngineScheduler. Makes no system call unless those variables are set.
std::unique_ptr<alloc::Scheduler> detect_scheduler(const os::ProcessSource& processes);

}  // namespace gpualloc::scheduler
