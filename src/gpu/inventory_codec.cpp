// The text format of an Inventory.
#include "gpualloc/gpu/inventory_codec.hpp"

#include <fmt/format.h>

#include <climits>
#include <functional>
#include <utility>

#include "gpualloc/base/record_codec.hpp"

// The record codec finds these overloads by argument-dependent lookup, so they are in the types' namespace.
namespace gpualloc {

/// MAJOR:MINOR.
static void append_value(std::string& output, const DeviceFile& file) {
    record::append_value(output, file.major_number);
    output += ':';
    record::append_value(output, file.minor_number);
}

static bool parse_value(std::string_view token, DeviceFile& file) {
    const std::string_view major_number = text::consume_until(token, ':');
    return record::parse_value(major_number, file.major_number) &&
           record::parse_value(token, file.minor_number);
}

/// PATH:LANES, where PATH is the numeric value of the PciePath.
static void append_value(std::string& output, const Link& link) {
    record::append_value(output, static_cast<unsigned>(link.path));
    output += ':';
    record::append_value(output, link.lane_count);
}

static bool parse_value(std::string_view token, Link& link) {
    const auto path = text::parse_integer<unsigned>(text::consume_until(token, ':'));
    if (!path || *path > static_cast<unsigned>(PciePath::board)) return false;
    link.path = static_cast<PciePath>(*path);
    return record::parse_value(token, link.lane_count);
}

}  // namespace gpualloc

namespace gpualloc::gpu {
namespace {

/// Exceeds max_gpus so that a node beyond that limit is reported as such, and not as a failed probe.
constexpr int max_encoded_cards = 4 * max_gpus;
/// The SLICE of a status record that describes the card itself.
constexpr int whole_card_index = -1;

constexpr auto card_fields = [](auto& card, auto visit) {
    visit("pci", card.gpu.pci_address, "");
    visit("uuid", card.gpu.uuid, "");
    visit("model", card.gpu.model, "");
    visit("mib", card.gpu.memory_mib, 0U);
    visit("unified", card.gpu.has_unified_memory, false);
    visit("excluded", card.gpu.is_excluded, false);
    visit("numa", card.gpu.numa_node, -1);
    visit("cpus", card.gpu.local_cpus, "");
    visit("files", card.gpu.device_files, std::vector<DeviceFile>());
    visit("mig", card.gpu.is_partitioned, false);
    visit("kfd", card.kfd_id, "");
};

constexpr auto slice_fields = [](auto& slice, auto visit) {
    visit("uuid", slice.uuid, "");
    visit("profile", slice.mig_profile, "");
    visit("mib", slice.memory_mib, 0U);
    visit("files", slice.device_files, std::vector<DeviceFile>());
};

constexpr auto status_fields = [](auto& status, auto visit) {
    visit("fault", status.fault, "");
    visit("lost", status.is_lost, false);
    visit("may_be_lost", status.may_be_lost, false);
    visit("queried", status.was_queried, false);
    visit("mps", status.lists_mps_clients, false);
    visit("exclusive", status.is_exclusive, false);
    visit("pids", status.compute_pids, std::vector<int>());
    visit("utilisation", status.utilisation_percent, std::nullopt);
    visit("used_mib", status.used_memory_mib, std::nullopt);
    visit("persistence", status.persistence_mode, std::nullopt);
};

/// Consumes one token of `line`. Throws ParseError unless it is an integer in [min_value, end_value).
int consume_bounded_integer(std::string_view& line, int min_value, std::ptrdiff_t end_value) {
    const auto value = text::parse_integer<int>(text::consume_token(line));
    if (!value || *value < min_value || *value >= end_value) {
        throw ParseError(fmt::format("expected an integer from {} to {}", min_value, end_value - 1));
    }
    return *value;
}

void apply_status_record(std::string_view line, Card& card) {
    const int slice_index = consume_bounded_integer(line, whole_card_index, std::ssize(card.slices));
    GpuStatus status;
    record::parse_fields(line, status, status_fields);
    card.has_status = slice_index == whole_card_index;
    (card.has_status ? card.gpu : card.slices[slice_index]).status = std::move(status);
}

void apply_links_record(std::string_view line, int card_index, LinkMatrix& links) {
    std::vector<Link> row;
    row.reserve(card_index);
    if (!record::parse_value(text::trim(line), row) || std::ssize(row) != card_index) {
        throw ParseError(fmt::format("expected {} links", card_index));
    }
    for (int other_index = 0; other_index < card_index; ++other_index) {
        links.set_link(card_index, other_index, row[other_index]);
    }
}

/// Applies a record whose `line` continues with a card index.
void apply_per_card_record(std::string_view type, std::string_view line, Inventory& inventory) {
    const int card_index = consume_bounded_integer(line, 0, std::ssize(inventory.cards));
    Card& card = inventory.cards[card_index];
    if (type == "card") {
        card = {};
        record::parse_fields(line, card, card_fields);
    } else if (type == "slice") {
        // A Gpu is expensive to move, so avoid reallocations up to the usual maximum number of slices.
        constexpr std::size_t typical_max_slices = 8;
        card.slices.reserve(typical_max_slices);
        record::parse_fields(line, card.slices.emplace_back(), slice_fields);
    } else if (type == "status") {
        apply_status_record(line, card);
    } else if (type == "links") {
        apply_links_record(line, card_index, inventory.links);
    } else {
        throw ParseError("unknown record type");
    }
}

void apply_record(std::string_view line, Inventory& inventory) {
    const std::string_view type = text::consume_token(line);
    if (type == "inventory") {
        const int card_count = consume_bounded_integer(line, 0, max_encoded_cards + 1);
        inventory.cards.assign(card_count, Card{});
        inventory.links = LinkMatrix(card_count);
    } else if (type == "driver") {
        inventory.driver_version = consume_bounded_integer(line, 0, INT_MAX);
        inventory.is_driver_ready = true;
    } else if (type == "error") {
        if (!record::parse_value(text::trim(line), inventory.driver_error))
            throw ParseError("invalid error text");
    } else if (type == "done") {
        inventory.is_cacheable = consume_bounded_integer(line, 0, 2) == 1;
        inventory.is_probe_finished = true;
    } else {
        apply_per_card_record(type, line, inventory);
    }
}

/// The hashes detect a stale or corrupt cache. They do not authenticate it.
std::string format_cache_header(std::string_view records, const std::string& cache_key) {
    const std::hash<std::string_view> hash;
    return fmt::format("inventory-3 {:x} {:x}", hash(cache_key), hash(records));
}

}  // namespace

std::string encode_card_records(int card_index, const Card& card) {
    std::string records = fmt::format("card {}", card_index);
    record::append_fields(records, card, card_fields);
    for (const Gpu& slice : card.slices) {
        records += fmt::format("slice {}", card_index);
        record::append_fields(records, slice, slice_fields);
    }
    return records;
}

std::string encode_status_records(int card_index, const Card& card) {
    std::string records;
    const auto append_status = [&](int slice_index, const GpuStatus& status) {
        records += fmt::format("status {} {}", card_index, slice_index);
        record::append_fields(records, status, status_fields);
    };
    for (int slice_index = 0; slice_index < std::ssize(card.slices); ++slice_index) {
        append_status(slice_index, card.slices[slice_index].status);
    }
    append_status(whole_card_index, card.gpu.status);
    return records;
}

std::string encode_link_records(const LinkMatrix& links) {
    std::string records;
    std::vector<Link> row;
    for (int card_index = 1; card_index < links.get_card_count(); ++card_index) {
        row.clear();
        for (int other_index = 0; other_index < card_index; ++other_index) {
            row.push_back(links.get_link(card_index, other_index));
        }
        records += fmt::format("links {} ", card_index);
        record::append_value(records, row);
        records += '\n';
    }
    return records;
}

std::string encode_inventory_records(const Inventory& inventory) {
    std::string records = fmt::format("inventory {}\n", inventory.cards.size());
    for (int card_index = 0; card_index < std::ssize(inventory.cards); ++card_index) {
        records += encode_card_records(card_index, inventory.cards[card_index]);
    }
    records += encode_link_records(inventory.links);
    return records;
}

std::string encode_driver_record(int driver_version) {
    return fmt::format("driver {}\n", driver_version);
}

std::string encode_error_record(std::string_view error) {
    return "error " + text::percent_encode(error) + "\n";
}

std::string encode_done_record(bool is_cacheable) {
    return is_cacheable ? "done 1\n" : "done 0\n";
}

bool apply_records(std::string_view records, Inventory& inventory) {
    // A probe that was killed may have written part of a line.
    records = records.substr(0, records.rfind('\n') + 1);
    try {
        while (!records.empty()) apply_record(text::consume_until(records, '\n'), inventory);
    } catch (const ParseError&) {
        return false;
    }
    return true;
}

std::string serialize_cache(const Inventory& inventory, const std::string& cache_key) {
    const std::string records =
        encode_inventory_records(inventory) + encode_driver_record(inventory.driver_version);
    return format_cache_header(records, cache_key) + "\n" + records;
}

std::optional<Inventory> parse_cache(std::string_view contents, const std::string& cache_key) {
    const std::string_view header = text::consume_until(contents, '\n');
    if (header != format_cache_header(contents, cache_key)) return std::nullopt;
    Inventory inventory;
    if (!apply_records(contents, inventory)) return std::nullopt;
    inventory.is_driver_ready = false;
    return inventory;
}

}  // namespace gpualloc::gpu
