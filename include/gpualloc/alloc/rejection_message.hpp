// Formats rejections, and the reasons for which GPUs are unavailable, for users.
#pragma once

#include <string>
#include <vector>

#include "gpualloc/alloc/allocator.hpp"
#include "gpualloc/alloc/node_context.hpp"
#include "gpualloc/core/rejection.hpp"

namespace gpualloc::alloc {

/// What was requested and what prevents it: "requested 2 GPUs, but only 1 is free: GPU 0-2 held by 1234".
std::string format_rejection(const Rejection& rejection);
/// Returns the assignment, or throws the rejection as an Error with a hint for a shell or command appended.
Assignment require_assignment(AllocationResult result, NodeContext& context);

/// Example: "2 GPUs of model A100".
std::string describe_requests(const std::vector<GpuRequest>& requests);
/// Example: "used by PID 4711 (alice, python) outside any grant".
std::string describe_stray(const GpuProcess& stray);
/// Example: "GPU 0-1 held by 1234 of alice; GPU 2 held by bash-4711 of bob".
std::string describe_blocking_grants(const std::vector<BlockingGrant>& grants);
/// Returns one phrase per distinct reason, such as "GPU 4: drained: fan is failing".
std::vector<std::string> describe_unavailable_gpus(const std::vector<UnavailableGpu>& gpus);

}  // namespace gpualloc::alloc
