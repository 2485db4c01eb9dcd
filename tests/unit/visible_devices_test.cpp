// Tests the device lists and environment variables that select GPUs in CUDA, ROCm and container runtimes.
#include "gpualloc/gpu/visible_devices.hpp"

#include <map>
#include <random>

#include "catch.hpp"
#include "gpualloc/base/strings.hpp"

namespace gpualloc::gpu {
namespace {

using VariableMap = std::map<std::string, std::string>;

Node make_node_with_uuids(int card_count, Vendor vendor = Vendor::nvidia) {
    Node node{.vendor = vendor};
    for (int index = 0; index < card_count; ++index) {
        node.gpus.push_back({.uuid = "GPU-0a" + std::to_string(index), .model = "X"});
    }
    return node;
}

/// Three cards. GPUs 3 and 4 are slices of card 0.
Node make_node_with_mig_card() {
    Node node = make_node_with_uuids(3);
    node.gpus[0].is_partitioned = true;
    for (const char* uuid : {"MIG-a", "MIG-b"})
        node.gpus.push_back({.uuid = uuid, .model = "X", .card_index = 0});
    return node;
}

/// Fails the test if a name occurs twice.
VariableMap to_variable_map(const Variables& variables) {
    VariableMap variable_map(variables.begin(), variables.end());
    REQUIRE(variable_map.size() == variables.size());
    return variable_map;
}

VariableMap make_variable_map(const Node& node, const DeviceAccess& access) {
    return to_variable_map(make_device_variables(node, access));
}

/// Filters `gpus` as a runtime does: an invalid index ends the list, and an empty list selects all.
GpuList apply_runtime_filter(const GpuList& gpus, const std::string& device_list) {
    if (device_list.empty()) return gpus;
    GpuList selected_gpus;
    for (const std::string_view token : text::split(device_list, ",")) {
        const auto index = text::parse_integer<std::size_t>(token);
        if (!index || *index >= gpus.size()) break;
        selected_gpus.push_back(gpus[*index]);
    }
    return selected_gpus;
}

}  // namespace

TEST_CASE("make_device_variables on NVIDIA gives indexes in bus order, and UUIDs for containers") {
    const Node node = make_node_with_uuids(4);
    const VariableMap expected_variables{{"CUDA_VISIBLE_DEVICES", "1,3"},
                                         {"CUDA_DEVICE_ORDER", "PCI_BUS_ID"},
                                         {"GPU_DEVICE_ORDINAL", "1,3"},
                                         {"NVIDIA_VISIBLE_DEVICES", "GPU-0a1,GPU-0a3"},
                                         {"APPTAINERENV_CUDA_VISIBLE_DEVICES", "1,3"},
                                         {"APPTAINERENV_CUDA_DEVICE_ORDER", "PCI_BUS_ID"},
                                         {"APPTAINERENV_GPU_DEVICE_ORDINAL", "1,3"}};
    CHECK(make_variable_map(node, {{1, 3}}) == expected_variables);
    CHECK(format_bus_order_list(node, {{1, 3}}) == "1,3");
}

TEST_CASE("make_device_variables on AMD gives HIP indexes relative to ROCR_VISIBLE_DEVICES") {
    const Node node = make_node_with_uuids(4, Vendor::amd);
    const VariableMap variables = make_variable_map(node, {{2, 3}});
    CHECK(variables.at("ROCR_VISIBLE_DEVICES") == "2,3");
    CHECK(variables.at("HIP_VISIBLE_DEVICES") == "0,1");
    CHECK(variables.at("CUDA_VISIBLE_DEVICES") == "0,1");
    CHECK(variables.at("APPTAINERENV_ROCR_VISIBLE_DEVICES") == "2,3");
    CHECK(variables.at("AMD_VISIBLE_DEVICES") == "0xa2,0xa3");
    CHECK(format_device_list(node, {{2, 3}}) == "2,3");
    CHECK(format_bus_order_list(node, {{2, 3}}) == "2,3");
}

TEST_CASE("device lists select exactly the accessible granted GPUs when others are lost or denied") {
    constexpr int card_count = 6;
    std::mt19937 rng(3);
    for (int iteration = 0; iteration < 500; ++iteration) {
        Node node = make_node_with_uuids(card_count, iteration % 2 == 0 ? Vendor::nvidia : Vendor::amd);
        DeviceAccess access;
        if (iteration % 3 == 0) access.cgroup_gpus.emplace();
        GpuList enumerated_gpus;
        GpuList expected_gpus;
        for (int index = 0; index < card_count; ++index) {
            const bool is_lost = rng() % 5 == 0;
            const bool is_allowed = !access.cgroup_gpus || rng() % 3 != 0;
            const bool is_granted = rng() % 2 == 0;
            node.gpus[index].status.is_lost = is_lost;
            if (access.cgroup_gpus && is_allowed) access.cgroup_gpus->push_back(index);
            if (is_granted) access.granted_gpus.push_back(index);
            if (is_allowed && !is_lost) enumerated_gpus.push_back(index);
            if (is_allowed && !is_lost && is_granted) expected_gpus.push_back(index);
        }
        CAPTURE(iteration);
        VariableMap variables = make_variable_map(node, access);
        const GpuList rocr_gpus = apply_runtime_filter(enumerated_gpus, variables["ROCR_VISIBLE_DEVICES"]);
        REQUIRE(apply_runtime_filter(rocr_gpus, variables["CUDA_VISIBLE_DEVICES"]) == expected_gpus);
        REQUIRE(apply_runtime_filter(rocr_gpus, variables["GPU_DEVICE_ORDINAL"]) == expected_gpus);
        REQUIRE(apply_runtime_filter(enumerated_gpus, format_device_list(node, access)) == expected_gpus);
    }
}

TEST_CASE("format_device_list requires UUIDs only if mixed NVIDIA models are visible") {
    Node node = make_node_with_uuids(3);
    node.gpus[0].model = "Y";
    CHECK(format_device_list(node, {{1}}) == "GPU-0a1");
    CHECK(format_bus_order_list(node, {{1}}) == "1");
    CHECK(make_variable_map(node, {{1}}).at("CUDA_VISIBLE_DEVICES") == "1");
    CHECK(format_device_list(node, {{2}, {{1, 2}}}) == "1");

    node.gpus[1].uuid.clear();
    CHECK_THROWS_AS(format_device_list(node, {{1}}), Error);
    node.vendor = Vendor::amd;
    CHECK(format_device_list(node, {{1}}) == "1");
}

TEST_CASE("device lists use UUIDs if a card in MIG mode is visible") {
    const Node node = make_node_with_mig_card();
    CHECK(format_device_list(node, {{3, 4}}) == "MIG-a,MIG-b");
    CHECK(make_variable_map(node, {{4}, {{4}}}).at("CUDA_VISIBLE_DEVICES") == "MIG-b");
    CHECK(make_variable_map(node, {{2}}).at("CUDA_VISIBLE_DEVICES") == "GPU-0a2");
    CHECK(make_variable_map(node, {{2}, {{2, 3}}}).at("CUDA_VISIBLE_DEVICES") == "GPU-0a2");
    CHECK(make_variable_map(node, {{2}, {{2}}}).at("CUDA_VISIBLE_DEVICES") == "0");
}

TEST_CASE("make_device_variables without UUIDs gives containers the indexes outside the device cgroup") {
    const Node node{.gpus = std::vector<Gpu>(4)};
    const VariableMap variables = make_variable_map(node, {{3}, {{2, 3}}});
    CHECK(variables.at("CUDA_VISIBLE_DEVICES") == "1");
    CHECK(variables.at("NVIDIA_VISIBLE_DEVICES") == "3");
}

TEST_CASE("format_uuid_list throws if the UUID of a granted GPU is unknown") {
    const Node node{.gpus = std::vector<Gpu>(4)};
    CHECK_THROWS_WITH(format_uuid_list(node, {{3}}), "the UUID of GPU 3 is not known; use another --format");
    CHECK(format_uuid_list(node, {}) == "-1");
}

TEST_CASE("the variables for no GPU override every variable that a grant sets") {
    const VariableMap no_device_variables = to_variable_map(make_no_device_variables());
    for (const Node& node :
         {make_node_with_uuids(2), make_node_with_uuids(2, Vendor::amd), make_node_with_mig_card()}) {
        const VariableMap empty_grant_variables = make_variable_map(node, {});
        for (const auto& [name, value] : make_variable_map(node, {{1}})) {
            CAPTURE(name);
            const bool is_for_containers = name.starts_with("NVIDIA_") || name.starts_with("AMD_");
            const std::string empty_list = is_for_containers ? "none" : "-1";
            CHECK(empty_grant_variables.at(name) == (name.ends_with("_ORDER") ? value : empty_list));
            CHECK(no_device_variables.at(name) == empty_grant_variables.at(name));
        }
    }
}

}  // namespace gpualloc::gpu
