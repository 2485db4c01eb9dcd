// Fuzzes the parser for the TOPOLOGY= file. The first byte of the input selects the number of cards.
#include "gpualloc/base/strings.hpp"
#include "gpualloc/gpu/topology_file.hpp"
#include "target.hpp"

void fuzz_input(std::string_view input) {
    using namespace gpualloc;
    constexpr int max_card_count = 16;
    constexpr int max_cpu_count = 8192;
    if (input.empty()) return;
    const int card_count = static_cast<unsigned char>(input.front()) % (max_card_count + 1);
    Node node{.gpus = std::vector<Gpu>(card_count)};
    if (card_count > 0) node.gpus.push_back({.card_index = card_count - 1});

    const auto parse_result = try_parse(ErrorCode::config, [&] {
        gpu::apply_topology(input.substr(1), "a.topo", node);
        return true;
    });
    if (!parse_result)
        return require(node.links.get_card_count() == 0, "a rejected file leaves the node unchanged");

    require(node.links.get_card_count() == card_count, "the link matrix has one row per card");
    for (int row = 0; row < card_count; ++row) {
        require(text::parse_ranges(node.gpus[row].local_cpus, max_cpu_count).has_value(),
                "local_cpus is a valid range list");
        for (int column = 0; column < card_count; ++column) {
            const bool has_link = node.links.get_link(row, column) != Link{};
            require(has_link == (row != column), "exactly the pairs of distinct cards have a link");
        }
    }
    require(node.gpus.back().local_cpus == node.gpus[card_count - 1].local_cpus,
            "a slice has the local CPUs of its card");
}
