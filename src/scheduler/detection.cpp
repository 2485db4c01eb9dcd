// Selects the Scheduler implementation for the calling process.
#include "gpualloc/scheduler/detection.hpp"

#include "gpualloc/base/error.hpp"
#include "gpualloc/scheduler/environment_scheduler.hpp"
#include "gpualloc/scheduler/grid_engine/grid_engine_scheduler.hpp"
#include "gpualloc/scheduler/grid_engine/spool/job_lookup.hpp"

namespace gpualloc::scheduler {
namespace {

bool is_in_grid_engine_job(const os::ProcessSource& processes) {
    try {
        return grid_engine::find_enclosing_job(processes.read_ancestry(processes.get_own_pid())).has_value();
    } catch (const Error&) {
        return true;  // A shepherd is an ancestor. A command that needs the job gets this error again.
    }
}

}  // namespace

std::unique_ptr<alloc::Scheduler> detect_scheduler(const os::ProcessSource& processes) {
    // A Grid Engine job can inherit another scheduler's variables through qsub -V.
    if (has_scheduler_job_id() && !is_in_grid_engine_job(processes))
        return std::make_unique<EnvironmentScheduler>(processes);
    return std::make_unique<grid_engine::GridEngineScheduler>();
}

}  // namespace gpualloc::scheduler
