// Parses the `properties` files in the topology of AMD's kernel compute driver (KFD). Each line of such a
// file is a name and a decimal number.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "gpualloc/core/node.hpp"

namespace gpualloc::gpu::amd {

/// The major number of the files in /dev/dri.
constexpr unsigned drm_major_number = 226;

/// Returns 0 if the property is missing or malformed.
std::uint64_t parse_property(std::string_view properties, std::string_view name);

/// Returns a GPU with the KFD node's PCI address, UUID and render device, and its architecture as the model.
/// Returns nullopt if the KFD node is a CPU.
std::optional<Gpu> parse_kfd_node(std::string_view properties);

/// True for the GPU of a Ryzen or Athlon processor.
bool is_integrated_gpu(std::string_view properties);

struct XgmiLink {
    unsigned target_node_id = 0;
    std::uint8_t lane_count = 0;
};

/// Returns nullopt unless `properties` describes a direct XGMI link.
std::optional<XgmiLink> parse_xgmi_link(std::string_view properties);

}  // namespace gpualloc::gpu::amd
