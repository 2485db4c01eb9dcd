// The Scheduler for Grid Engine. It reads jobs from execd's spool, and runs qstat only for a job record in an
// unknown format.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gpualloc/alloc/scheduler.hpp"
#include "gpualloc/scheduler/grid_engine/job_resources.hpp"
#include "gpualloc/scheduler/grid_engine/spool/spooled_job.hpp"

namespace gpualloc::grid_engine {

/// Returns SGE_GPU and SGE_HGR_gpu for a comma-separated `device_list`, which is "-1" for no GPU.
gpu::Variables make_sge_variables(const std::string& device_list);

/// Returns true if a hook must put `job` in a device cgroup. Throws ErrorCode::config if FENCE=yes cannot be
/// enforced.
bool should_isolate_job(const SpooledJob& job, const Config& config, const Node& node, bool has_gpus);

class GridEngineScheduler : public alloc::Scheduler {
public:
    /// For shells, commands and admins. Makes no system call. Lists the jobs of all running daemons.
    GridEngineScheduler() = default;
    /// For a hook of `hook_job`, to which it keeps a reference. Lists the jobs in the spool of that job.
    explicit GridEngineScheduler(const SpooledJob& hook_job)
        : hook_job_(&hook_job), spool_path_(hook_job.spool_path) {}
    /// For the load sensor. Lists the jobs in `spool_path`.
    explicit GridEngineScheduler(std::string spool_path) : spool_path_(std::move(spool_path)) {}

    /// Makes later calls of get_gpu_requests accept other GPUs than the RSMAP ids of the hook's job.
    void allow_substitutes() { allows_substitutes_ = true; }

    void set_config(const Config& config) override;
    [[nodiscard]] bool is_caller_in_job_cgroup(const Node& node) const override;
    std::optional<BatchJob> find_job(const os::Ancestry& ancestry) override;
    bool has_gpu_resource_request(const BatchJob& job, const Config& config) override;
    JobGpuRequests get_gpu_requests(const BatchJob& job, const Config& config, const Node& node) override;
    void clean_up_finished_jobs(const Config& config) override;
    std::vector<std::string> find_finished_jobs(const std::vector<std::string>& imported_ids) override;
    std::vector<alloc::RunningJob> list_running_jobs() override;
    [[nodiscard]] gpu::Variables make_job_variables(const std::string& device_list) const override;
    [[nodiscard]] std::string format_submit_hint(const Config& config, const Node& node) const override;

private:
    /// Reads them once, because that may run qstat.
    const JobResources& get_job_resources(const BatchJob& job, const Config& config);
    [[nodiscard]] std::vector<SpooledJob> list_spooled_jobs() const;

    const SpooledJob* hook_job_ = nullptr;
    std::string spool_path_;                     ///< empty: the spools of all running daemons
    std::optional<SpooledJob> caller_job_;       ///< the last result of find_job, outside a hook
    std::optional<JobResources> job_resources_;  ///< of `hook_job_`, or else of `caller_job_`
    std::vector<std::string> resource_names_;    ///< from the data file
    bool allows_substitutes_ = false;
};

}  // namespace gpualloc::grid_engine
