// The order of waiters, and which of them must be notified of a change.
#include "gpualloc/core/wait_queue.hpp"

#include <algorithm>
#include <utility>

namespace gpualloc {

namespace {

/// Returns true if `later` cannot be served before `earlier`. A parked waiter is skipped, so it blocks only
/// waiters that would be parked too.
bool blocks_waiter(const Waiter& earlier, const Waiter& later) {
    if (earlier.parent_id != later.parent_id) return false;
    if (!earlier.is_parked) return std::ranges::includes(earlier.candidate_gpus, later.candidate_gpus);
    return earlier.candidate_gpus == later.candidate_gpus &&
           earlier.amount.gpu_count <= later.amount.gpu_count;
}

/// Returns the front waiters and, if `include_successors`, the first waiter that each of them blocks.
std::vector<const Waiter*> collect_queue_heads(const Ledger& ledger, const StoppedWaiters& stopped,
                                               bool include_successors) {
    struct FrontWaiter {
        const Waiter* waiter;
        bool has_successor = false;
    };
    std::vector<FrontWaiter> front_waiters;
    std::vector<const Waiter*> heads;
    for (const Waiter& waiter : ledger.waiters) {
        if (stopped.contains(waiter.process)) continue;
        const auto blocker = std::ranges::find_if(
            front_waiters, [&](const FrontWaiter& front) { return blocks_waiter(*front.waiter, waiter); });
        if (blocker == front_waiters.end()) {
            front_waiters.push_back({&waiter});
            heads.push_back(&waiter);
        } else if (include_successors && !std::exchange(blocker->has_successor, true)) {
            heads.push_back(&waiter);
        }
    }
    return heads;
}

}  // namespace

const Waiter* reserve_for_earlier_waiters(GpuPool& pool, const Ledger& ledger, const std::string& parent_id,
                                          ProcessId requester, const StoppedWaiters& stopped) {
    const Waiter* first_waiter = nullptr;
    for (const Waiter& waiter : ledger.waiters) {
        if (waiter.process == requester) break;
        if (waiter.parent_id != parent_id || stopped.contains(waiter.process)) continue;
        if (pool.filter_by_free_share(pool.get_gpus(), 1).empty()) break;

        const auto [gpu_count, share] = waiter.amount;
        const GpuList candidates = pool.filter_in_service(waiter.candidate_gpus);
        if (std::ssize(candidates) < gpu_count || pool.filter_by_free_share(candidates, 1).empty()) continue;

        GpuList fitting_gpus = pool.filter_by_free_share(candidates, share);
        if (std::ssize(fitting_gpus) >= gpu_count) {
            // It can be served and is about to wake up, so reserve only its amount.
            std::ranges::stable_sort(fitting_gpus, {}, [&](int index) { return pool.get_free_share(index); });
            fitting_gpus.resize(gpu_count);
            pool.reserve(fitting_gpus, share);
        } else {
            // Reserve all its candidates, so that smaller requests cannot starve it.
            pool.reserve(candidates, shares_per_gpu);
        }
        if (!first_waiter) first_waiter = &waiter;
    }
    return first_waiter;
}

std::vector<const Waiter*> get_front_waiters(const Ledger& ledger, const StoppedWaiters& stopped) {
    return collect_queue_heads(ledger, stopped, false);
}

std::vector<const Waiter*> get_waiters_to_notify(const Ledger& ledger, const StoppedWaiters& stopped) {
    return collect_queue_heads(ledger, stopped, true);
}

const Waiter* find_blocking_waiter(const Waiter& waiter, const Ledger& ledger,
                                   const StoppedWaiters& stopped) {
    if (std::ranges::count(get_front_waiters(ledger, stopped), &waiter) > 0) return nullptr;
    for (const Waiter* earlier = &waiter; earlier != ledger.waiters.data();) {
        --earlier;
        if (!stopped.contains(earlier->process) && blocks_waiter(*earlier, waiter)) return earlier;
    }
    return nullptr;
}

int get_queue_position(const Waiter& waiter, const Ledger& ledger) {
    const auto has_same_parent = [&](const Waiter& other) { return other.parent_id == waiter.parent_id; };
    return static_cast<int>(std::count_if(ledger.waiters.data(), &waiter + 1, has_same_parent));
}

}  // namespace gpualloc
