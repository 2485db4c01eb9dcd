// Fuzzes the parsers of /proc, /sys and the inventory records. The first byte selects the parser.
#include "gpualloc/gpu/amd/kfd_properties.hpp"
#include "gpualloc/gpu/inventory_codec.hpp"
#include "gpualloc/gpu/nvidia/driver_files.hpp"
#include "gpualloc/gpu/pci.hpp"
#include "gpualloc/os/procfs.hpp"
#include "target.hpp"

namespace gpualloc {
namespace {

void fuzz_proc_stat(std::string_view input) {
    os::parse_proc_stat(input);
    const std::string name(input);
    const auto process =
        os::parse_proc_stat("7 (" + name + ") S 6 5 4 0 -1 64 0 0 0 0 0 0 0 0 20 0 1 0 99 0 0\n");
    require(process && process->id == ProcessId{99, 7} && process->name == name && process->state == 'S' &&
                process->parent_pid == 6 && process->process_group == 5 && process->session_id == 4,
            "the name of a process affects no other field");
}

void fuzz_xgmi_link(std::string_view input) {
    const auto link = gpu::amd::parse_xgmi_link(input);
    require(!link || link->lane_count > 0, "a link has at least one lane");
}

void fuzz_inventory(std::string_view input) {
    // A few input bytes can declare 1024 cards, whose link matrix would take about a second per input.
    constexpr std::size_t max_serialized_cards = 32;
    const std::string cache_key = "key";
    gpu::parse_cache(input, cache_key);
    gpu::Inventory inventory;
    gpu::apply_records(input, inventory);
    if (inventory.cards.size() <= max_serialized_cards) {
        const std::string cache = gpu::serialize_cache(inventory, cache_key);
        const auto reparsed = gpu::parse_cache(cache, cache_key);
        require(reparsed && gpu::serialize_cache(*reparsed, cache_key) == cache, "an inventory round-trips");
    }
    const Node node = gpu::build_node(inventory, Vendor::nvidia);
    for (const Gpu& device : node.gpus) {
        require(device.card_index < node.links.get_card_count(), "the card index of a slice is in range");
    }
}

}  // namespace
}  // namespace gpualloc

void fuzz_input(std::string_view input) {
    using namespace gpualloc;
    if (input.empty()) return;
    const std::string_view contents = input.substr(1);
    const std::size_t half_size = contents.size() / 2;
    switch (input.front()) {
        case 'p': fuzz_proc_stat(contents); break;
        case 'u': os::parse_proc_status(contents); break;
        case 'n': gpu::nvidia::parse_card_information(contents); break;
        case 'd': gpu::nvidia::parse_major_number(contents, "nvidia-caps"); break;
        case 'k': gpu::amd::parse_kfd_node(contents); break;
        case 'x': fuzz_xgmi_link(contents); break;
        case 'b':
            gpu::compute_pcie_path(contents.substr(0, half_size), contents.substr(half_size), true);
            break;
        default: fuzz_inventory(contents);
    }
}
