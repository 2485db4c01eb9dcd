// The allocation loop for shells, commands and hooks: read the state, decide, commit, and wait if allowed.
#include "gpualloc/alloc/allocator.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <iterator>
#include <system_error>
#include <utility>

#include <fmt/format.h>

#include "gpualloc/alloc/allocation_waiter.hpp"

#include "gpualloc/alloc/health_prefetch.hpp"
#include "gpualloc/alloc/ledger_transaction.hpp"
#include "gpualloc/alloc/node_snapshot.hpp"
#include "gpualloc/alloc/placement_explanation.hpp"
#include "gpualloc/alloc/rejection_message.hpp"
#include "gpualloc/alloc/single_ledger.hpp"
#include "gpualloc/alloc/surviving_processes.hpp"
#include "gpualloc/base/error.hpp"
#include "gpualloc/base/log.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/core/allocation_policy.hpp"
#include "gpualloc/core/grant_tree.hpp"
#include "gpualloc/core/health_cache.hpp"
#include "gpualloc/core/job_grant.hpp"
#include "gpualloc/core/marker_sequence.hpp"

namespace gpualloc::alloc {

namespace {

/// Inside a job on AMD, both of these variables are set. A bare list replaces neither, so every step would
/// run on the same GPU.
void require_effective_bare_list(const Node& node) {
    if (node.vendor == Vendor::amd && std::getenv("ROCR_VISIBLE_DEVICES") &&
        std::getenv("HIP_VISIBLE_DEVICES")) {
        throw Error(ErrorCode::usage,
                    "ROCR_VISIBLE_DEVICES and HIP_VISIBLE_DEVICES are set, and would override a bare list; "
                    "use gpualloc -- CMD, or --format sh");
    }
}

/// Ends the imported grants whose jobs have finished. Returns true if the ledger changed.
bool reap_imported_grants(Ledger& ledger, Scheduler& scheduler, std::time_t now) {
    std::vector<std::string> imported_ids;
    for (const Grant& grant : ledger.grants) {
        if (grant.kind == GrantKind::imported) imported_ids.push_back(grant.id);
    }
    if (imported_ids.empty()) return false;
    const std::vector<std::string> finished_ids = scheduler.find_finished_jobs(imported_ids);
    ledger.end_grants(finished_ids, EndReason::reaped, now);
    return !finished_ids.empty();
}

/// A process that is already computing does not prevent its own request. --pid includes its descendants.
bool belongs_to_requester(const GpuProcess& process, const AllocationRequest& request) {
    if (request.source != RequestSource::shell || process.ancestry.empty()) return false;
    const ProcessId requester = request.holders.front().process;
    return request.has_explicit_pid ? std::ranges::count(process.ancestry, requester) > 0
                                    : process.ancestry.front() == requester;
}

/// Returns true if `error` can be expected to go away: a full or failing disk, or a shortage of resources.
bool is_transient_system_error(const std::exception& error) {
    const auto* system_error = dynamic_cast<const std::system_error*>(&error);
    constexpr std::array transient_codes{ENOSPC, EDQUOT, EIO, ESTALE, ENFILE, ENOMEM, EAGAIN};
    return system_error && std::ranges::count(transient_codes, system_error->code().value()) > 0;
}

/// How long a waiter retries after its attempts have begun to fail with errors.
constexpr std::chrono::seconds error_retry_timeout{60};

/// The attempts at one request, and the state that persists between them.
class Allocator {
public:
    Allocator(NodeContext& context, AllocationRequest request, Deadline deadline)
        : context_(context),
          request_(std::move(request)),
          deadline_(deadline),
          has_preset_job_gpus_(request_.job_gpus.has_value()) {}

    AllocationResult run() {
        context_.get_state();  // a missing or untrusted state directory is reported before the data file
        if (deadline_ && !is_hook()) runtime_.wake_address = get_waiter().get_wake_address();

        for (;;) {
            auto step = attempt_with_retry();
            if (auto* result = std::get_if<AllocationResult>(&step)) return std::move(*result);

            auto& conditions = std::get<WakeConditions>(step);
            const bool has_other_holder = request_.source == RequestSource::shell;
            if (has_other_holder) conditions.processes.push_back(request_.holders.front().process);
            get_waiter().wait_for_change(conditions);
            context_.discard_cached_state();
            if (has_other_holder && context_.get_processes().get_process_state(
                                        request_.holders.front().process) == os::ProcessState::dead) {
                return Rejection{.reason = RejectionReason::holder_exited};
            }
        }
    }

private:
    [[nodiscard]] bool is_hook() const { return request_.source == RequestSource::hook; }

    AllocationWaiter& get_waiter() {
        if (!waiter_) waiter_.emplace(context_.get_processes(), deadline_.value());
        return *waiter_;
    }

    /// Like attempt_allocation, but a waiter outlasts errors. Once it is queued that includes an invalid data
    /// file or ledger, which an admin may be editing or about to repair.
    std::variant<AllocationResult, WakeConditions> attempt_with_retry() {
        try {
            auto step = attempt_allocation();
            has_completed_attempt_ = true;
            first_error_time_.reset();
            return step;
        } catch (const std::exception& error) {
            if (!runtime_.wake_address || !(has_completed_attempt_ || is_transient_system_error(error)))
                throw;
            const auto* own_error = dynamic_cast<const Error*>(&error);
            if (own_error && (own_error->get_code() == ErrorCode::usage ||
                              own_error->get_code() == ErrorCode::unsatisfiable))
                throw;
            const auto now = AllocationWaiter::Clock::now();
            if (!first_error_time_) first_error_time_ = now;
            if (now >= std::min(*deadline_, *first_error_time_ + error_retry_timeout)) throw;
            log::debug(fmt::format("retrying after an error: {}", error.what()));
            return WakeConditions{.needs_polling = true};
        }
    }

    /// Returns the final result, or the conditions to wait for before the next attempt.
    std::variant<AllocationResult, WakeConditions> attempt_allocation() {
        runtime_.is_node_reserved_for_hooks =
            context_.get_config().hooks_enabled && context_.get_processes().get_own_uid() != 0;
        if (is_hook()) context_.get_scheduler().clean_up_finished_jobs(context_.get_config());
        LedgerTransaction transaction(context_, get_missing_ledger_policy());
        const Ledger& ledger = transaction.get_ledger();
        const bool may_wait = deadline_ && AllocationWaiter::Clock::now() < *deadline_;

        // A blocked waiter cannot be served, so it skips the decision.
        if (const Waiter* own_entry = ledger.find_waiter(request_.request_process); own_entry && may_wait) {
            WakeConditions conditions = get_wake_conditions(transaction);
            if (conditions.blocking_waiter) {
                prefetch_health(context_, ledger, *own_entry);
                return conditions;
            }
        }

        find_users_of_previous_grant(transaction);
        NodeProber prober(context_, !is_hook());
        NodeSnapshot snapshot =
            is_hook() ? read_hook_snapshot(ledger, prober) : read_user_snapshot(ledger, prober);
        Decision decision = decide_with_probes(transaction, prober, snapshot);
        // A final rejection has the reason in its own message.
        const bool should_warn = !snapshot.warning.empty() && (decision.get_approval() || may_wait);
        if (should_warn && !std::exchange(has_warned_, true)) log::warn(snapshot.warning);

        if (const Approval* approval = decision.get_approval()) {
            waiter_.reset();
            const Grant& grant = *ledger.find_grant(approval->grant_id);
            if (log::is_verbose() && !is_hook()) log_approval(*approval, grant, snapshot.node);
            Assignment assignment = build_assignment(grant, ledger, std::move(snapshot.node));
            assignment.is_new_grant = approval->selection.has_value();
            return assignment;
        }
        auto& rejection = std::get<Rejection>(decision.outcome);
        if (may_wait && should_retry(rejection, ledger)) return get_wake_conditions(transaction);
        rejection.node = std::move(snapshot.node);
        rejection.has_waited = deadline_.has_value();
        return std::move(rejection);
    }

    /// Repeats the decision until it depends on no GPU that has yet to be probed. Replaces `snapshot`.
    Decision decide_with_probes(LedgerTransaction& transaction, NodeProber& prober, NodeSnapshot& snapshot) {
        for (;;) {
            Decision decision = commit_decision(transaction, snapshot);
            const Rejection* rejection = decision.get_rejection();
            if (!rejection || rejection->get_error_code() != ErrorCode::temporarily_unavailable)
                return decision;
            if (rejection->reason == RejectionReason::needs_probe) {
                snapshot = probe_gpus(transaction, prober, snapshot.node, rejection->gpus_to_probe);
            } else if (!transaction.verify_start_times()) {
                return decision;
            }
        }
    }

    /// Stops waiting for a GPU that hangs when another is released, and then replaces `transaction`.
    NodeSnapshot probe_gpus(LedgerTransaction& transaction, NodeProber& prober, const Node& node,
                            const GpuList& gpus) {
        const Ledger& ledger = transaction.get_ledger();
        if (const Waiter* own_entry = ledger.find_waiter(request_.request_process))
            wake_eligible_waiters(ledger, *own_entry);
        std::optional<LedgerTransaction> newer_transaction;
        const auto has_grant_ended = [&] {
            const Ledger& newer_ledger =
                newer_transaction.emplace(context_, get_missing_ledger_policy()).get_ledger();
            return std::ranges::any_of(ledger.grants, [&](const Grant& grant) {
                return !grant.gpus.empty() && !newer_ledger.find_grant(grant.id);
            });
        };
        NodeSnapshot snapshot = prober.probe_gpus(
            node, gpus, ledger, ledger.grants.empty() ? std::function<bool()>() : has_grant_ended);
        if (newer_transaction) transaction = std::move(*newer_transaction);
        return snapshot;
    }

    [[nodiscard]] MissingLedgerPolicy get_missing_ledger_policy() const {
        return is_hook() ? MissingLedgerPolicy::rebuild : MissingLedgerPolicy::reject;
    }

    [[nodiscard]] bool should_retry(const Rejection& rejection, const Ledger& ledger) const {
        if (rejection.reason == RejectionReason::driver_missing) return is_hook();
        // The limit also bounds the number of waiting processes, so only a request that is queued may stay.
        if (rejection.reason == RejectionReason::user_limit)
            return ledger.find_waiter(request_.request_process) != nullptr;
        return rejection.reason == RejectionReason::gpus_unavailable ||
               rejection.reason == RejectionReason::driver_failed;
    }

    WakeConditions get_wake_conditions(LedgerTransaction& transaction) {
        const Ledger& ledger = transaction.get_ledger();
        runtime_.stopped_waiters = transaction.find_stopped_waiters(ledger, request_.request_process);
        return make_wake_conditions(ledger, request_.request_process, runtime_);
    }

    void find_users_of_previous_grant(LedgerTransaction& transaction) {
        const Ledger& ledger = transaction.get_ledger();
        // An intermediate holder that is a zombie must not count as a user.
        const Grant* previous_grant = find_previous_grant(ledger, request_);
        if (previous_grant && previous_grant->holders.size() > 1) transaction.verify_start_times();

        previous_grant = find_previous_grant(ledger, request_);
        runtime_.users_of_previous_grant.clear();
        if (!previous_grant) return;
        for (const Holder& holder : previous_grant->holders) {
            if (!holder.is_requester || std::ranges::count(request_.caller.ancestry, holder.process) == 0)
                continue;
            std::ranges::copy(
                find_running_descendants(holder, *previous_grant, ledger, context_.get_processes(),
                                         request_.caller, request_.request_process),
                std::back_inserter(runtime_.users_of_previous_grant));
        }
    }

    void update_job_gpus(const Node& node) {
        if (has_preset_job_gpus_) return;
        request_.job_gpus =
            context_.get_scheduler().get_gpu_requests(*request_.job, context_.get_config(), node);
    }

    /// A job that needs no GPU does not start the driver library, which may hang.
    NodeSnapshot read_hook_snapshot(const Ledger& ledger, NodeProber& prober) {
        NodeSnapshot snapshot = read_node_snapshot(context_, gpu::ProbeLevel::files, &ledger);
        if (snapshot.needs_inventory && may_job_need_gpus(snapshot.node))
            snapshot = prober.probe_gpus(snapshot.node, {}, ledger);
        update_job_gpus(snapshot.node);
        return snapshot;
    }

    /// `partial_node` lacks slices and some attributes, on which the job's requests may depend.
    bool may_job_need_gpus(const Node& partial_node) {
        if (has_preset_job_gpus_) return !request_.job_gpus->requests.empty();
        const Config& config = context_.get_config();
        if (context_.get_scheduler().has_gpu_resource_request(*request_.job, config)) return true;
        if (config.uses_ratio_rule() && std::ranges::any_of(partial_node.gpus, &Gpu::is_partitioned))
            return true;
        return !context_.get_scheduler()
                    .get_gpu_requests(*request_.job, config, partial_node)
                    .requests.empty();
    }

    NodeSnapshot read_user_snapshot(const Ledger& ledger, NodeProber& prober) {
        NodeSnapshot snapshot =
            read_caller_snapshot(context_, ledger, find_reusable_grant(ledger, request_, runtime_));
        if (snapshot.needs_inventory) snapshot = prober.probe_gpus(snapshot.node, {}, ledger);
        const bool is_in_job_without_hook =
            request_.job && !runtime_.is_node_reserved_for_hooks && !find_job_grant(ledger, request_.job->id);
        if (is_in_job_without_hook) update_job_gpus(snapshot.node);
        return snapshot;
    }

    Decision commit_decision(LedgerTransaction& transaction, NodeSnapshot& snapshot) {
        Decision decision;
        const auto modify = [&](Ledger& ledger) {
            runtime_.now = std::time(nullptr);
            const bool has_reaped =
                is_hook() && reap_imported_grants(ledger, context_.get_scheduler(), runtime_.now);
            ledger.align_with_node(snapshot.node);
            discard_outdated_health(ledger.abnormal_end_counts, snapshot.node);
            runtime_.strays = find_strays(snapshot.gpu_processes, ledger);
            std::erase_if(runtime_.strays,
                          [&](const GpuProcess& process) { return belongs_to_requester(process, request_); });
            runtime_.stopped_waiters = transaction.find_stopped_waiters(ledger, request_.request_process);

            decision = decide_request(ledger, snapshot.node, request_, runtime_);
            const Approval* approval = decision.get_approval();
            if (approval && decision.ledger_changed && !is_hook()) {
                require_single_ledger(context_, snapshot.node,
                                      ledger.get_root_grant(*ledger.find_grant(approval->grant_id)));
            }
            if (approval && approval->selection && request_.source == RequestSource::shell) {
                record_reported_devices(*ledger.find_grant(approval->grant_id), ledger, snapshot.node);
            }
            return decision.ledger_changed || has_reaped;
        };
        // Under the lock, so that concurrent requests from threads of one process set its markers in order.
        transaction.update(modify, [&](const Ledger& ledger) {
            for (const Holder& holder : request_.holders) {
                const ProcessMarker marker = find_latest_marker(ledger, holder.process);
                if (marker != no_marker) context_.get_processes().write_marker(holder.process.pid, marker);
            }
        });
        return decision;
    }

    /// Runs before the commit, so that a list that cannot be reported leaves no grant behind.
    void record_reported_devices(Grant& grant, const Ledger& ledger, const Node& node) const {
        if (request_.id_format == DeviceIdFormat::list) require_effective_bare_list(node);
        grant.reported_devices =
            build_assignment(grant, ledger, node).format_visible_devices(request_.id_format);
    }

    [[nodiscard]] Assignment build_assignment(const Grant& grant, const Ledger& ledger, Node node) const {
        return make_assignment(grant, ledger, std::move(node), context_.get_scheduler(),
                               request_.job.has_value());
    }

    void log_approval(const Approval& approval, const Grant& grant, const Node& node) const {
        log::debug(fmt::format("data file: {}", context_.find_data_file().value_or("none")));
        log::debug(fmt::format("the holder is {}, PID {}", request_.holder_name,
                               request_.holders.front().process.pid));
        log::debug(fmt::format("{} {} GPU {}{}", grant.id, approval.selection ? "gets" : "already has",
                               text::format_ranges(grant.gpus),
                               grant.parent_id.empty() ? "" : " as a step of " + grant.parent_id));
        if (!approval.selection) return;
        if (std::ranges::includes(approval.selection->free_gpus, grant.gpus)) {
            log::debug(explain_placement(node, approval.selection->free_gpus, grant.gpus));
        }
        for (const std::string& description : describe_unavailable_gpus(approval.selection->skipped_gpus)) {
            log::debug("skipped " + description);
        }
    }

    NodeContext& context_;
    AllocationRequest request_;
    Deadline deadline_;
    bool has_preset_job_gpus_;
    RuntimeState runtime_;
    std::optional<AllocationWaiter> waiter_;
    bool has_warned_ = false;
    bool has_completed_attempt_ = false;
    std::optional<AllocationWaiter::Clock::time_point> first_error_time_;
};

}  // namespace

AllocationResult allocate(NodeContext& context, AllocationRequest request, Deadline deadline) {
    if (request.source != RequestSource::hook && request.holders.empty()) {
        throw Error(ErrorCode::usage,
                    "no process can hold the GPUs, because the caller has exited; name one with --pid, "
                    "or use gpualloc -- CMD");
    }
    return Allocator(context, std::move(request), deadline).run();
}

}  // namespace gpualloc::alloc
