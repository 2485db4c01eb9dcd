// The code that runs in the probe process for NVIDIA cards: it reads /proc, loads NVML and queries each card.
#include "gpualloc/gpu/nvidia/probe_process.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "gpualloc/gpu/discovery.hpp"
#include "gpualloc/gpu/inventory_codec.hpp"
#include "gpualloc/gpu/nvidia/driver_files.hpp"
#include "gpualloc/gpu/nvidia/nvml_card_reader.hpp"
#include "gpualloc/gpu/nvidia/task_runner.hpp"
#include "gpualloc/os/file_descriptor.hpp"

namespace gpualloc::gpu::nvidia {
namespace {

class ProbeProcess {
public:
    ProbeProcess(const ProbeTask& task, Inventory& inventory, int output_fd)
        : task_(task), inventory_(inventory), is_cached_(task.is_cached), output_fd_(output_fd) {}

    void run() {
        if (!is_cached_) replace_inventory(read_proc_inventory(task_.addresses));
        bool has_new_inventory = !is_cached_;
        if (!task_.nvml_library.empty()) has_new_inventory = initialize_nvml() && query_all_cards();
        const bool is_cacheable = has_new_inventory && !inventory_.cards.empty() && !is_any_device_denied();
        send_records(encode_done_record(is_cacheable));
    }

private:
    void send_records(const std::string& records) {
        const std::scoped_lock lock(output_mutex_);
        os::write_all(output_fd_, records);
    }

    void replace_inventory(Inventory inventory) {
        inventory_ = std::move(inventory);
        is_cached_ = false;
        send_records(encode_inventory_records(inventory_));
    }

    /// For when NVML has nothing to tell about any card, so that none is left with a PendingQuery.
    void send_default_statuses() {
        for (int card_index = 0; card_index < std::ssize(inventory_.cards); ++card_index)
            send_records(encode_status_records(card_index, inventory_.cards[card_index]));
    }

    /// Returns false if NVML is unusable, or if a device cgroup denies every card.
    bool initialize_nvml() {
        for (const Card& card : inventory_.cards) denied_flags_.push_back(is_gpu_denied(card.gpu));
        if (!denied_flags_.empty() && std::ranges::count(denied_flags_, false) == 0) {
            send_default_statuses();
            return false;
        }

        // A machine without NVIDIA's library or driver is normal, unless NVML= names a library.
        // A cached inventory proves that the library has been there.
        const bool is_nvml_required = task_.nvml_library != default_nvml_library;
        if (const auto load_error = nvml::load_library(task_.nvml_library, library_)) {
            const bool is_absent = load_error->find("No such file") != std::string::npos;
            if (is_nvml_required || is_cached_ || !is_absent) {
                send_nvml_error(*load_error);
            } else {
                send_default_statuses();
            }
            return false;
        }
        nvml::ReturnCode code = library_.initialize();
        if (code == nvml::ReturnCode::success && task_.addresses.empty()) code = enumerate_cards_with_nvml();
        if (code == nvml::ReturnCode::success) {
            send_records(encode_driver_record(nvml::read_driver_version(library_)));
            return true;
        }

        const bool is_driver_absent = code == nvml::ReturnCode::driver_not_loaded && task_.addresses.empty();
        if (is_driver_absent) replace_inventory({});
        if (!is_driver_absent || is_nvml_required) send_nvml_error(nvml::describe_error(code));
        return false;
    }

    void send_nvml_error(const std::string& reason) {
        send_records(encode_error_record(fmt::format("cannot use {} ({})", task_.nvml_library, reason)));
    }

    /// For when /proc lists no cards. NVML's count omits the cards that a device cgroup denies.
    nvml::ReturnCode enumerate_cards_with_nvml() {
        unsigned card_count = 0;
        const nvml::ReturnCode code = library_.get_device_count(&card_count);
        if (code == nvml::ReturnCode::success && card_count != std::ranges::count(denied_flags_, false)) {
            replace_inventory(make_blank_inventory(static_cast<int>(card_count)));
            denied_flags_.assign(card_count, false);
        }
        return code;
    }

    /// Returns true if the attributes of any card were read, and those of all cards are known.
    bool query_all_cards() {
        const int card_count = static_cast<int>(inventory_.cards.size());
        std::vector<int> queried_cards;
        for (int card_index = 0; card_index < card_count; ++card_index) {
            readers_.emplace_back(library_, inventory_.cards[card_index]);
            if (task_.is_queried(inventory_.cards[card_index])) queried_cards.push_back(card_index);
        }

        std::vector<int> finished_cards;
        {
            const int task_count = static_cast<int>(queried_cards.size());
            const TaskRunner runner(task_count,
                                    [&](int task_index) { query_card(queried_cards[task_index]); });
            for (int task_index = 0; task_index < task_count; ++task_index) {
                if (runner.is_finished(task_index)) finished_cards.push_back(queried_cards[task_index]);
            }
            // The runner's destructor blocks while a card hangs, so the links of the others are sent first.
            query_links(finished_cards);
        }
        if (finished_cards != queried_cards) query_links(queried_cards);
        const auto is_healthy = [&](int card_index) { return readers_[card_index].is_healthy(); };
        return has_new_attributes_ && (is_cached_ || std::ssize(queried_cards) == card_count) &&
               std::ranges::all_of(queried_cards, is_healthy);
    }

    void open_card(int card_index) {
        if (!task_.addresses.empty()) return readers_[card_index].open_by_address();
        const auto nvml_index = std::count(denied_flags_.begin(), denied_flags_.begin() + card_index, false);
        readers_[card_index].open_by_index(static_cast<unsigned>(nvml_index));
    }

    /// Runs on a TaskRunner thread. Each query can make the reader unhealthy, which skips the later ones.
    void query_card(int card_index) {
        nvml::CardReader& reader = readers_[card_index];
        Card& card = inventory_.cards[card_index];
        card.gpu.status.was_queried = !denied_flags_[card_index];
        if (!denied_flags_[card_index]) open_card(card_index);
        if (reader.is_healthy()) reader.read_identity();
        if (reader.is_healthy() && !(is_cached_ && reader.matches_identity())) {
            reader.read_attributes();
            has_new_attributes_ = true;
            send_records(encode_card_records(card_index, card));
        }
        if (reader.is_healthy()) reader.read_health();
        if (reader.is_healthy() && task_.reads_usage) reader.read_usage();
        send_records(encode_status_records(card_index, card));
    }

    /// Reads and sends the links between the healthy cards in `card_indexes`, whose tasks must have finished.
    /// Does nothing if every card matched the cache.
    void query_links(const std::vector<int>& card_indexes) {
        if (!has_new_attributes_) return;
        std::vector<int> visited_cards;
        std::vector<nvml::NvLinkPeers> peers(readers_.size());
        for (const int card : card_indexes) {
            if (!readers_[card].is_healthy()) continue;
            peers[card] = readers_[card].read_nvlink_peers();
            for (const int other_card : visited_cards) {
                Link link = inventory_.links.get_link(card, other_card);
                const PciePath path = readers_[card].read_pcie_path(readers_[other_card]);
                if (path != PciePath::unknown) link.path = path;  // otherwise the path from sysfs stays

                const std::string& other_address = inventory_.cards[other_card].gpu.pci_address;
                const auto direct_count = std::ranges::count(peers[card].pci_addresses, other_address);
                const int switched_count =
                    std::min(peers[card].switch_link_count, peers[other_card].switch_link_count);
                link.lane_count = static_cast<std::uint8_t>(direct_count + switched_count);
                inventory_.links.set_link(card, other_card, link);
            }
            visited_cards.push_back(card);
        }
        if (!visited_cards.empty()) send_records(encode_link_records(inventory_.links));
    }

    const ProbeTask& task_;
    Inventory& inventory_;
    bool is_cached_;
    int output_fd_;
    std::mutex output_mutex_;
    nvml::Library library_;
    std::vector<bool> denied_flags_;  ///< by card index: a device cgroup denies the card
    std::vector<nvml::CardReader> readers_;
    std::atomic<bool> has_new_attributes_ = false;
};

}  // namespace

void probe_cards(const ProbeTask& task, Inventory& inventory, int output_fd) {
    ProbeProcess(task, inventory, output_fd).run();
}

}  // namespace gpualloc::gpu::nvidia
