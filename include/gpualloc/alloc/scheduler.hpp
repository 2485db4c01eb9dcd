// The interface to a batch scheduler. The implementations are in scheduler/.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpualloc/core/allocation_request.hpp"
#include "gpualloc/core/node.hpp"
#include "gpualloc/core/node_config.hpp"
#include "gpualloc/gpu/job_devices.hpp"
#include "gpualloc/gpu/visible_devices.hpp"
#include "gpualloc/os/process_source.hpp"

namespace gpualloc::alloc {

/// A job that has slots on this host, with the evidence from which a lost ledger is rebuilt.
struct RunningJob {
    BatchJob job;
    std::optional<std::string> saved_ledger;  ///< the serialized grant that a hook stored with the job
    /// Without `saved_ledger`, for a job that has started: the values of the device variables in its
    /// environment, most reliable first.
    std::vector<std::string> device_lists;
};

/// The defaults describe a machine without a scheduler.
class Scheduler {
public:
    virtual ~Scheduler() = default;

    /// Called each time that the data file has been loaded.
    virtual void set_config(const Config& /*config*/) {}

    /// False if the caller has been moved out of its job's device cgroup, and so sees all GPUs. `node` has
    /// the caller's GpuStatus::access_denied.
    [[nodiscard]] virtual bool is_caller_in_job_cgroup(const Node& /*node*/) const { return true; }

    /// For a scheduler that assigns GPUs itself, returns those of the caller's job. They replace the node's.
    [[nodiscard]] virtual const gpu::JobDevices* get_job_devices() const { return nullptr; }
    /// For such a scheduler, returns the directory of the job's own ledger.
    [[nodiscard]] virtual std::optional<std::string> get_state_directory() const { return std::nullopt; }

    /// Returns the job that contains the first process of `ancestry`. The process must not be able to forge
    /// the result. BatchJob::uid and has_saved_grant are needed only in a hook's request, and may be unset.
    virtual std::optional<BatchJob> find_job(const os::Ancestry& /*ancestry*/) { return std::nullopt; }

    /// True if the submitter requested a GPU resource, so that the node must be probed. `job` is the hook's
    /// job or a result of find_job, here and below.
    virtual bool has_gpu_resource_request(const BatchJob& /*job*/, const Config& /*config*/) { return false; }

    /// Returns the GPUs that were debited for `job` on this host. Throws if they cannot be determined. May be
    /// called repeatedly, but never under the ledger's lock.
    virtual JobGpuRequests get_gpu_requests(const BatchJob& /*job*/, const Config& /*config*/,
                                            const Node& /*node*/) {
        return {};
    }

    /// Called before each attempt of a hook: kills the remaining processes of jobs that have ended.
    virtual void clean_up_finished_jobs(const Config& /*config*/) {}

    /// Called by hooks. Returns those ids of imported grants that name a job that is not running.
    virtual std::vector<std::string> find_finished_jobs(const std::vector<std::string>& /*imported_ids*/) {
        return {};
    }

    virtual std::vector<RunningJob> list_running_jobs() { return {}; }

    /// Returns the scheduler's own variables for a job whose GPUs are `device_list`.
    [[nodiscard]] virtual gpu::Variables make_job_variables(const std::string& /*device_list*/) const {
        return {};
    }

    /// Tells a user how to submit a job that gets GPUs, as a clause that starts with "submit".
    [[nodiscard]] virtual std::string format_submit_hint(const Config& /*config*/,
                                                         const Node& /*node*/) const {
        return "submit a job that requests GPUs";
    }
};

}  // namespace gpualloc::alloc
