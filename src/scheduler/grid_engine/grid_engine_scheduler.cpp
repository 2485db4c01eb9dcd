// The Scheduler for Grid Engine.
#include "gpualloc/scheduler/grid_engine/grid_engine_scheduler.hpp"

#include <algorithm>
#include <cctype>
#include <iterator>
#include <stdexcept>

#include "gpualloc/alloc/job_cgroup_name.hpp"
#include "gpualloc/base/error.hpp"
#include "gpualloc/isolation/device_cgroup.hpp"
#include "gpualloc/os/procfs.hpp"
#include "gpualloc/scheduler/grid_engine/daemons.hpp"
#include "gpualloc/scheduler/grid_engine/job_id.hpp"
#include "gpualloc/scheduler/grid_engine/job_query.hpp"
#include "gpualloc/scheduler/grid_engine/resource_rules.hpp"
#include "gpualloc/scheduler/grid_engine/spool/job_files.hpp"
#include "gpualloc/scheduler/grid_engine/spool/job_lookup.hpp"

namespace gpualloc::grid_engine {
namespace {

/// Open Cluster Scheduler sets SGE_HGR_ to the ids of a parallel job's last host on every host, so the
/// variable is used only if execd's record lacks the resource.
std::vector<std::string> find_host_rsmap_ids(const SpooledJob& job, const JobResources& resources,
                                             const std::string& resource_name) {
    const auto granted =
        std::ranges::find(resources.granted_resources, resource_name, &GrantedResource::name);
    if (granted != resources.granted_resources.end()) return granted->rsmap_ids;
    const bool is_granted_elsewhere =
        job.record && std::ranges::any_of(job.record->granted_resources, [&](const GrantedResource& other) {
            return other.name == resource_name && other.host != "global";
        });
    return is_granted_elsewhere ? std::vector<std::string>() : read_rsmap_ids(job, resource_name);
}

JobGpuRequests compute_hook_requests(const SpooledJob& job, const JobResources& resources,
                                     const Config& config, const Node& node) {
    RsmapIds rsmap_ids;
    if (config.uses_rsmap) {
        for (const Resource& resource : config.resources)
            rsmap_ids[resource.name] = find_host_rsmap_ids(job, resources, resource.name);
    }
    try {
        return compute_job_requests(config, node, resources, rsmap_ids);
    } catch (const Error& error) {
        if (!job.is_parallel_task) throw;
        return {.no_gpu_reason = error.what()};
    }
}

bool is_shell_variable_suffix(const std::string& name) {
    return std::ranges::all_of(name,
                               [](unsigned char byte) { return std::isalnum(byte) != 0 || byte == '_'; });
}

alloc::RunningJob make_running_job(const SpooledJob& job) {
    alloc::RunningJob running_job{.job = make_batch_job(job), .saved_ledger = read_saved_grant(job)};
    if (running_job.saved_ledger) return running_job;

    // Until the job has started, its variables are the submitter's, and not those that a site's prolog set.
    const bool has_started = job.shepherd.pid != 0 && job.directory.stat_file("job_pid");
    if (!has_started) return running_job;
    running_job.job.uid = find_owner_uid(job);
    for (const char* name : {"SGE_GPU", "SGE_HGR_gpu", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"}) {
        if (auto value = read_job_variable(job, name)) running_job.device_lists.push_back(std::move(*value));
    }
    return running_job;
}

}  // namespace

gpu::Variables make_sge_variables(const std::string& device_list) {
    std::string space_separated_list = device_list;
    std::ranges::replace(space_separated_list, ',', ' ');
    return {{"SGE_GPU", device_list}, {"SGE_HGR_gpu", std::move(space_separated_list)}};
}

bool should_isolate_job(const SpooledJob& job, const Config& config, const Node& node, bool has_gpus) {
    const bool is_enabled = isolation::is_isolation_enabled(config, node) ||
                            (!has_gpus && isolation::has_unidentified_devices(config, node));
    if (!is_enabled || !gets_systemd_scope(job)) return is_enabled;
    // Outside the cgroup, device numbers that count from 0 would select the GPUs of other jobs.
    if (!config.device_isolation) return false;
    throw Error(ErrorCode::config,
                "FENCE=yes, but the scheduler moves each job to a systemd scope, out of its device cgroup; "
                "add ENABLE_SYSTEMD=false to execd_params, or remove FENCE= from the data file");
}

void GridEngineScheduler::set_config(const Config& config) {
    resource_names_.clear();
    std::ranges::transform(config.resources, std::back_inserter(resource_names_), &Resource::name);
}

bool GridEngineScheduler::is_caller_in_job_cgroup(const Node& node) const {
    // A hook computes the variables of the job, and not its own.
    if (hook_job_ || std::ranges::any_of(node.gpus, [](const Gpu& gpu) { return gpu.status.access_denied; }))
        return true;
    const auto cgroups = os::get_procfs().read_cgroups(os::get_procfs().get_own_pid());
    if (!cgroups || alloc::find_job_cgroup_controller(*cgroups)) return true;
    // In a container, the path may not show the job's cgroup, and /dev may lack the denied files.
    return !isolation::has_all_device_files(node);
}

std::optional<BatchJob> GridEngineScheduler::find_job(const os::Ancestry& ancestry) {
    std::optional<SpooledJob> job = find_enclosing_job(ancestry);
    if (!job) return std::nullopt;
    BatchJob batch_job = make_batch_job(*job);
    // A hook that rebuilds the ledger looks up the jobs of other processes, which must not replace its own.
    if (!hook_job_) {
        caller_job_ = std::move(job);
        job_resources_.reset();
    }
    return batch_job;
}

bool GridEngineScheduler::has_gpu_resource_request(const BatchJob& job, const Config& config) {
    return !get_job_resources(job, config).requests.empty();
}

JobGpuRequests GridEngineScheduler::get_gpu_requests(const BatchJob& job, const Config& config,
                                                     const Node& node) {
    const JobResources& resources = get_job_resources(job, config);
    if (hook_job_) {
        JobGpuRequests job_gpus = compute_hook_requests(*hook_job_, resources, config, node);
        if (allows_substitutes_) allow_rsmap_substitutes(node, job_gpus);
        job_gpus.is_isolated = should_isolate_job(*hook_job_, config, node, !job_gpus.requests.empty());
        return job_gpus;
    }
    // A job script controls its SGE_HGR_ variables, so they must not select GPUs.
    Config config_without_rsmap = config;
    config_without_rsmap.uses_rsmap = false;
    return compute_job_requests(config_without_rsmap, node, resources, {});
}

void GridEngineScheduler::clean_up_finished_jobs(const Config& config) {
    if (config.device_isolation.value_or(true)) isolation::remove_stale_cgroups();
}

std::vector<std::string> GridEngineScheduler::find_finished_jobs(
    const std::vector<std::string>& imported_ids) {
    std::vector<std::string> running_ids;
    for (const SpooledJob& job : list_spooled_jobs()) {
        // An imported grant with the id of the job that is starting is from an earlier run of that job.
        const bool is_starting = hook_job_ && !hook_job_->is_parallel_task && job.id == hook_job_->id;
        if (!is_starting) running_ids.push_back(job.id);
    }
    std::vector<std::string> finished_ids;
    std::ranges::copy_if(imported_ids, std::back_inserter(finished_ids),
                         [&](const std::string& id) { return is_finished_job(id, running_ids); });
    return finished_ids;
}

std::vector<alloc::RunningJob> GridEngineScheduler::list_running_jobs() {
    std::vector<alloc::RunningJob> running_jobs;
    std::ranges::transform(list_spooled_jobs(), std::back_inserter(running_jobs), make_running_job);
    return running_jobs;
}

gpu::Variables GridEngineScheduler::make_job_variables(const std::string& device_list) const {
    gpu::Variables variables = make_sge_variables(device_list);
    const std::string space_separated_list = variables.back().second;
    for (const std::string& name : resource_names_) {
        if (name != "gpu" && is_shell_variable_suffix(name))
            variables.emplace_back("SGE_HGR_" + name, space_separated_list);
    }
    return variables;
}

std::string GridEngineScheduler::format_submit_hint(const Config& config, const Node& node) const {
    return format_qsub_hint(config, node);
}

const JobResources& GridEngineScheduler::get_job_resources(const BatchJob& job, const Config& config) {
    const SpooledJob* spooled_job = caller_job_ ? &*caller_job_ : hook_job_;
    if (!spooled_job || spooled_job->id != job.id)
        throw std::logic_error("job " + job.id +
                               " is neither the hook's job nor the last result of find_job");
    if (!job_resources_) {
        set_config(config);
        // A job that cannot get a GPU must start even if qstat is denied or the qmaster is down.
        const bool needs_request = !config.uses_ratio_rule() && config.default_request == 0;
        job_resources_ = needs_request && is_known_to_lack_requests(*spooled_job, resource_names_)
                             ? JobResources{}
                             : read_job_resources(*spooled_job, resource_names_);
    }
    return *job_resources_;
}

std::vector<SpooledJob> GridEngineScheduler::list_spooled_jobs() const {
    if (!spool_path_.empty()) return list_jobs_in_spool(spool_path_);
    std::vector<SpooledJob> jobs;
    for (const std::string& spool_path : DaemonFinder(os::get_procfs()).list_spool_paths())
        std::ranges::move(list_jobs_in_spool(spool_path), std::back_inserter(jobs));
    return jobs;
}

}  // namespace gpualloc::grid_engine
