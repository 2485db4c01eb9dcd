// Runs gpualloc or gpufree as a shell would, and reports the start and the end of each call as events.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "event.hpp"
#include "random_generator.hpp"

namespace stress {

struct ResourceLimit {
    int resource = 0;  ///< an RLIMIT_ constant
    long value = 0;
};

struct CallOptions {
    CallType type = CallType::allocate;
    std::vector<std::string> args;  ///< args[0] is looked up in PATH
    std::uint64_t grant_id = 0;     ///< of a command or a step
    bool has_wait_option = false;
    bool starts_new_session = false;
    std::optional<ResourceLimit> limit;  ///< a soft limit, so that the command of a call can raise it again
};

/// Returns a random limit that is low enough to make a call fail anywhere between loading and its output.
ResourceLimit draw_low_limit(RandomGenerator& rng);

/// Raises every soft limit that draw_low_limit can return to its hard limit.
void reset_resource_limits();

class RunningCall {
public:
    /// Starts the process.
    explicit RunningCall(CallOptions options);

    /// Waits for the process. Returns its stdout if it exited with status 0. The stdout of a command or a
    /// step is not captured.
    std::optional<std::string> wait_for_output();

private:
    Event event_;
    int stdout_fd_ = -1;
    int stderr_fd_;
};

/// Parses a list such as "0,2", with an optional newline. Returns nullopt unless the indexes are distinct
/// and less than node_gpu_count.
std::optional<GpuMask> parse_gpu_list(const std::string& text);

}  // namespace stress
