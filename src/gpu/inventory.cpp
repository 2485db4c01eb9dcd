// The intermediate result of discovery: the cards with their slices and links, and the outcome of the probe.
#include "gpualloc/gpu/inventory.hpp"

#include <utility>

namespace gpualloc::gpu {
namespace {

void inherit_card_attributes(const Gpu& card, Gpu& slice) {
    slice.pci_address = card.pci_address;
    slice.model = card.model;
    slice.numa_node = card.numa_node;
    slice.local_cpus = card.local_cpus;
    if (!card.status.fault.empty()) slice.status.fault = card.status.fault;
    slice.status.pending_query = card.status.pending_query;
    slice.status.was_queried = card.status.was_queried;
    slice.status.has_cuda_client = card.status.has_cuda_client;
    slice.status.is_lost = card.status.is_lost;
    slice.status.is_exclusive = card.status.is_exclusive;
    slice.status.persistence_mode = card.status.persistence_mode;
}

}  // namespace

Inventory make_blank_inventory(int card_count) {
    return {.cards = std::vector<Card>(card_count), .links = LinkMatrix(card_count)};
}

Node build_node(Inventory inventory, Vendor vendor) {
    Node node{
        .vendor = vendor, .links = std::move(inventory.links), .driver_version = inventory.driver_version};
    std::size_t gpu_count = inventory.cards.size();
    for (const Card& card : inventory.cards) gpu_count += card.slices.size();
    node.gpus.reserve(gpu_count);

    for (Card& card : inventory.cards) {
        card.gpu.id = card.gpu.pci_address;
        node.gpus.push_back(std::move(card.gpu));
    }
    for (int card_index = 0; card_index < std::ssize(inventory.cards); ++card_index) {
        for (Gpu& slice : inventory.cards[card_index].slices) {
            slice.id = slice.uuid;
            slice.card_index = card_index;
            inherit_card_attributes(node.gpus[card_index], slice);
            node.gpus.push_back(std::move(slice));
        }
    }
    return node;
}

}  // namespace gpualloc::gpu
