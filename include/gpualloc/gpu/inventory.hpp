// The intermediate result of discovery: the cards with their slices and links, and the outcome of the probe.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gpualloc/core/node.hpp"

namespace gpualloc::gpu {

struct Card {
    Gpu gpu;
    std::vector<Gpu> slices;
    std::string kfd_id;       ///< AMD only: the id by which KFD's process list refers to the card
    bool has_status = false;  ///< the probe has reported the status of the card itself
};

struct Inventory {
    std::vector<Card> cards;
    LinkMatrix links;
    int driver_version = 0;
    std::string driver_error;      ///< why the probe could not query some or all cards
    bool is_driver_ready = false;  ///< the probe has initialized the driver, and is querying the cards
    bool is_probe_finished = false;
    bool is_cacheable = false;  ///< it was read from the driver, and no GPU was hidden or failed
};

constexpr std::uint64_t bytes_to_mib(std::uint64_t bytes) {
    return bytes >> 20;
}

/// Returns `card_count` cards with unknown attributes and links.
Inventory make_blank_inventory(int card_count);

/// Lists the cards, followed by their slices. A slice inherits its card's location, model and faults.
Node build_node(Inventory inventory, Vendor vendor);

}  // namespace gpualloc::gpu
