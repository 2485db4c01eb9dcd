// Ends grants on request. Needs neither the data file nor the driver, so it works when those are broken.
#pragma once

#include <optional>
#include <string>

#include "gpualloc/alloc/node_context.hpp"
#include "gpualloc/base/process_id.hpp"

namespace gpualloc::alloc {

struct ReleaseOptions {
    std::string name;  ///< release the grants with this id or label
    std::optional<int>
        pid;  ///< release those that this process requested; by default, those of the calling shell
    bool force = false;  ///< end them even if their programs are running; requires an admin
};

/// Detaches the requesters from the selected grants. A grant ends at once unless one of its programs is
/// running. It then ends with the last of them, and a warning says so.
void release_grants(NodeContext& context, const ReleaseOptions& options);
/// For an epilog: releases the grants that `controller` holds, except those with another live holder, such as
/// the controller of a parallel task.
void release_job_grants(NodeContext& context, ProcessId controller, std::optional<int> exit_status);

}  // namespace gpualloc::alloc
