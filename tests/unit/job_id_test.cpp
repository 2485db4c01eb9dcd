// Tests the matching of a site's job ids against running Grid Engine jobs.
#include "gpualloc/scheduler/grid_engine/job_id.hpp"

#include "catch.hpp"

namespace gpualloc::grid_engine {

TEST_CASE("is_finished_job: an id is finished only if it can denote no running job") {
    const std::vector<std::string> running_ids{"5", "6", "7.2"};
    for (const char* id : {"5", "5.undefined", "6.1", "7.2", "by-hand"}) {
        CAPTURE(id);
        CHECK_FALSE(is_finished_job(id, running_ids));
    }
    CHECK(is_finished_job("7.1", running_ids));
    CHECK(is_finished_job("8", running_ids));
}

}  // namespace gpualloc::grid_engine
