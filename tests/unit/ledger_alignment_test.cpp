// Tests the renumbering of granted GPUs when the node's GPUs change.
#include "catch.hpp"
#include "gpualloc/core/ledger.hpp"

namespace gpualloc {

TEST_CASE("align_with_node: a grant keeps its card when indexes shift and while the card is missing") {
    Ledger ledger{.gpu_ids = {"a", "b", "c"}, .grants = {{.id = "x", .gpus = {1}}, {.id = "y", .gpus = {2}}}};
    ledger.align_with_node({.gpus = {{.id = "a"}, {.id = "c"}, {.id = "d"}}});
    CHECK(ledger.grants[0].gpus == GpuList{3});
    CHECK(ledger.grants[1].gpus == GpuList{1});

    ledger.align_with_node({});
    ledger.align_with_node({.gpus = {{.id = "a"}, {.id = "b"}, {.id = "c"}, {.id = "d"}}});
    CHECK(ledger.grants[0].gpus == GpuList{1});
    CHECK(ledger.grants[1].gpus == GpuList{2});
}

}  // namespace gpualloc
