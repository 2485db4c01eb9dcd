// Parses the TOPOLOGY= file, which holds the output of `nvidia-smi topo -m`.
#pragma once

#include <string>
#include <string_view>

#include "gpualloc/core/node.hpp"

namespace gpualloc::gpu {

/// Sets the node's links, each card's NUMA node where `contents` has it, and its CPUs if they are unknown.
/// Throws ErrorCode::config, naming `path` and the line, if it is malformed or has a different number of
/// cards.
void apply_topology(std::string_view contents, const std::string& path, Node& node);

}  // namespace gpualloc::gpu
