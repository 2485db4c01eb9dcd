// The ledger in memory: which processes hold which GPUs, and which wait. store/ledger_codec serializes it.
#pragma once

#include <ctime>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/base/process_id.hpp"
#include "gpualloc/base/process_marker.hpp"
#include "gpualloc/core/gpu_request.hpp"
#include "gpualloc/core/node.hpp"

namespace gpualloc {

constexpr unsigned unknown_uid = ~0U;

/// The stored fields that another release wrote, each as " name=value". They are written back unchanged.
using UnknownFields = std::string;

/// How to find the processes that descend from a holder, in addition to the process group and the session
/// that it leads. 0 means not applicable.
struct SurvivorSearchKeys {
    MarkerRange markers;
    int origin_pid = 0;    ///< the process that was given `markers`, if that is not this holder
    int leader_pid = 0;    ///< the earlier holder in whose process group or session this one was found
    unsigned job_gid = 0;  ///< the supplementary group with which the batch scheduler marks the job

    bool operator==(const SurvivorSearchKeys&) const = default;
};

/// A process that keeps a grant alive.
struct Holder {
    ProcessId process;
    SurvivorSearchKeys search_keys;
    bool is_requester = false;  ///< it received the device list, so it may repeat the request or release it
    /// A requester that may not have the device list: it was printed on the terminal, or to a script whose
    /// output this process captures. It holds the grant, but encloses only callers that have the list.
    bool is_tentative = false;
    int thread_id = 0;  ///< the requester's thread; 0 for its main thread
    UnknownFields unknown_fields;

    /// Returns the PID of the process that was given this holder's markers.
    [[nodiscard]] int get_origin_pid() const {
        return search_keys.origin_pid != 0 ? search_keys.origin_pid : process.pid;
    }
    bool operator==(const Holder&) const = default;
};

enum class GrantKind {
    imported,  ///< read from a ledger that a site's own scripts wrote; it has no holder
    hook,      ///< created for a batch job by a scheduler hook
    job,       ///< created for a batch job by its own script, on a node without hooks
    user,      ///< created for a shell or a command
};

/// A set of GPUs assigned to one job, shell or command. It ends when it has no holder and no liveness file.
struct Grant {
    std::string id;         ///< unique within the ledger
    std::string parent_id;  ///< the grant of which this is a step; empty if it was allocated from the node
    GrantKind kind = GrantKind::imported;
    unsigned uid = unknown_uid;
    GpuList gpus;
    int share = shares_per_gpu;  ///< of each GPU
    std::time_t start_time = 0;
    std::vector<Holder> holders;
    std::string liveness_file;       ///< keeps the grant alive while it exists
    bool is_isolated = false;        ///< its processes run in a device cgroup
    std::string label;               ///< from --job, or the id of the batch job
    std::string name;                ///< of the job or program
    GpuFilter filter;                ///< of a shell's request, to recognize a repetition
    ProcessId request_process;       ///< the gpualloc process that created the grant
    bool has_explicit_pid = false;   ///< --pid named the holder, so its existing children are included
    std::string reported_devices;    ///< the CUDA_VISIBLE_DEVICES value that the requester received
    std::string no_gpu_reason;       ///< why a batch job has no GPU
    unsigned next_rank_index = 0;    ///< for --rank without a launcher
    std::optional<int> exit_status;  ///< of a supervised command that has exited; 128 + N for signal N
    ProcessId supervisor;            ///< set once a supervised command has exited and left descendants
    UnknownFields unknown_fields;

    [[nodiscard]] bool is_held_by(ProcessId process) const;
    [[nodiscard]] bool was_requested_by(ProcessId process) const;
    /// True if `process` was already running at the request, and so cannot have inherited the device list.
    [[nodiscard]] bool was_requested_after(ProcessId process) const;
    /// True if `marker` shows that a process descends from one of the holders.
    [[nodiscard]] bool has_marker(ProcessMarker marker) const;
    [[nodiscard]] bool is_batch_job() const { return kind == GrantKind::hook || kind == GrantKind::job; }
    bool operator==(const Grant&) const = default;
};

/// A queued request. It holds no GPUs.
struct Waiter {
    ProcessId process;  ///< the waiting gpualloc process
    std::string id;     ///< of the grant that it will create
    std::string parent_id;
    unsigned uid = unknown_uid;
    std::time_t start_time = 0;
    Amount amount;
    GpuList candidate_gpus;    ///< the parent's GPUs that pass its filter
    bool is_parked = false;    ///< at its last attempt, too few candidates were in service
    std::string wake_address;  ///< of its os::WakeSocket
    UnknownFields unknown_fields;

    bool operator==(const Waiter&) const = default;
};

enum class EndReason {
    freed,     ///< by gpufree
    epilog,    ///< by the scheduler's epilog
    replaced,  ///< its holder made a different request
    reaped,    ///< its holders were found dead, at an unknown time after they exited
    rebooted,  ///< it was created in an earlier boot
    exited,    ///< its supervised command and all descendants have exited
};

struct EndedGrant {
    Grant grant;
    EndReason reason = EndReason::freed;
};

struct Ledger {
    std::string boot_id;
    std::string namespace_id;  ///< the namespaces in which its ProcessIds are valid
    int gpu_count = 0;  ///< at the last discovery; a granted GPU that has disappeared has a higher index
    std::vector<std::string> gpu_ids;  ///< Gpu::id by index
    /// By index, how many grants have ended other than by exit status 0 or a release. A change invalidates
    /// the GPU's cached health, so that a broken GPU cannot fail one job after another.
    std::vector<unsigned> abnormal_end_counts;
    std::vector<Grant> grants;             ///< a parent precedes its steps
    std::vector<Waiter> waiters;           ///< in order of arrival
    std::vector<EndedGrant> ended_grants;  ///< since the ledger was read; appended to the history on commit
    UnknownFields unknown_fields;

    [[nodiscard]] const Grant* find_grant(std::string_view id) const;
    [[nodiscard]] Grant* find_grant(std::string_view id);
    [[nodiscard]] const Waiter* find_waiter(ProcessId process) const;
    /// Returns the ancestor of `grant` that was allocated from the node, which may be `grant` itself.
    [[nodiscard]] const Grant& get_root_grant(const Grant& grant) const;
    [[nodiscard]] GpuList get_granted_gpus() const;

    /// Appends `grant`. If its id is in use, adds a numeric suffix.
    Grant& add_grant(Grant grant);
    /// Removes grants. Their steps and waiters move to the nearest remaining ancestor, or to the node.
    void end_grants(const std::vector<std::string>& ids, EndReason reason, std::time_t now);
    /// Renumbers the granted GPUs by identity, so that the ledger's indexes are those of `node`.
    void align_with_node(const Node& node);
};

}  // namespace gpualloc
