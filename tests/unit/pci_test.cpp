// Tests the ordering of PCI addresses and the classification of PCIe paths.
#include "gpualloc/gpu/pci.hpp"

#include <algorithm>

#include "catch.hpp"

namespace gpualloc::gpu {

TEST_CASE("precedes_in_bus_order sorts a five-digit domain after four-digit domains") {
    std::vector<std::string> addresses{"10000:01:00.0", "2000:01:00.0", "0000:b1:00.0", "0000:3b:00.0"};
    std::ranges::sort(addresses, precedes_in_bus_order);
    CHECK(addresses ==
          std::vector<std::string>{"0000:3b:00.0", "0000:b1:00.0", "2000:01:00.0", "10000:01:00.0"});
}

TEST_CASE("compute_pcie_path classifies a path by the bridges that both cards share") {
    const auto compute_path_to = [](const std::string& other_directory, bool is_same_numa_node = true) {
        return compute_pcie_path("../../../devices/pci0000:00/root1/up/down1/card",
                                 "../../../devices/" + other_directory, is_same_numa_node);
    };
    CHECK(compute_path_to("pci0000:00/root1/up/down2/other") == PciePath::pix);
    CHECK(compute_path_to("pci0000:00/root1/up/down2/up2/down3/other") == PciePath::pxb);
    CHECK(compute_path_to("pci0000:00/root2/other") == PciePath::phb);
    CHECK(compute_path_to("pci0000:40/root3/other") == PciePath::node);
    CHECK(compute_path_to("pci0000:80/root4/other", false) == PciePath::sys);
    CHECK(compute_path_to("") == PciePath::unknown);
}

}  // namespace gpualloc::gpu
