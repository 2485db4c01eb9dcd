// Runs driver queries in another process with a timeout.
#include "gpualloc/gpu/probe.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "gpualloc/gpu/inventory_codec.hpp"
#include "gpualloc/os/subprocess.hpp"

namespace gpualloc::gpu {
namespace {

using ProbeClock = std::chrono::steady_clock;

enum class ProbeOutcome {
    finished,
    crashed,
    timed_out,
    stalled,
    suspended,  ///< the caller was stopped, so the results may be old and the timeouts were not the driver's
};

constexpr std::chrono::milliseconds probe_poll_interval{100};
/// A poll that returns this much too late shows that the caller was stopped.
constexpr std::chrono::seconds min_suspension{2};

/// Applies the records of one run of `probe`. `has_all_cards` tells whether only the links are outstanding.
ProbeOutcome collect_records(const std::function<void(int)>& probe,
                             const std::function<bool()>& has_all_cards, const ProbeLimits& limits,
                             Inventory& inventory) {
    const os::BackgroundProcess process(probe, 2 * max_probe_duration);
    const auto start_time = ProbeClock::now();
    auto progress_time = start_time;
    std::string unapplied_output;
    for (auto poll_time = start_time;;) {
        const bool is_open = process.read_output(unapplied_output, probe_poll_interval);
        const auto now = ProbeClock::now();
        if (now - std::exchange(poll_time, now) > min_suspension) return ProbeOutcome::suspended;
        if (const std::size_t complete_size = unapplied_output.rfind('\n') + 1; complete_size > 0) {
            if (!apply_records(unapplied_output, inventory)) return ProbeOutcome::crashed;
            unapplied_output.erase(0, complete_size);
            progress_time = now;
        }
        if (inventory.is_probe_finished) return ProbeOutcome::finished;
        if (!is_open) return ProbeOutcome::crashed;
        if (now - start_time >= limits.timeout) return ProbeOutcome::timed_out;
        if (progress_time == now) continue;

        // Reading the links of a large node takes hundreds of queries, and yields one record.
        const ProbeClock::duration stall_timeout =
            has_all_cards() ? std::max(limits.stall_timeout, ProbeLimits().stall_timeout)
                            : limits.stall_timeout;
        const bool is_stalled = now - progress_time >= std::max(stall_timeout, progress_time - start_time);
        if (inventory.is_driver_ready && is_stalled) return ProbeOutcome::stalled;
        if (limits.should_cancel && limits.should_cancel()) return ProbeOutcome::stalled;
    }
}

}  // namespace

void run_probe(const std::function<void(int)>& probe, const std::function<bool(const Card&)>& is_expected,
               const ProbeLimits& limits, Inventory& inventory) {
    const auto is_outstanding = [&](const Card& card) { return !card.has_status && is_expected(card); };
    const auto has_all_cards = [&] { return std::ranges::none_of(inventory.cards, is_outstanding); };
    const Inventory initial_inventory = inventory;
    auto start_time = ProbeClock::now();
    ProbeOutcome outcome = collect_records(probe, has_all_cards, limits, inventory);
    constexpr int max_restart_count = 3;
    for (int restart = 0; outcome == ProbeOutcome::suspended; ++restart) {
        inventory = initial_inventory;
        start_time = ProbeClock::now();
        outcome = restart < max_restart_count ? collect_records(probe, has_all_cards, limits, inventory)
                                              : ProbeOutcome::timed_out;
    }
    if (outcome == ProbeOutcome::finished && inventory.driver_error.empty()) return;

    inventory.is_cacheable = false;
    if (outcome == ProbeOutcome::crashed) {
        inventory.driver_error = "the GPU driver crashed";
    } else if (outcome != ProbeOutcome::finished) {
        const std::chrono::duration<double> elapsed = ProbeClock::now() - start_time;
        inventory.driver_error =
            fmt::format("the GPU driver did not respond within {:.1f} s", elapsed.count());
    }
    const bool may_respond_later =
        outcome == ProbeOutcome::stalled || (outcome == ProbeOutcome::timed_out && inventory.is_driver_ready);
    for (Card& card : inventory.cards) {
        if (!is_outstanding(card)) continue;
        // Only a failure that is specific to a card suggests that the runtime skips it.
        card.gpu.status = {.fault = describe_unknown_state(inventory.driver_error),
                           .may_be_lost = inventory.is_driver_ready,
                           .pending_query = may_respond_later ? PendingQuery::retry : PendingQuery::none,
                           .was_queried = true};
    }
}

std::string describe_unknown_state(const std::string& reason) {
    return "state unknown: " + reason;
}

}  // namespace gpualloc::gpu
