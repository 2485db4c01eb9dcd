// Tests the timeouts of run_probe, which are too long for an end-to-end test.
#include "gpualloc/gpu/probe.hpp"

#include <unistd.h>

#include "catch.hpp"

namespace gpualloc::gpu {

TEST_CASE("run_probe gives each expected card a fault if the driver does not start within the timeout") {
    Inventory inventory = make_blank_inventory(2);
    inventory.cards[0].gpu.pci_address = "queried";
    const auto is_expected = [](const Card& card) { return card.gpu.pci_address == "queried"; };
    run_probe([](int) { ::pause(); }, is_expected, {.timeout = std::chrono::milliseconds(1)}, inventory);

    const GpuStatus& status = inventory.cards[0].gpu.status;
    CHECK(status.fault.starts_with("state unknown: the GPU driver did not respond"));
    CHECK(status.pending_query == PendingQuery::none);
    CHECK(inventory.cards[1].gpu.status.fault.empty());
    CHECK_FALSE(inventory.is_cacheable);
}

}  // namespace gpualloc::gpu
