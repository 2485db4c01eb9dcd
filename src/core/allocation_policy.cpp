// Decides a request against a ledger: reuse a grant, replace it, create one, queue the request, or reject it.
#include "gpualloc/core/allocation_policy.hpp"

#include <algorithm>
#include <cctype>
#include <utility>

#include "gpualloc/core/grant_tree.hpp"
#include "gpualloc/core/job_grant.hpp"
#include "gpualloc/core/marker_sequence.hpp"

namespace gpualloc {

namespace {

/// Returns the shell that receives the device list; no process for a command.
ProcessId get_requester(const AllocationRequest& request) {
    return request.source == RequestSource::shell ? request.holders.front().process : ProcessId{};
}

/// A request without an amount or filter accepts any grant that the caller already has.
bool is_unconstrained(const AllocationRequest& request) {
    return !request.amount && request.filter == GpuFilter{};
}

/// Applies the defaults, and translates --devices, which counts from 0 inside a device cgroup, to node
/// indexes.
GpuRequest resolve_gpu_request(const Ledger& ledger, const AllocationRequest& request) {
    GpuRequest resolved{request.amount.value_or(Amount{}), request.filter};
    const Grant* enclosing_grant =
        resolved.filter.devices.empty() ? nullptr : find_enclosing_grant(ledger, request.caller);
    if (!enclosing_grant) return resolved;
    const Grant& root = ledger.get_root_grant(*enclosing_grant);
    if (!root.is_isolated) return resolved;

    constexpr int nonexistent_gpu_offset = 4 * max_gpus;
    for (int& index : resolved.filter.devices) {
        index = index < std::ssize(root.gpus) ? root.gpus[index] : index + nonexistent_gpu_offset;
    }
    return resolved;
}

/// Returns an id such as bash-4711. It is one word for a shell and for awk, and starts with a letter, unlike
/// the id of a batch job.
std::string make_grant_id(std::string_view program, int pid) {
    constexpr std::size_t max_prefix_length = 15;
    std::string prefix;
    for (const char character : program.substr(0, max_prefix_length)) {
        const auto byte = static_cast<unsigned char>(character);
        const bool is_valid_inside = std::isdigit(byte) != 0 || character == '.' || character == '_';
        if (std::isalpha(byte) != 0 || (!prefix.empty() && is_valid_inside)) prefix += character;
    }
    return (prefix.empty() ? "pid" : prefix) + "-" + std::to_string(pid);
}

/// In a batch job without a GPU resource request, a grant from the node is named after the job. If the
/// script's own shell requested it, it lasts as long as the job. Subshells and commands may run concurrently,
/// so their grants end with them.
void attach_to_job(Grant& grant, const AllocationRequest& request) {
    const Grant job_grant = make_job_grant(*request.job, GrantKind::job, grant.start_time);
    grant.id = job_grant.id;
    grant.name = job_grant.name;
    if (request.source == RequestSource::shell && !request.holder_is_subshell) {
        grant.holders.insert(grant.holders.end(), job_grant.holders.begin(), job_grant.holders.end());
    }
}

/// Returns the processes that may still use `previous_grant` when its requester makes a new request: those
/// that it started since, and other scripts that received the device list through the same pipe.
std::vector<Holder> get_remaining_holders(const Grant& previous_grant, const AllocationRequest& request,
                                          const RuntimeState& runtime) {
    std::vector<Holder> remaining = runtime.users_of_previous_grant;
    for (const Holder& holder : previous_grant.holders) {
        const bool is_ancestor = std::ranges::count(request.caller.ancestry, holder.process) > 0;
        const bool is_listed = std::ranges::count(remaining, holder.process, &Holder::process) > 0;
        if (!is_ancestor && !is_listed) remaining.push_back(holder);
    }
    return remaining;
}

bool has_reached_user_limit(const Ledger& ledger, const AllocationRequest& request) {
    const auto grant_count = std::ranges::count_if(ledger.grants, [&](const Grant& grant) {
        return grant.uid == request.caller.uid && grant.kind != GrantKind::hook;
    });
    const auto waiter_count = std::ranges::count_if(ledger.waiters, [&](const Waiter& waiter) {
        return waiter.uid == request.caller.uid && waiter.process != request.request_process;
    });
    return static_cast<std::size_t>(grant_count + waiter_count) >= max_entries_per_user;
}

/// Appends `waiter`, or updates its entry in place. Returns true if the ledger changed.
bool enqueue_waiter(Ledger& ledger, Waiter waiter) {
    const auto existing = std::ranges::find(ledger.waiters, waiter.process, &Waiter::process);
    if (existing == ledger.waiters.end()) {
        ledger.waiters.push_back(std::move(waiter));
        return true;
    }
    waiter.start_time = existing->start_time;
    return std::exchange(*existing, waiter) != waiter;
}

/// A step may have become a holder of its parent while it waited, as a surviving process. Once it has its own
/// grant, it keeps only that.
void remove_inherited_holder(Ledger& ledger, const std::string& parent_id, ProcessId process,
                             std::time_t now) {
    Grant& parent = *ledger.find_grant(parent_id);
    if (parent.request_process == process) return;
    std::erase_if(parent.holders,
                  [&](const Holder& holder) { return holder.process == process && !holder.is_requester; });
    if (parent.holders.empty() && parent.liveness_file.empty()) {
        ledger.end_grants({parent_id}, parent.exit_status ? EndReason::exited : EndReason::reaped, now);
    }
}

/// Decides a request whose requester holds no previous grant.
Decision create_user_grant(Ledger& ledger, const Node& node, const AllocationRequest& request,
                           const RuntimeState& runtime) {
    const Grant* parent = find_enclosing_grant(ledger, request.caller, get_requester(request));
    if (parent && is_unconstrained(request)) return {Approval{parent->id}};
    if (!parent && runtime.is_node_reserved_for_hooks)
        return {Rejection{.reason = RejectionReason::hooks_only}};
    if (has_reached_user_limit(ledger, request)) return {Rejection{.reason = RejectionReason::user_limit}};

    const std::string parent_id = parent ? parent->id : "";
    Grant grant = make_user_grant(request, runtime.now);
    grant.parent_id = parent_id;
    if (!parent && request.job_gpus && request.label.empty()) attach_to_job(grant, request);

    const std::vector<GpuRequest> gpu_requests{resolve_gpu_request(ledger, request)};
    const Amount amount = gpu_requests.front().amount;
    SelectionResult result =
        select_gpus(node, ledger, parent, gpu_requests, request.request_process, runtime);
    if (auto* rejection = std::get_if<Rejection>(&result)) {
        const bool should_queue =
            runtime.wake_address && rejection->reason == RejectionReason::gpus_unavailable;
        const bool has_changed =
            should_queue && enqueue_waiter(ledger, {.process = request.request_process,
                                                    .id = grant.id,
                                                    .parent_id = parent_id,
                                                    .uid = grant.uid,
                                                    .start_time = runtime.now,
                                                    .amount = amount,
                                                    .candidate_gpus = rejection->candidate_gpus,
                                                    .is_parked = rejection->too_few_in_service,
                                                    .wake_address = *runtime.wake_address});
        return {std::move(*rejection), has_changed};
    }

    auto& selection = std::get<GpuSelection>(result);
    grant.gpus = selection.gpus;
    grant.share = amount.share;
    if (request.source == RequestSource::shell) grant.filter = gpu_requests.front().filter;
    continue_marker_sequences(ledger, grant);
    Approval approval{ledger.add_grant(std::move(grant)).id, std::move(selection)};
    if (!parent_id.empty()) remove_inherited_holder(ledger, parent_id, request.request_process, runtime.now);
    return {std::move(approval), true};
}

/// Detaches the requester from `previous_grant` and decides the new request, atomically.
Decision replace_user_grant(Ledger& ledger, const Node& node, const AllocationRequest& request,
                            const RuntimeState& runtime, const Grant& previous_grant) {
    Ledger candidate_ledger = ledger;
    if (auto remaining = get_remaining_holders(previous_grant, request, runtime); remaining.empty()) {
        candidate_ledger.end_grants({previous_grant.id}, EndReason::replaced, runtime.now);
    } else {
        candidate_ledger.find_grant(previous_grant.id)->holders = std::move(remaining);
    }
    Decision decision = create_user_grant(candidate_ledger, node, request, runtime);
    // A queued request gives up its previous grant too. Otherwise two shells that each request more GPUs
    // would deadlock.
    if (decision.get_approval() || candidate_ledger.find_waiter(request.request_process)) {
        ledger = std::move(candidate_ledger);
        decision.ledger_changed = true;
    }
    return decision;
}

Decision decide_user_request(Ledger& ledger, const Node& node, const AllocationRequest& request,
                             const RuntimeState& runtime) {
    if (const Grant* grant = find_reusable_grant(ledger, request, runtime)) return {Approval{grant->id}};
    if (const Grant* previous_grant = find_previous_grant(ledger, request)) {
        return replace_user_grant(ledger, node, request, runtime, *previous_grant);
    }
    return create_user_grant(ledger, node, request, runtime);
}

}  // namespace

const Grant* find_previous_grant(const Ledger& ledger, const AllocationRequest& request) {
    if (request.source != RequestSource::shell) return nullptr;
    const Grant* grant =
        find_previous_grant(ledger, request.caller.uid, request.holders.front(), request.label, false);
    // A shell that runs a wrapper script again repeats its request, although the script is a new process.
    for (const Holder& holder : request.holders) {
        if (!grant && holder.is_tentative)
            grant = find_previous_grant(ledger, request.caller.uid, holder, request.label, true);
    }
    return grant;
}

const Grant* find_reusable_grant(const Ledger& ledger, const AllocationRequest& request,
                                 const RuntimeState& runtime) {
    if (const Grant* previous_grant = find_previous_grant(ledger, request)) {
        const auto [amount, filter] = resolve_gpu_request(ledger, request);
        const Amount previous_amount{static_cast<int>(previous_grant->gpus.size()), previous_grant->share};
        const bool is_same_request =
            is_unconstrained(request) || (amount == previous_amount && filter == previous_grant->filter);
        const bool is_idle = get_remaining_holders(*previous_grant, request, runtime).empty() &&
                             std::ranges::count(ledger.grants, previous_grant->id, &Grant::parent_id) == 0;
        return is_same_request && is_idle && is_marker_intact(*previous_grant, request.caller.marker)
                   ? previous_grant
                   : nullptr;
    }
    return is_unconstrained(request) ? find_enclosing_grant(ledger, request.caller, get_requester(request))
                                     : nullptr;
}

Grant make_user_grant(const AllocationRequest& request, std::time_t now) {
    const bool has_label = !request.label.empty();
    return {.id = has_label ? request.label
                            : make_grant_id(request.holder_name, request.holders.front().process.pid),
            .kind = GrantKind::user,
            .uid = request.caller.uid,
            .start_time = now,
            .holders = request.holders,
            .label = request.label,
            .name = has_label ? request.holder_name : "",
            .request_process = request.request_process,
            .has_explicit_pid = request.has_explicit_pid};
}

Decision decide_request(Ledger& ledger, const Node& node, const AllocationRequest& request,
                        const RuntimeState& runtime) {
    if (request.source == RequestSource::hook) return decide_hook_request(ledger, node, request, runtime);

    // On a node without hooks, the first call in a batch job creates the job's grant.
    const bool needs_job_grant =
        request.job_gpus && request.job_gpus->is_specified && !find_job_grant(ledger, request.job->id);
    if (needs_job_grant) {
        Decision job_decision = create_job_grant(ledger, node, request, runtime);
        if (job_decision.get_rejection()) return job_decision;
    }

    Decision decision = decide_user_request(ledger, node, request, runtime);
    decision.ledger_changed |= needs_job_grant;
    const Approval* approval = decision.get_approval();
    if (!approval) return decision;

    const auto is_own_entry = [&](const Waiter& waiter) { return waiter.process == request.request_process; };
    decision.ledger_changed |= std::erase_if(ledger.waiters, is_own_entry) > 0;
    if (const Grant& grant = *ledger.find_grant(approval->grant_id); grant.gpus.empty()) {
        decision.outcome = Rejection{.reason = RejectionReason::grant_is_empty, .parent = grant};
    }
    return decision;
}

}  // namespace gpualloc
