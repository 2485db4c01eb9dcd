// The allocation policy against a model: processes that request, wait, release and exit in seeded random
// order.
#include <algorithm>
#include <map>
#include <random>
#include <set>

#include "catch.hpp"
#include "gpualloc/core/allocation_policy.hpp"
#include "gpualloc/core/grant_tree.hpp"
#include "gpualloc/core/job_grant.hpp"
#include "gpualloc/core/reaping.hpp"
#include "gpualloc/store/ledger_codec.hpp"

namespace gpualloc {
namespace {

class AllocatorModel {
public:
    explicit AllocatorModel(unsigned seed) : rng_(seed), node_{.gpus = std::vector<Gpu>(1 + (seed % 6))} {}

    void run_random_step() {
        const int action = get_random_below(10);
        if (action < 5 || processes_.empty()) {
            start_process();
        } else {
            end_process(get_random_pid(), action == 5);
        }
        retry_waiters();
        check_invariants();
        ledger_ = store::parse_ledger(store::format_ledger(ledger_), "");
    }

    void end_all_processes() {
        while (!processes_.empty()) end_process(get_random_pid(), false);
        CHECK((ledger_.grants.empty() && ledger_.waiters.empty()));
    }

    int granted_step_count = 0;
    int served_waiter_count = 0;

private:
    /// The model knows only what a process requested and what it was granted.
    struct Process {
        int parent_pid = 0;  ///< the holder that it runs under; 0: none
        Amount amount;
        GpuList gpus;  ///< empty while it waits
    };

    int get_random_below(std::size_t limit) { return static_cast<int>(rng_() % limit); }
    int get_random_pid() { return std::next(processes_.begin(), get_random_below(processes_.size()))->first; }
    static ProcessId make_id(int pid) { return {1, pid}; }

    Decision send_request(int pid, bool may_wait) {
        AllocationRequest request{.caller = {.uid = 1},
                                  .request_process = make_id(pid),
                                  .amount = processes_.at(pid).amount,
                                  .label = std::to_string(pid),
                                  .holders = {{make_id(pid)}}};
        for (int ancestor = pid; ancestor != 0; ancestor = processes_.at(ancestor).parent_pid) {
            request.caller.ancestry.push_back(make_id(ancestor));
        }
        RuntimeState runtime;
        if (may_wait) runtime.wake_address = "address";
        Decision decision = decide_request(ledger_, node_, request, runtime);
        if (const Approval* approval = decision.get_approval())
            processes_[pid].gpus = ledger_.find_grant(approval->grant_id)->gpus;
        return decision;
    }

    /// Returns the share of each of the parent's GPUs that its children do not use.
    [[nodiscard]] std::map<int, int> compute_free_shares(int parent_pid) const {
        std::map<int, int> free_shares;
        if (parent_pid == 0) {
            for (const int index : get_allocatable_gpus(node_)) free_shares[index] = shares_per_gpu;
        } else {
            const Process& parent = processes_.at(parent_pid);
            for (const int index : parent.gpus) free_shares[index] = parent.amount.share;
        }
        for (const auto& [pid, process] : processes_) {
            if (process.parent_pid != parent_pid) continue;
            for (const int index : process.gpus) free_shares[index] -= process.amount.share;
        }
        return free_shares;
    }

    /// A waiter that remains could not be served, so it blocks every later request under the same parent.
    [[nodiscard]] bool expects_grant(int pid, const Process& process) const {
        const auto fitting_count =
            std::ranges::count_if(compute_free_shares(process.parent_pid),
                                  [&](const auto& entry) { return entry.second >= process.amount.share; });
        const bool has_earlier_waiter =
            std::any_of(processes_.begin(), processes_.lower_bound(pid), [&](const auto& entry) {
                return entry.second.parent_pid == process.parent_pid && entry.second.gpus.empty();
            });
        return fitting_count >= process.amount.gpu_count && !has_earlier_waiter;
    }

    void start_process() {
        const int candidate_pid = processes_.empty() || get_random_below(2) == 0 ? 0 : get_random_pid();
        const Process process{
            .parent_pid = candidate_pid != 0 && !processes_[candidate_pid].gpus.empty() ? candidate_pid : 0,
            .amount = get_random_below(3) == 0 ? Amount{1, (1 + get_random_below(3)) * shares_per_gpu / 4}
                                               : Amount{1 + get_random_below(3)}};
        const int pid = ++last_pid_;
        const bool may_wait = get_random_below(2) == 0;
        const bool is_expected = expects_grant(pid, process);
        const std::string ledger_before = store::format_ledger(ledger_);
        processes_[pid] = process;

        const Decision decision = send_request(pid, may_wait);
        REQUIRE(is_expected == (decision.get_approval() != nullptr));
        granted_step_count += is_expected && process.parent_pid != 0 ? 1 : 0;
        if (is_expected ||
            (may_wait && decision.get_rejection()->reason == RejectionReason::gpus_unavailable))
            return;
        processes_.erase(pid);
        REQUIRE(store::format_ledger(ledger_) == ledger_before);
    }

    void end_process(int pid, bool uses_gpufree) {
        const std::string id = std::to_string(pid);
        if (uses_gpufree && !processes_[pid].gpus.empty()) {
            ledger_.end_grants(find_grants_by_name(ledger_, 1, id).releasable_ids, EndReason::freed, 0);
        } else {
            reap_dead_entries(
                ledger_, {.dead_holders = {{{id, make_id(pid)}, {}}}, .dead_waiters = {make_id(pid)}}, 0);
        }
        for (auto& [other_pid, process] : processes_) {
            if (process.parent_pid == pid) process.parent_pid = processes_[pid].parent_pid;
        }
        processes_.erase(pid);
    }

    void retry_waiters() {
        for (auto& [pid, process] : processes_) {
            if (!process.gpus.empty()) continue;
            const bool is_expected = expects_grant(pid, process);
            const bool is_granted = send_request(pid, true).get_approval() != nullptr;
            REQUIRE(is_granted == is_expected);
            served_waiter_count += is_granted ? 1 : 0;
        }
    }

    void check_invariants() const {
        std::set<int> granted_gpus;
        for (const auto& [pid, process] : processes_) {
            if (process.gpus.empty()) continue;
            REQUIRE(std::ssize(process.gpus) == process.amount.gpu_count);
            // A GPU outside the parent's grant would also have a negative free share.
            REQUIRE(std::ranges::all_of(compute_free_shares(process.parent_pid),
                                        [](const auto& entry) { return entry.second >= 0; }));
            granted_gpus.insert(process.gpus.begin(), process.gpus.end());
        }
        REQUIRE(ledger_.get_granted_gpus() == GpuList(granted_gpus.begin(), granted_gpus.end()));
        REQUIRE(ledger_.grants.size() + ledger_.waiters.size() == processes_.size());
    }

    std::mt19937 rng_;
    Node node_;
    Ledger ledger_{.boot_id = "boot"};
    std::map<int, Process> processes_;  ///< by PID, which is the order of arrival
    int last_pid_ = 0;
};

TEST_CASE("allocation policy: random operations grant no GPU twice, leak none, and keep the queue's order") {
    int step_count = 0;
    int waiter_count = 0;
    for (unsigned seed = 0; seed < 120; ++seed) {
        INFO("seed " << seed);
        AllocatorModel model(seed);
        for (int iteration = 0; iteration < 150; ++iteration) model.run_random_step();
        model.end_all_processes();
        step_count += model.granted_step_count;
        waiter_count += model.served_waiter_count;
    }
    CHECK(step_count > 300);
    CHECK(waiter_count > 300);
}

TEST_CASE("wait queue: a change notifies two of a thousand waiters for the same GPUs") {
    Ledger ledger;
    for (int pid = 1; pid <= 1000; ++pid)
        ledger.waiters.push_back({.process = {1, pid}, .candidate_gpus = {0, 1}});
    const auto* first = ledger.waiters.data();
    CHECK(get_waiters_to_notify(ledger, {}) == std::vector<const Waiter*>{first, first + 1});
    CHECK(get_waiters_to_notify(ledger, {first->process}) ==
          std::vector<const Waiter*>{first + 1, first + 2});
    CHECK(find_blocking_waiter(first[500], ledger, {first[499].process}) == first + 498);
}

TEST_CASE("job grant: a hook bypasses a waiter and a job script does not") {
    const Node node{.gpus = std::vector<Gpu>(2)};
    Ledger ledger{.grants = {{.id = "other", .gpus = {0}}},
                  .waiters = {{.process = {1, 1}, .amount = {2}, .candidate_gpus = {0, 1}}}};
    AllocationRequest request{.job = BatchJob{.id = "1"},
                              .job_gpus = JobGpuRequests{.requests = {GpuRequest{}}}};

    const Decision script_decision = create_job_grant(ledger, node, request, {});
    REQUIRE(script_decision.get_rejection());
    CHECK(script_decision.get_rejection()->reason == RejectionReason::gpus_unavailable);

    request.source = RequestSource::hook;
    REQUIRE(create_job_grant(ledger, node, request, {}).get_approval());
    CHECK(ledger.find_grant("1")->gpus == GpuList{1});
}

}  // namespace
}  // namespace gpualloc
