// Takes a GPU out of service, and puts it back.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpualloc/alloc/node_context.hpp"
#include "gpualloc/core/node.hpp"

namespace gpualloc::alloc {

struct DrainResult {
    Node node;                           ///< with the new drains applied
    bool card_remains_drained = false;   ///< a slice was resumed, but its card is drained
    std::vector<std::string> grant_ids;  ///< the grants that keep the drained GPU until they end
};

/// Drains the GPU with the index, PCI address or UUID `gpu_name`, or resumes it if `reason` is nullopt.
/// Requires an admin.
DrainResult set_drain(NodeContext& context, const std::string& gpu_name,
                      const std::optional<std::string>& reason);

}  // namespace gpualloc::alloc
