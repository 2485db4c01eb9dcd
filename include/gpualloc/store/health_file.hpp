// The files that hold a HealthCache, and the lock that lets concurrent calls share one probe.
//
// Each user has their own files. A user's results are never used for another user, because the user can
// manipulate the driver library; root's are used for everyone.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "gpualloc/core/health_cache.hpp"
#include "gpualloc/os/process_source.hpp"
#include "gpualloc/store/state_directory.hpp"

namespace gpualloc::store {

std::string format_health_cache(const HealthCache& cache, const std::string& boot_id);
/// Returns an empty cache if `contents` is corrupt or from another boot.
HealthCache parse_health_cache(std::string_view contents, const std::string& boot_id);

/// Merges root's cache and the caller's.
HealthCache read_health_cache(const StateDirectory& state);
/// Merges `update` into the caller's cache.
void update_health_cache(const StateDirectory& state, const HealthCache& update);

struct ProbeLock {
    std::optional<os::FileDescriptor> file;  ///< holds the lock, if it was acquired
    bool has_waited = false;                 ///< another call was probing, so the caches may have changed
};

/// Acquires the caller's probe lock if it is free. Otherwise waits until it is released, its holder is
/// stopped, or `deadline` passes, and does not keep it.
ProbeLock acquire_or_await_probe_lock(const StateDirectory& state, const os::ProcessSource& processes,
                                      std::chrono::steady_clock::time_point deadline);

}  // namespace gpualloc::store
