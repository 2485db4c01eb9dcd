// Tests Grid Engine's variables in the output of successful and failed allocations.
#include "gpualloc/cli/output/assignment_output.hpp"

#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "catch.hpp"
#include "gpualloc/scheduler/grid_engine/grid_engine_scheduler.hpp"

namespace gpualloc::cli {
namespace {

/// Returns the sh output for a grant of `gpus` on a node with four GPUs.
std::string format_sh_assignment(GpuList gpus, bool is_in_job) {
    const grid_engine::GridEngineScheduler scheduler;
    const Grant grant{.gpus = std::move(gpus)};
    const Node node{.gpus = std::vector<Gpu>(4)};
    return format_assignment(alloc::make_assignment(grant, {}, node, scheduler, is_in_job), OutputFormat::sh);
}

/// Returns the failure output while SGE_GPU is `inherited_value`, or unset. Leaves SGE_GPU unset.
std::string format_failure_with_sge_gpu(OutputFormat format, const char* inherited_value) {
    REQUIRE((inherited_value ? ::setenv("SGE_GPU", inherited_value, 1) : ::unsetenv("SGE_GPU")) == 0);
    std::string output = format_failed_assignment(format, "no GPU is free");
    REQUIRE(::unsetenv("SGE_GPU") == 0);
    return output;
}

}  // namespace

TEST_CASE("format_assignment in a job separates SGE_GPU with commas and SGE_HGR_gpu with spaces") {
    const gpu::Variables expected_variables{{"SGE_GPU", "1,3"}, {"SGE_HGR_gpu", "1 3"}};
    CHECK(grid_engine::make_sge_variables("1,3") == expected_variables);
    CHECK_THAT(format_sh_assignment({1, 3}, true),
               Catch::EndsWith("export SGE_GPU='1,3';\nexport SGE_HGR_gpu='1 3';\n"));
}

TEST_CASE("format_assignment in a job without GPUs sets SGE_GPU and SGE_HGR_gpu to -1") {
    CHECK_THAT(format_sh_assignment({}, true),
               Catch::EndsWith("export SGE_GPU='-1';\nexport SGE_HGR_gpu='-1';\n"));
}

TEST_CASE("format_assignment outside a job sets no Grid Engine variable") {
    CHECK_THAT(format_sh_assignment({1, 3}, false),
               Catch::Contains("export CUDA_VISIBLE_DEVICES='1,3';") && !Catch::Contains("SGE_"));
}

TEST_CASE("format_failed_assignment with SGE_GPU set overrides SGE_GPU and SGE_HGR_gpu with -1") {
    CHECK_THAT(format_failure_with_sge_gpu(OutputFormat::sh, "1,3"),
               Catch::EndsWith("export SGE_GPU='-1';\nexport SGE_HGR_gpu='-1';\n"));
    CHECK_THAT(format_failure_with_sge_gpu(OutputFormat::csh, "1,3"),
               Catch::EndsWith("setenv SGE_GPU '-1';\nsetenv SGE_HGR_gpu '-1';\n"));
}

TEST_CASE("format_failed_assignment without SGE_GPU sets no Grid Engine variable") {
    CHECK_THAT(format_failure_with_sge_gpu(OutputFormat::sh, nullptr),
               Catch::Contains("export CUDA_VISIBLE_DEVICES='-1';") && !Catch::Contains("SGE_"));
}

}  // namespace gpualloc::cli
