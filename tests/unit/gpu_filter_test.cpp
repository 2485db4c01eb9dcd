// Tests the selection of GPUs by a GpuFilter.
#include "catch.hpp"
#include "gpualloc/core/gpu_request.hpp"

namespace gpualloc {

TEST_CASE("filter_gpus: a model filter matches whole words, ignoring case and separators") {
    const Node node{
        .gpus = {{.model = "NVIDIA A10"}, {.model = "NVIDIA A100-SXM4-40GB"}, {.model = "GeForce RTX 4090"}}};
    CHECK(filter_gpus(node, {0, 1, 2}, {.model = "a10"}) == GpuList{0});
    CHECK(filter_gpus(node, {0, 1, 2}, {.model = "A100 sxm4"}) == GpuList{1});
    CHECK(filter_gpus(node, {0, 1, 2}, {.model = "rtx4090"}) == GpuList{2});
}

TEST_CASE("filter_gpus: a model filter may skip words, but not reorder them") {
    const Node node{.gpus = {{.model = "NVIDIA A100-SXM4-80GB"}, {.model = "NVIDIA A100-SXM4-40GB"}}};
    CHECK(filter_gpus(node, {0, 1}, {.model = "a100_80gb"}) == GpuList{0});
    CHECK(filter_gpus(node, {0, 1}, {.model = "80gb a100"}).empty());
    CHECK(filter_gpus(node, {0, 1}, {.model = "-"}).empty());
}

TEST_CASE("format_memory_size uses the unit in which the size is a whole number") {
    CHECK(format_memory_size(57220) == "60G");
    CHECK(format_memory_size(16384) == "16GiB");
    CHECK(format_memory_size(16000) == "16000MiB");
}

}  // namespace gpualloc
