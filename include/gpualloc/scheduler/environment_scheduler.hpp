// Schedulers that assign GPUs themselves and name them in the job's environment: Slurm, PBS, LSF and
// HTCondor.
#pragma once

#include <optional>
#include <string>

#include "gpualloc/alloc/scheduler.hpp"

namespace gpualloc::scheduler {

/// True if the job id variable of one of these schedulers is set.
bool has_scheduler_job_id();

/// Treats the job's GPUs as a node of their own, with a ledger that is private to the job. One grant covers
/// all of them, and each request is a step of it.
class EnvironmentScheduler : public alloc::Scheduler {
public:
    /// Requires has_scheduler_job_id(). Creates the job's state directory.
    explicit EnvironmentScheduler(const os::ProcessSource& processes);

    [[nodiscard]] const gpu::JobDevices* get_job_devices() const override { return &devices_; }
    [[nodiscard]] std::optional<std::string> get_state_directory() const override {
        return job_.liveness_file;
    }
    std::optional<BatchJob> find_job(const os::Ancestry& /*ancestry*/) override { return job_; }
    /// Throws ErrorCode::unsatisfiable if the job has no GPU.
    JobGpuRequests get_gpu_requests(const BatchJob& job, const Config& config, const Node& node) override;

private:
    BatchJob job_;
    gpu::JobDevices devices_;
};

}  // namespace gpualloc::scheduler
