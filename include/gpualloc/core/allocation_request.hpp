// The input of an allocation. Shells, commands and scheduler hooks all use this one request type.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpualloc/base/process_id.hpp"
#include "gpualloc/core/gpu_request.hpp"
#include "gpualloc/core/ledger.hpp"

namespace gpualloc {

/// The process whose position in the process tree determines which grant encloses a request.
struct Caller {
    unsigned uid = unknown_uid;
    std::vector<ProcessId> ancestry;  ///< the process and its ancestors, nearest first
    int hidden_parent_pid = 0;        ///< the parent of the last of those, if /proc hides it (hidepid)
    std::string job_id;               ///< of the enclosing batch job; empty if there is none
    ProcessMarker marker = no_marker;
    /// Its CUDA_VISIBLE_DEVICES, for Holder::is_tentative. With nullopt, every holder encloses the caller.
    std::optional<std::string> visible_devices;
};

/// A batch job, or one task of a parallel job, on this host.
struct BatchJob {
    std::string id;
    std::string name;  ///< chosen by the submitter
    unsigned uid = unknown_uid;
    ProcessId controller;           ///< the scheduler's process that runs the job or task; pid 0 if none runs
    unsigned job_gid = 0;           ///< see SurvivorSearchKeys
    std::string liveness_file;      ///< keeps the grant between the tasks on a slave host; otherwise empty
    bool is_parallel_task = false;  ///< it shares one grant with the job's other tasks on this host
    bool has_saved_grant = false;   ///< a hook has already served this run of the job on this host
};

/// The GPUs that the batch scheduler has debited for a job on this host.
struct JobGpuRequests {
    std::vector<GpuRequest> requests;  ///< a fraction occurs only as the single element
    bool is_specified = false;         ///< a resource request or the ratio rule applies, even if it yields 0
    std::string no_gpu_reason;         ///< why there are no requests, if the submitter may expect GPUs
    bool is_isolated = false;          ///< the hook will confine the job to a device cgroup
};

enum class RequestSource {
    shell,    ///< the device list is printed, and the process that reads it becomes the holder
    command,  ///< this process becomes the holder and executes a command
    hook,     ///< the batch scheduler is starting a job
};

/// How the allocated GPUs are reported to the caller.
enum class DeviceIdFormat { list, uuids, variables };

struct AllocationRequest {
    RequestSource source = RequestSource::command;
    Caller caller;
    ProcessId request_process;  ///< this gpualloc process; for a hook, the job's controller

    // For shells and commands.
    std::optional<Amount> amount;  ///< nullopt: the enclosing grant if there is one, otherwise one GPU
    GpuFilter filter;
    std::string label;            ///< from --job
    std::vector<Holder> holders;  ///< the primary holder first; empty if no process qualifies
    std::string holder_name;      ///< the primary holder's program
    bool holder_is_subshell = false;
    bool has_explicit_pid = false;  ///< --pid named the primary holder
    DeviceIdFormat id_format = DeviceIdFormat::variables;

    // For hooks, and for callers inside a batch job.
    std::optional<BatchJob> job;
    std::optional<JobGpuRequests> job_gpus;  ///< nullopt: alloc::allocate gets them from the scheduler
};

}  // namespace gpualloc
