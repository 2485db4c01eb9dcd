// Runs driver queries in a child process with a timeout. Any call into a GPU driver can hang indefinitely,
// including a read of one of its files in /proc or /sys.
#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "gpualloc/gpu/inventory.hpp"

namespace gpualloc::gpu {

/// Without persistence mode a driver can take 30 s to start. A scheduler's hook must end within 120 s.
constexpr std::chrono::seconds max_probe_duration{40};

struct ProbeLimits {
    std::chrono::milliseconds timeout = max_probe_duration;
    /// Once the driver has started, the remaining cards count as stalled if none responds for this long, and
    /// for as long as the probe had taken until then.
    std::chrono::milliseconds stall_timeout = std::chrono::seconds(5);
    /// If set, is called a few times a second, and ends the probe by returning true.
    std::function<bool()> should_cancel;
};

/// Calls `probe` in another process, and applies to `inventory` the records (inventory_codec) that it writes
/// to its descriptor.
///
/// If the probe fails, each card for which `is_expected` is true and that it has not reported gets a fault,
/// and Inventory::driver_error is set. A card that stalled also gets PendingQuery::retry.
void run_probe(const std::function<void(int)>& probe, const std::function<bool(const Card&)>& is_expected,
               const ProbeLimits& limits, Inventory& inventory);

/// Returns the text for GpuStatus::fault.
std::string describe_unknown_state(const std::string& reason);

}  // namespace gpualloc::gpu
