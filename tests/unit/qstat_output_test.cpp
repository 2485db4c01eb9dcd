// Tests the parser of `qstat -f -r -xml`.
#include "gpualloc/scheduler/grid_engine/qstat_output.hpp"

#include <fmt/format.h>

#include "catch.hpp"

namespace gpualloc::grid_engine {
namespace {

std::string make_job_xml(int job_number, int slot_count, const std::string& other_elements) {
    return fmt::format(
        "<job_list state=\"running\">\n <JB_job_number>{}</JB_job_number>\n <slots>{}</slots>\n "
        "{}\n</job_list>\n",
        job_number, slot_count, other_elements);
}

std::string make_request_xml(const std::string& name, const std::string& value) {
    return fmt::format(R"(<hard_request name="{}" resource_contribution="0.000000">{}</hard_request>)", name,
                       value);
}

std::string make_queue_xml(const std::string& name, const std::string& jobs) {
    return "<Queue-List>\n <name>" + name + "</name>\n <slots_used>9</slots_used>\n" + jobs +
           "</Queue-List>\n";
}

std::string make_qstat_xml(const std::string& queues, const std::string& pending_jobs = "") {
    return "<?xml version='1.0'?>\n<job_info xmlns:xsd=\"x\">\n<queue_info>\n" + queues +
           "</queue_info>\n<job_info>\n" + pending_jobs + "</job_info>\n</job_info>\n";
}

/// Returns the parsed requests of a job that has `job_elements`.
std::vector<ResourceRequest> parse_single_job_requests(const std::string& job_elements) {
    const std::string xml = make_qstat_xml(make_queue_xml("q@n", make_job_xml(1, 1, job_elements)));
    return parse_qstat_output(xml, 1, 1).value().requests;
}

TEST_CASE("parse_qstat_output: a task in two queues has the slots of each and its requests once") {
    const std::string task_3 = "<tasks>3</tasks>" + make_request_xml("gpu", "2");
    const std::string first_queue =
        make_queue_xml("a.q@n1.example", make_job_xml(7, 2, task_3) + make_job_xml(7, 5, "<tasks>4</tasks>"));
    const std::string second_queue = make_queue_xml(
        "b.q@n1.example", make_job_xml(8, 1, make_request_xml("gpu", "4")) + make_job_xml(7, 1, task_3));
    const std::string xml = make_qstat_xml(first_queue + second_queue, make_job_xml(7, 9, task_3));

    const QstatJob job = parse_qstat_output(xml, 7, 3).value();
    CHECK(job.queue_slots == std::vector<QueueSlots>{{"n1.example", 2}, {"n1.example", 1}});
    CHECK(job.requests == std::vector<ResourceRequest>{{"gpu", 2}});
    CHECK(parse_qstat_output(xml, 8, 1)->requests == std::vector<ResourceRequest>{{"gpu", 4}});
    CHECK(parse_qstat_output(xml, 9, 1)->queue_slots.empty());
}

TEST_CASE("parse_qstat_output: soft requests and text that resembles a hard request are ignored") {
    const std::string elements = R"(<full_job_name>hard_request name="gpu">4</full_job_name>)"
                                 R"(<soft_request name="gpu">4</soft_request>)" +
                                 make_request_xml("arch", "%lt;hard_request name=\"gpu\">4");
    CHECK(parse_single_job_requests(elements) == std::vector<ResourceRequest>{{"arch", 0}});
}

TEST_CASE("parse_qstat_output: an amount in any syntax has the value that the qmaster computes") {
    const std::vector<std::pair<std::string, double>> cases = {
        {"2", 2},    {"0.125", 0.125}, {"010", 8}, {"0x10", 16}, {"1e1", 10}, {"2k", 2000}, {"1K", 1024},
        {"TRUE", 1}, {"0:1:5", 65},    {"-1", 0},  {"nan", 0},   {"1T", 1e6}, {"", 0}};
    for (const auto& [input, expected_amount] : cases) {
        CAPTURE(input);
        CHECK(parse_single_job_requests(make_request_xml("gpu", input)).at(0).amount == expected_amount);
    }
}

TEST_CASE("parse_qstat_output: output truncated at any byte never yields part of a job's slots") {
    const std::string xml =
        make_qstat_xml(make_queue_xml("a@n", make_job_xml(1, 2, make_request_xml("gpu", "2"))) +
                       make_queue_xml("b@n", make_job_xml(1, 3, "")));
    for (std::size_t length = 0; length < xml.size(); ++length) {
        const auto job = parse_qstat_output(xml.substr(0, length), 1, 1);
        REQUIRE((!job || count_host_slots(job->queue_slots, "n") == 5));
    }
}

}  // namespace
}  // namespace gpualloc::grid_engine
