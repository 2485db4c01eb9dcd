// Creates the grant of a batch job, or joins the one that the job has.
#include "gpualloc/core/job_grant.hpp"

#include <utility>

#include "gpualloc/core/grant_tree.hpp"
#include "gpualloc/core/marker_sequence.hpp"

namespace gpualloc {

namespace {

/// A rerun of a job recreates the same liveness file, which must not keep the earlier grant alive.
/// Returns true if the ledger changed.
bool detach_earlier_run(Ledger& ledger, const std::string& job_id, std::time_t now) {
    const Grant* earlier_grant = find_job_grant(ledger, job_id);
    if (!earlier_grant || earlier_grant->liveness_file.empty()) return false;
    ledger.find_grant(earlier_grant->id)->liveness_file.clear();
    if (earlier_grant->holders.empty()) ledger.end_grants({earlier_grant->id}, EndReason::reaped, now);
    return true;
}

Holder make_controller_holder(const BatchJob& job) {
    return {.process = job.controller, .search_keys = {.job_gid = job.job_gid}};
}

}  // namespace

Grant make_job_grant(const BatchJob& job, GrantKind kind, std::time_t now) {
    constexpr std::size_t max_name_length = 64;
    Grant grant{.id = job.id,
                .kind = kind,
                .uid = job.uid,
                .start_time = now,
                .liveness_file = job.liveness_file,
                .label = job.id,
                .name = job.name.substr(0, max_name_length),
                .request_process = job.controller};
    if (job.controller.pid != 0) grant.holders.push_back(make_controller_holder(job));
    return grant;
}

const Grant* find_joinable_grant(const Ledger& ledger, const BatchJob& job) {
    const Grant* grant = find_job_grant(ledger, job.id);
    if (!grant || grant->kind != GrantKind::hook) return nullptr;
    if (grant->is_held_by(job.controller)) return grant;
    if (!job.is_parallel_task) return nullptr;
    if (!grant->holders.empty()) return grant;
    // No task is running. An empty grant is decided again, because a GPU may have become free. A grant that
    // was not saved with the job belongs to an earlier run, whose request may have differed.
    return !grant->gpus.empty() && job.has_saved_grant ? grant : nullptr;
}

Decision decide_hook_request(Ledger& ledger, const Node& node, const AllocationRequest& request,
                             const RuntimeState& runtime) {
    const BatchJob& job = request.job.value();
    if (const Grant* grant = find_joinable_grant(ledger, job)) {
        const bool is_new_holder = !grant->is_held_by(job.controller);
        if (is_new_holder) ledger.find_grant(grant->id)->holders.push_back(make_controller_holder(job));
        return {Approval{grant->id}, is_new_holder};
    }
    const bool has_detached = detach_earlier_run(ledger, job.id, runtime.now);
    Decision decision = create_job_grant(ledger, node, request, runtime);
    decision.ledger_changed |= has_detached;
    return decision;
}

Decision create_job_grant(Ledger& ledger, const Node& node, const AllocationRequest& request,
                          const RuntimeState& runtime) {
    const BatchJob& job = request.job.value();
    const JobGpuRequests& job_gpus = request.job_gpus.value();
    const bool is_hook = request.source == RequestSource::hook;

    const auto queued_process = is_hook ? std::nullopt : std::optional(request.request_process);
    SelectionResult result = select_gpus(node, ledger, nullptr, job_gpus.requests, queued_process, runtime);
    if (auto* rejection = std::get_if<Rejection>(&result)) {
        rejection->job_id = job.id;
        // A node without any GPU has lost its driver, so the job should be requeued and not fail.
        if (node.gpus.empty()) rejection->reason = RejectionReason::driver_missing;
        return {std::move(*rejection)};
    }

    auto& selection = std::get<GpuSelection>(result);
    Grant grant = make_job_grant(job, is_hook ? GrantKind::hook : GrantKind::job, runtime.now);
    grant.gpus = selection.gpus;
    if (!job_gpus.requests.empty()) grant.share = job_gpus.requests.front().amount.share;

    grant.no_gpu_reason = job_gpus.no_gpu_reason;
    grant.is_isolated = job_gpus.is_isolated;
    if (!is_hook) {
        grant.uid = request.caller.uid;
        grant.request_process = request.request_process;
    }
    // A grant that has a liveness file outlives the shell anyway, and gpufree must not end it.
    if (request.source == RequestSource::shell && job.liveness_file.empty()) {
        grant.holders.push_back(request.holders.front());
        continue_marker_sequences(ledger, grant);
    }
    return {Approval{ledger.add_grant(std::move(grant)).id, std::move(selection)}, true};
}

}  // namespace gpualloc
