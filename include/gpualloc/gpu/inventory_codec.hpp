// The text format of an Inventory. The probe process streams these records to its parent, and the inventory
// cache stores them after a header line. FIELDS are those of base/record_codec.
//
//     inventory COUNT            replaces all cards with COUNT blank ones
//     card CARD FIELDS           the attributes of a card; discards its slices and status
//     slice CARD FIELDS          adds a slice to a card
//     status CARD SLICE FIELDS   the status of a slice, or of the card itself if SLICE is -1
//     links CARD PATH:LANES,...  the links from a card to each card with a lower index
//     driver VERSION             the driver is initialized; VERSION is its major version, or 0
//     error TEXT                 the driver cannot be used
//     done IS_CACHEABLE          the probe has finished
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "gpualloc/gpu/inventory.hpp"

namespace gpualloc::gpu {

/// Encodes the attributes of `card` and its slices.
std::string encode_card_records(int card_index, const Card& card);
/// Encodes the status of each slice, and last that of the card, which sets Card::has_status.
std::string encode_status_records(int card_index, const Card& card);
std::string encode_link_records(const LinkMatrix& links);
/// Encodes the cards, slices and links, without their status.
std::string encode_inventory_records(const Inventory& inventory);
std::string encode_driver_record(int driver_version);
std::string encode_error_record(std::string_view error);
std::string encode_done_record(bool is_cacheable);

/// Applies each complete line of `records`. Stops and returns false at the first malformed one.
bool apply_records(std::string_view records, Inventory& inventory);

/// `cache_key` must change whenever the inventory may have changed.
std::string serialize_cache(const Inventory& inventory, const std::string& cache_key);
/// Returns nullopt if `contents` is corrupt, has another format version, or was written with another key.
std::optional<Inventory> parse_cache(std::string_view contents, const std::string& cache_key);

}  // namespace gpualloc::gpu
