// Parses the `properties` files in the topology of AMD's kernel compute driver (KFD).
#include "gpualloc/gpu/amd/kfd_properties.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/gpu/pci.hpp"

namespace gpualloc::gpu::amd {

std::uint64_t parse_property(std::string_view properties, std::string_view name) {
    while (!properties.empty()) {
        std::string_view line = text::consume_until(properties, '\n');
        if (text::consume_token(line) == name)
            return text::parse_integer<std::uint64_t>(text::trim(line)).value_or(0);
    }
    return 0;
}

std::optional<Gpu> parse_kfd_node(std::string_view properties) {
    const auto get_unsigned = [&](std::string_view name) {
        return static_cast<unsigned>(parse_property(properties, name));
    };
    if (get_unsigned("simd_count") == 0) return std::nullopt;

    Gpu gpu;
    if (const unsigned location = get_unsigned("location_id")) {
        const unsigned bus = (location >> 8) & 0xff;
        const unsigned device = (location >> 3) & 0x1f;
        const unsigned function = location & 7;
        gpu.pci_address = format_pci_address(get_unsigned("domain"), bus, device, function);
    }
    if (const auto unique_id = parse_property(properties, "unique_id"))
        gpu.uuid = fmt::format("GPU-{:016x}", unique_id);
    if (const unsigned minor_number = get_unsigned("drm_render_minor"))
        gpu.device_files = {{drm_major_number, minor_number}};
    if (const unsigned version = get_unsigned("gfx_target_version")) {
        // Two decimal digits each for the minor version and the stepping: 90010 is gfx90a.
        gpu.model = fmt::format("gfx{}{:x}{:x}", version / 10000, version / 100 % 100, version % 100);
    }
    return gpu;
}

bool is_integrated_gpu(std::string_view properties) {
    // KFD has no property for this. The versions are those of the APUs in the kernel's kfd_device.c.
    constexpr std::array apu_versions{80001U, 90002U, 90012U, 100303U, 100305U, 100306U, 110003U};
    constexpr unsigned rdna_3_5_family = 1105;  // has only APUs
    const std::uint64_t version = parse_property(properties, "gfx_target_version");
    return std::ranges::count(apu_versions, version) > 0 || version / 100 == rdna_3_5_family;
}

std::optional<XgmiLink> parse_xgmi_link(std::string_view properties) {
    constexpr unsigned xgmi_link_type = 11;
    constexpr unsigned single_hop_weight = 15;
    if (parse_property(properties, "type") != xgmi_link_type ||
        parse_property(properties, "weight") > single_hop_weight) {
        return std::nullopt;
    }
    // KFD reports only the total bandwidth, not the number of lanes.
    constexpr unsigned lane_megabytes_per_second = 50000;
    constexpr std::uint64_t max_lane_count = 16;
    const std::uint64_t lane_count = parse_property(properties, "max_bandwidth") / lane_megabytes_per_second;
    return XgmiLink{
        .target_node_id = static_cast<unsigned>(parse_property(properties, "node_to")),
        .lane_count = static_cast<std::uint8_t>(std::clamp<std::uint64_t>(lane_count, 1, max_lane_count))};
}

}  // namespace gpualloc::gpu::amd
