// Gives a job, or one of its parallel tasks, its GPUs on this host.
#include "gpualloc/scheduler/grid_engine/hooks/job_start.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>
#include <variant>

#include "gpualloc/alloc/allocator.hpp"
#include "gpualloc/alloc/ledger_loader.hpp"
#include "gpualloc/alloc/rejection_message.hpp"
#include "gpualloc/alloc/request_builder.hpp"
#include "gpualloc/base/error.hpp"
#include "gpualloc/base/log.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/gpu/discovery.hpp"
#include "gpualloc/isolation/device_cgroup.hpp"
#include "gpualloc/os/procfs.hpp"
#include "gpualloc/os/system_info.hpp"
#include "gpualloc/scheduler/grid_engine/grid_engine_scheduler.hpp"
#include "gpualloc/scheduler/grid_engine/spool/job_files.hpp"
#include "gpualloc/store/ledger_codec.hpp"

namespace gpualloc::grid_engine {
namespace {

AllocationRequest make_job_start_request(const SpooledJob& job) {
    BatchJob batch_job = make_batch_job(job);
    batch_job.uid = find_owner_uid(job);
    if (job.is_parallel_task) {
        batch_job.has_saved_grant = read_saved_grant(job).has_value();
        // On the master host, the job's own shepherd keeps the grant between tasks.
        if (is_on_master_host(job)) batch_job.liveness_file.clear();
    }
    return alloc::make_hook_request(std::move(batch_job));
}

[[noreturn]] void throw_job_rejection(const Rejection& rejection) {
    const ErrorCode code = rejection.get_error_code();
    const char* hint =
        code == ErrorCode::unsatisfiable ? "; submit it with a smaller request" : "; the job is requeued";
    throw Error(code, alloc::format_rejection(rejection) + hint);
}

/// Waits up to `timeout` for GPUs.
alloc::AllocationResult allocate_with_timeout(alloc::NodeContext& context, const AllocationRequest& request,
                                              std::chrono::milliseconds timeout) {
    alloc::Deadline deadline;
    if (timeout.count() > 0) deadline = std::chrono::steady_clock::now() + timeout;
    return alloc::allocate(context, request, deadline);
}

bool is_temporary_rejection(const alloc::AllocationResult& result) {
    const auto* rejection = std::get_if<Rejection>(&result);
    return rejection && rejection->get_error_code() == ErrorCode::temporarily_unavailable;
}

alloc::Assignment allocate_for_job(alloc::NodeContext& context, GridEngineScheduler& scheduler,
                                   const SpooledJob& job, std::chrono::milliseconds timeout) {
    constexpr std::chrono::milliseconds no_wait{0};
    AllocationRequest request = make_job_start_request(job);
    context.get_state();  // a missing or untrusted state directory is reported before the data file
    const Config config = context.get_config();
    alloc::AllocationResult result =
        allocate_with_timeout(context, request, config.uses_rsmap ? no_wait : timeout);
    if (config.uses_rsmap && is_temporary_rejection(result)) {
        scheduler.allow_substitutes();
        result = allocate_with_timeout(context, request, timeout);
    }

    // If a task fails to start, its launcher waits for a minute and reports no reason. The task therefore
    // gets an empty grant that records the reason.
    if (const auto* rejection = std::get_if<Rejection>(&result); rejection && job.is_parallel_task) {
        request.job_gpus =
            JobGpuRequests{.no_gpu_reason = alloc::format_rejection(*rejection),
                           .is_isolated = should_isolate_job(job, config, rejection->node, false)};
        result = alloc::allocate(context, std::move(request), std::nullopt);
    }
    if (const auto* rejection = std::get_if<Rejection>(&result)) throw_job_rejection(*rejection);
    return std::get<alloc::Assignment>(std::move(result));
}

/// Stores the grant with the job, from where a lost ledger is rebuilt.
void save_grant_with_job(const SpooledJob& job, const alloc::Assignment& assignment) {
    // A GPU can disappear between the wrapper and the prolog. Only the wrapper's copy has its identity.
    const bool has_missing_gpu = assignment.access.granted_gpus != assignment.grant.gpus;
    if (has_missing_gpu) return;
    Ledger ledger = alloc::make_empty_ledger();
    ledger.align_with_node(assignment.node);
    ledger.grants.push_back(assignment.grant);
    write_saved_grant(job, store::format_ledger(ledger));
}

/// If this throws, the job does not start, and its grant ends when the shepherd exits.
void apply_job_assignment(const SpooledJob& job, const alloc::Assignment& assignment) {
    const Grant& grant = assignment.grant;
    if (grant.request_process == job.shepherd) save_grant_with_job(job, assignment);
    if (grant.is_isolated)
        isolation::create_job_cgroup(job.id, job.shepherd, assignment.node, assignment.access.granted_gpus);
    set_job_variables(job, assignment.make_variables());

    const std::string gpus = grant.gpus.empty() ? "no GPU" : "GPU " + text::format_ranges(grant.gpus);
    const std::string reason = grant.no_gpu_reason.empty() ? "" : ": " + grant.no_gpu_reason;
    log::info(fmt::format("job {} of {} has {}{}", job.id, job.owner, gpus, reason));
}

/// Hides every GPU from `task` and denies it access to them. Uses neither the state nor the data file.
void deny_all_gpus(const SpooledJob& task, const GridEngineScheduler& scheduler) {
    const Node node =
        gpu::discover_gpus({.boot_id = os::get_boot_id(), .level = gpu::ProbeLevel::inventory}).node;
    if (should_isolate_job(task, Config{}, node, false))
        isolation::create_job_cgroup(task.id, task.shepherd, node, {});
    gpu::Variables variables = gpu::make_no_device_variables();
    std::ranges::move(scheduler.make_job_variables("-1"), std::back_inserter(variables));
    set_job_variables(task, variables);
}

}  // namespace

alloc::NodeContext open_hook_context(const std::string& directory, alloc::Scheduler& scheduler) {
    return alloc::NodeContext::open({.directory = directory, .is_hook = true}, scheduler, os::get_procfs());
}

std::string start_job(const SpooledJob& job, const std::string& directory,
                      std::chrono::milliseconds timeout) {
    GridEngineScheduler scheduler(job);
    alloc::NodeContext context = open_hook_context(directory, scheduler);
    alloc::Assignment assignment;
    try {
        assignment = allocate_for_job(context, scheduler, job, timeout);
    } catch (const std::exception& error) {
        if (!job.is_parallel_task) throw;
        // The ledger cannot record the reason, but a gpualloc call in the task fails with the same error.
        log::info(fmt::format("a task of job {} has no GPU: {}", job.id, error.what()));
        deny_all_gpus(job, scheduler);
        return error.what();
    }
    apply_job_assignment(job, assignment);

    const std::string& reason = assignment.grant.no_gpu_reason;
    if (reason.empty()) return "";
    return fmt::format("job {} has no GPU: {}; {}", job.id, reason,
                       scheduler.format_submit_hint(context.get_config(), assignment.node));
}

}  // namespace gpualloc::grid_engine
