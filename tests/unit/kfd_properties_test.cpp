// Tests the parsers for the topology files of AMD's kernel compute driver.
#include "gpualloc/gpu/amd/kfd_properties.hpp"

#include "catch.hpp"

namespace gpualloc::gpu::amd {

TEST_CASE("parse_kfd_node returns the address, UUID, architecture and render device of a GPU") {
    const auto gpu = parse_kfd_node(
        "cpu_cores_count 0\nsimd_count_max 0\nsimd_count 1216\ngfx_target_version 90402\nlocation_id 49929\n"
        "domain 2\ndrm_render_minor 136\nunique_id 18364758544493064720\n");
    REQUIRE(gpu);
    CHECK(gpu->pci_address == "0002:c3:01.1");
    CHECK(gpu->uuid == "GPU-fedcba9876543210");
    CHECK(gpu->model == "gfx942");
    CHECK(gpu->device_files == std::vector<DeviceFile>{{226, 136}});
}

TEST_CASE("parse_kfd_node pads a short unique_id, and treats 0 as unknown") {
    CHECK(parse_kfd_node("simd_count 4\nunique_id 255\n")->uuid == "GPU-00000000000000ff");
    CHECK(parse_kfd_node("simd_count 4\nunique_id 0\n")->uuid.empty());
}

TEST_CASE("parse_kfd_node returns nullopt for a CPU") {
    CHECK_FALSE(parse_kfd_node("cpu_cores_count 64\nsimd_count 0\n"));
}

TEST_CASE("parse_xgmi_link derives the lane count of a direct link from its bandwidth") {
    const auto link = parse_xgmi_link("type 11\nnode_to 5\nweight 15\nmax_bandwidth 200000\n");
    REQUIRE(link);
    CHECK(link->target_node_id == 5);
    CHECK(link->lane_count == 4);
    CHECK(parse_xgmi_link("type 11\nnode_to 5\nweight 15\nmax_bandwidth 0\n")->lane_count == 1);
}

TEST_CASE("parse_xgmi_link returns nullopt for a multi-hop or PCIe link") {
    CHECK_FALSE(parse_xgmi_link("type 11\nnode_to 5\nweight 30\n"));
    CHECK_FALSE(parse_xgmi_link("type 2\nnode_to 0\nweight 15\n"));
}

}  // namespace gpualloc::gpu::amd
