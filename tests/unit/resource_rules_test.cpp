// Tests the rules that convert a Grid Engine job's slots and requests to GPUs.
#include "gpualloc/scheduler/grid_engine/resource_rules.hpp"
#include "gpualloc/alloc/rejection_message.hpp"

#include "catch.hpp"

namespace gpualloc::grid_engine {
namespace {

JobGpuRequests compute_on_four_gpus(const Config& config, const JobResources& resources,
                                    const RsmapIds& rsmap_ids = {}) {
    return compute_job_requests(config, {.gpus = std::vector<Gpu>(4)}, resources, rsmap_ids);
}

std::string describe_job_requests(const Config& config, const JobResources& resources,
                                  const RsmapIds& rsmap_ids = {}) {
    return alloc::describe_requests(compute_on_four_gpus(config, resources, rsmap_ids).requests);
}

TEST_CASE("compute_job_requests: a request yields the amount that was debited on this host") {
    using enum ConsumableType;
    CHECK(describe_job_requests({}, {8, true, {{"gpu", 1, per_job}}}) == "1 GPU");
    CHECK(describe_job_requests({}, {8, true, {{"gpu", 1, per_slot}}}) == "8 GPUs");
    CHECK(describe_job_requests({}, {10, true, {{"gpu", 0.1, per_slot}}}) == "1 GPU");
    CHECK(describe_job_requests({}, {2, true, {{"gpu", 0.125, per_slot}}}) == "0.25 GPU");
    CHECK(describe_job_requests({}, {3, true, {{"gpu", 0.5, per_slot}}}) == "2 GPUs");
    CHECK(describe_job_requests({}, {2, false, {{"gpu", 1, per_job}}}).empty());
    CHECK(describe_job_requests({.counts_per_host = true}, {2, false, {{"gpu", 1, per_job}}}) == "1 GPU");
    CHECK(describe_job_requests({.default_request = 1}, {4}) == "1 GPU");
    CHECK(describe_job_requests({.slot_count = 4, .default_request = 1}, {4, true, {{"gpu", 0}}}).empty());
}

TEST_CASE("compute_job_requests: the ratio rule rounds the job's share of the GPUs down") {
    for (int host_slots = 1; host_slots <= 24; ++host_slots) {
        for (int job_slots = 1; job_slots <= host_slots; ++job_slots) {
            const JobGpuRequests result = compute_on_four_gpus({.slot_count = host_slots}, {job_slots});
            const int gpu_count = result.requests.empty() ? 0 : result.requests[0].amount.gpu_count;
            CHECK(gpu_count * host_slots <= job_slots * 4);
            CHECK((gpu_count + 1) * host_slots > job_slots * 4);
            CHECK(result.no_gpu_reason.empty() == (gpu_count > 0));
        }
    }
}

TEST_CASE("compute_job_requests: RESOURCE= disables the ratio rule") {
    CHECK(describe_job_requests({.slot_count = 4, .has_explicit_resources = true}, {4}).empty());
}

TEST_CASE("compute_job_requests: RSMAP ids are accepted only up to the requested count") {
    const Config config{.uses_rsmap = true};
    CHECK(describe_job_requests(config, {1, true, {{"gpu", 3}}}, {{"gpu", {"gpu3", "1", "1"}}}) ==
          "2 GPUs among 1,3");
    CHECK(describe_job_requests(config, {1}, {{"gpu", {"0"}}}).empty());
    const Error error =
        capture_error([&] { describe_job_requests(config, {1, true, {{"gpu", 1}}}, {{"gpu", {"0", "1"}}}); });
    CHECK(error.get_code() == ErrorCode::unsatisfiable);
}

TEST_CASE("compute_job_requests: scoped requests are added up, and a granted amount replaces them") {
    using enum ConsumableType;
    const ResourceRequest master_request{"gpu", 2, per_slot, RequestScope::master};
    const ResourceRequest slave_request{"gpu", 1, per_slot, RequestScope::slave};
    CHECK(describe_job_requests({}, {3, true, {master_request}}) == "2 GPUs");
    CHECK(describe_job_requests({}, {3, false, {master_request}}).empty());
    CHECK(describe_job_requests({}, {3, false, {slave_request}}) == "3 GPUs");
    CHECK(describe_job_requests({}, {3, true, {master_request, slave_request}}) == "4 GPUs");
    CHECK(describe_job_requests({}, {3, true, {slave_request}, {{"gpu", "node1", 3}}}) == "3 GPUs");
}

TEST_CASE("allow_rsmap_substitutes: adds only GPUs of the booked model") {
    const Node node{.gpus = {{.model = "A100"}, {.model = "T4"}, {.model = "A100"}}};
    JobGpuRequests job_gpus =
        compute_job_requests({.uses_rsmap = true}, node, {1, true, {{"gpu", 1}}}, {{"gpu", {"0"}}});
    allow_rsmap_substitutes(node, job_gpus);
    CHECK(alloc::describe_requests(job_gpus.requests) == "1 GPU among 0,2");
}

}  // namespace
}  // namespace gpualloc::grid_engine
