// The interconnect between a node's cards.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace gpualloc {

/// The PCIe path between two cards, slowest first. The names are those of `nvidia-smi topo -m`.
enum class PciePath : std::uint8_t { unknown, sys, node, phb, pxb, pix, board };

struct Link {
    PciePath path = PciePath::unknown;
    std::uint8_t lane_count = 0;  ///< NVLinks or XGMI links between the two cards

    bool operator==(const Link&) const = default;
};

/// A symmetric matrix, indexed by card.
class LinkMatrix {
public:
    LinkMatrix() = default;
    explicit LinkMatrix(int card_count)
        : card_count_(card_count), links_(static_cast<std::size_t>(card_count) * card_count) {}

    [[nodiscard]] int get_card_count() const { return card_count_; }
    /// Returns an unknown link if an index is outside the matrix.
    [[nodiscard]] Link get_link(int first, int second) const {
        return first < card_count_ && second < card_count_ ? links_[(first * card_count_) + second] : Link{};
    }
    void set_link(int first, int second, Link link) {
        links_[(first * card_count_) + second] = links_[(second * card_count_) + first] = link;
    }

    bool operator==(const LinkMatrix&) const = default;

private:
    int card_count_ = 0;
    std::vector<Link> links_;
};

}  // namespace gpualloc
