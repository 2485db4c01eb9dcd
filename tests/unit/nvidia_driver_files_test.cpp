// Tests the parsers for the NVIDIA driver's files in /proc.
#include "catch.hpp"
#include "gpualloc/gpu/nvidia/driver_files.hpp"

namespace gpualloc::gpu::nvidia {

TEST_CASE("parse_card_information returns the model, UUID and device file of a complete file") {
    const auto card = parse_card_information(
        "Model: \t\t NVIDIA RTX 6000: Ada\nNew Field: 1\nno colon\nGPU UUID: \t GPU-12ab\n"
        "Bus Location: \t 0000:41:00.0\nDevice Minor: \t 6\nGPU Excluded:\t No\n");
    REQUIRE(card);
    CHECK(card->model == "NVIDIA RTX 6000: Ada");
    CHECK(card->uuid == "GPU-12ab");
    CHECK(card->device_files == std::vector<DeviceFile>{{195, 6}});
}

TEST_CASE("parse_card_information leaves missing and placeholder values unknown") {
    for (const char* information : {"", "Model: Unknown\nGPU UUID: GPU-???????\?-????\nDevice Minor: -1\n"}) {
        const auto card = parse_card_information(information);
        REQUIRE(card);
        CHECK(card->model.empty());
        CHECK(card->uuid.empty());
        CHECK(card->device_files.empty());
    }
}

TEST_CASE("parse_card_information returns nullopt for a card that the driver excludes") {
    CHECK_FALSE(parse_card_information("Model: A\nGPU Excluded:\t Yes\n"));
    CHECK_FALSE(parse_card_information("Model: A\nBlacklisted:\t Yes\n"));
}

TEST_CASE("parse_major_number matches the whole driver name and not a prefix") {
    const char* proc_devices =
        "Character devices:\n  1 mem\n234 nvidia-caps-imex-channels\n511 nvidia-caps\n";
    CHECK(parse_major_number(proc_devices, "nvidia-caps") == 511U);
    CHECK_FALSE(parse_major_number(proc_devices, "nvidia"));
}

TEST_CASE("apply_cuda_client_names marks the named cards, or all if a name cannot be attributed") {
    using Names = std::vector<std::string>;
    const auto [names, is_first_marked, is_second_marked] = GENERATE(table<Names, bool, bool>({
        {{}, false, false},
        {{"GPU-b", "1", "GI-c"}, false, true},
        {{"UVM-GPU-a"}, true, false},
        {{"GPU-a", "GPU-other"}, true, true},
        {{"new-format"}, true, true},
    }));
    std::vector<Card> cards{{.gpu = {.uuid = "GPU-a"}}, {.gpu = {.uuid = "GPU-b"}}};
    apply_cuda_client_names(names, cards);
    CHECK(cards[0].gpu.status.has_cuda_client == is_first_marked);
    CHECK(cards[1].gpu.status.has_cuda_client == is_second_marked);
}

}  // namespace gpualloc::gpu::nvidia
