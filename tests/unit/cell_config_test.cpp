// Parsing and editing of qconf's output.
#include "gpualloc/scheduler/grid_engine/setup/cell_config.hpp"
#include "catch.hpp"

namespace gpualloc::grid_engine::cell_config_test {
namespace {

TEST_CASE("parse_objects: a repeated key starts the next object, and comments are skipped") {
    const auto queues =
        parse_objects("#node1:\nqname  all.q\nprolog root@/bin/a  -x \n\nqname low.q\nslots 4");
    CHECK(queues == std::vector<Settings>{{{"qname", "all.q"}, {"prolog", "root@/bin/a  -x"}},
                                          {{"qname", "low.q"}, {"slots", "4"}}});
    CHECK(parse_object("#node1:\n").empty());
}

TEST_CASE("parse_assignments: an entry without a value is skipped") {
    CHECK(parse_assignments("gpu=2(0 1), slots = 16,NONE") == Settings{{"gpu", "2(0 1)"}, {"slots", "16"}});
}

TEST_CASE("CellConfig: a host's setting overrides the global one, even with none") {
    const CellConfig cell{.global = {{"prolog", "/a"}, {"epilog", "/b"}, {"shepherd_cmd", "/c"}},
                          .local = {{"prolog", "/d"}, {"epilog", "NONE"}}};
    CHECK(cell.get_effective_setting("prolog") == "/d");
    CHECK(cell.get_effective_setting("epilog").empty());
    CHECK(cell.get_effective_setting("shepherd_cmd") == "/c");
}

TEST_CASE("CellConfig: the capacity of an RSMAP is its count") {
    const CellConfig cell{.capacities = {{"gpu", "2(0 1)"}}};
    CHECK(cell.get_capacity("gpu") == 2.0);
    CHECK_FALSE(cell.get_capacity("mig"));
}

TEST_CASE("CellConfig: the slot count is the queues' total, limited by the host's capacity") {
    CellConfig cell{.queues = {{{"slots", "16"}}, {{"slots", "4"}}}};
    CHECK(cell.count_slots() == 20);
    cell.capacities["slots"] = "16";
    CHECK(cell.count_slots() == 16);
}

TEST_CASE("CellConfig: the load report interval is between one second and one day") {
    const auto [value, expected_seconds] = GENERATE(table<std::string, long>(
        {{"00:01:30", 90}, {"40", 40}, {"none", 1}, {"4000000000:0:0:0:0:0:0", 86'400}}));
    CHECK(CellConfig{.global = {{"load_report_time", value}}}.get_load_report_interval().count() ==
          expected_seconds);
}

TEST_CASE("edit_settings: replaces, adds and removes whole keys, and keeps the other lines") {
    CHECK(edit_settings("#node1:\nprolog /a\nprolog_x /b\nepilog\t/c",
                        {{"prolog", "/d"}, {"epilog", ""}, {"xterm", "/e"}}) ==
          "#node1:\nprolog_x /b\nprolog /d\nxterm /e\n");
}

}  // namespace
}  // namespace gpualloc::grid_engine::cell_config_test
