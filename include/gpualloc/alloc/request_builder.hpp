// Builds an AllocationRequest from the process tree: who is calling, and which process will hold the grant.
//
// The result requests the enclosing grant, or one GPU. Set amount, filter, label and id_format as needed.
#pragma once

#include <optional>
#include <string>

#include "gpualloc/alloc/node_context.hpp"
#include "gpualloc/core/allocation_request.hpp"
#include "gpualloc/os/process_source.hpp"

namespace gpualloc::alloc {

struct CallerContext {
    os::Ancestry ancestry;  ///< of this process, or of the process named by --pid
    Caller caller;
    std::optional<BatchJob> job;
    ProcessId own_process;
};

/// Identifies this process or, with `pid`, that process, which must belong to the user unless the user is
/// root.
CallerContext identify_caller(NodeContext& context, std::optional<int> pid = std::nullopt);
/// Identifies the first process of `ancestry`, without any permission check.
CallerContext identify_process(NodeContext& context, os::Ancestry ancestry, unsigned uid);

/// Returns the Holder::thread_id of the thread that created `child_pid`. If that is unknown, returns an id
/// that no thread of `parent` has, so that the request is never taken for a repetition.
int find_parent_thread(const os::ProcessSource& processes, const os::ProcessInfo& parent, int child_pid);

/// For a printed device list. The holder is `pid`, or else the ancestor that reads our stdout.
AllocationRequest make_shell_request(NodeContext& context, std::optional<int> pid);
/// For `gpualloc -- program`. The holder is this process.
AllocationRequest make_command_request(NodeContext& context, const std::string& program);
/// For a hook that starts `job`.
AllocationRequest make_hook_request(BatchJob job);

}  // namespace gpualloc::alloc
