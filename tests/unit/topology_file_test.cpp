// Tests the parser for the output of `nvidia-smi topo -m`.
#include "gpualloc/gpu/topology_file.hpp"

#include "catch.hpp"
#include "gpualloc/base/strings.hpp"

namespace gpualloc::gpu {
namespace {

constexpr const char* sample_topology =
    "\tGPU0\tGPU1\tGPU2\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\n"
    "GPU0\t X \tNV12\tSYS\tPIX\t0-7,16-23\t0\t\tN/A\n"
    "GPU1\tNV12\t X \tPHB\tNODE\t8-15\tN/A\t\tN/A\n"
    "GPU2\tSYS\tPHB\t X \tSYS\t\t1\t\tN/A\n"
    "NIC0\tPIX\tNODE\tSYS\t X \n"
    "\nLegend:\n\n  X    = Self\n";

std::string replace_in_topology(std::string_view pattern, std::string_view replacement,
                                std::string contents = sample_topology) {
    for (auto offset = contents.find(pattern); offset != std::string::npos;
         offset = contents.find(pattern, offset + replacement.size())) {
        contents.replace(offset, pattern.size(), replacement);
    }
    return contents;
}

/// Applies `contents` to a node of three cards, the last of which has a slice.
Node apply_topology_to_sample_node(const std::string& contents) {
    Node node;
    node.gpus = {{}, {.numa_node = 5}, {}, {.card_index = 2}};
    apply_topology(contents, "node.topo", node);
    return node;
}

}  // namespace

TEST_CASE("apply_topology gives the same result for any whitespace, case or terminal escape sequences") {
    const std::string original = sample_topology;
    const std::string contents = GENERATE_COPY(values<std::string>({
        original,
        replace_in_topology("\t", "    "),
        replace_in_topology("\t", "\xc2\xa0 "),
        replace_in_topology("\n", "\r\n"),
        replace_in_topology("\n", "\r"),
        replace_in_topology("NV12", "\x1b[1;32mNV12\x1b[m\x1b[K"),
        replace_in_topology("SYS", "SOC"),
        text::to_lower(original),
        "\xef\xbb\xbf" + original,
        "\n$ nvidia-smi topo -m\n\n" + original,
        replace_in_topology("\tGPU0", "\t\x1b[4mGPU0", replace_in_topology("ID\n", "ID\x1b[0m\n")),
        replace_in_topology("\tGPU0", "\t[4mGPU0", replace_in_topology("ID\n", "ID[0m\n")),
    }));
    CAPTURE(contents);
    const Node node = apply_topology_to_sample_node(contents);
    CHECK(node.links.get_link(0, 1) == Link{PciePath::unknown, 12});
    CHECK(node.links.get_link(0, 2) == Link{PciePath::sys});
    CHECK(node.links.get_link(1, 2) == Link{PciePath::phb});
    CHECK(node.gpus[0].local_cpus == "0-7,16-23");
    CHECK(node.gpus[0].numa_node == 0);
    CHECK(node.gpus[1].numa_node == 5);
    CHECK(node.gpus[2].local_cpus.empty());
    CHECK(node.gpus[2].numa_node == 1);
    CHECK(node.gpus[3].numa_node == 1);
}

TEST_CASE("apply_topology rejects a malformed file with its path, line number and cause") {
    const std::string original = sample_topology;
    const auto check_error = [](const std::string& contents, const std::string& expected_text) {
        const Error error = capture_error([&] { apply_topology_to_sample_node(contents); });
        CHECK(error.get_code() == ErrorCode::config);
        CHECK(message_contains(error, expected_text));
    };
    check_error("", "node.topo:1: the file ends with no header");
    check_error(original.substr(original.find('\n')), "node.topo:2: this row has no header");
    check_error(original.substr(0, original.find("\nGPU2")),
                "node.topo:3: the file ends before the row of GPU2");
    check_error(original.substr(0, original.find("\tPHB")),
                "node.topo:3: the row ends before the column of GPU2");
    check_error(original + original, "node.topo:10: found 'gpu0' in place of the end of the table");
    check_error(replace_in_topology("\tNIC0", "\tGPU3"),
                "node.topo:1: the header names 4 GPUs, but the node has 3");
    check_error(replace_in_topology("\nGPU1", "\nGPU2"),
                "node.topo:3: found 'gpu2' in place of the row of GPU1");
    check_error(replace_in_topology("NV12", "NV999"),
                "node.topo:2: found 'nv999' in place of the link to GPU1");
    check_error(replace_in_topology("GPU1\tNV12", "GPU1\tNV2"),
                "node.topo:3: the rows of GPU0 and GPU1 disagree");
    check_error(replace_in_topology("8-15", "15-8"), "node.topo:3: found '15-8' in place of a list of CPUs");
}

}  // namespace gpualloc::gpu
