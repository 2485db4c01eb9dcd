// The worker processes that simulate users. Each function is the main function of one process.
#pragma once

#include "random_generator.hpp"

namespace stress {

/// Simulates a shell that, at random, allocates, runs commands and steps, releases and reads the status.
[[noreturn]] void run_shell_worker(RandomGenerator rng);

/// Allocates `gpu_count` GPUs and holds them until it is killed. Exits if the request fails. If `gpu_count`
/// is 0, the amount is random, and a daemon of this process or of a command may hold the GPUs instead.
[[noreturn]] void run_idle_worker(RandomGenerator rng, int gpu_count);

/// The CMD of `gpualloc -- CMD`. `encoded_request` is the request, as serialised by the parent worker.
[[noreturn]] void run_command_worker(const char* encoded_request);

/// A daemon after it has executed itself with an empty environment.
[[noreturn]] void run_daemon_worker(const char* encoded_grant);

}  // namespace stress
