// The steps that --setup plans for an execution host, and their undo records.
#include "gpualloc/scheduler/grid_engine/setup/cell_plan.hpp"
#include "catch.hpp"
#include "gpualloc/scheduler/grid_engine/setup/cell_steps.hpp"
#include "gpualloc/scheduler/grid_engine/setup/hook_config.hpp"
#include "gpualloc/scheduler/grid_engine/setup/resource_config.hpp"
#include "gpualloc/setup/undo_script.hpp"
#include "gpualloc/store/data_file.hpp"
#include "setup_fixtures.hpp"

namespace gpualloc::grid_engine::cell_plan_test {
namespace {

using Lines = std::vector<std::string>;

struct ExecutionHostFixture {
    setup::HostState host = testing::make_installed_host();
    CellConfig cell{.host_name = "node1", .global = {{"load_report_time", "00:00:02"}}};
    ClientCommands commands{.directory = "/opt/sge/bin",
                            .environment = {"SGE_ROOT=/opt/my cell,1"},
                            .admin_uid = 105,
                            .is_execd_running = true};

    void set_data_file(const std::string& contents) {
        host.data_path = "/etc/gpualloc/node1.data";
        host.files[host.data_path] = {{0, 0, 0644}, contents};
        host.config = store::parse_data_file(contents, host.data_path);
    }

    /// Sets the state that version 0.1.0 leaves in a cell whose global shepherd_cmd is /site/wrapper.
    void set_released_configuration() {
        set_data_file("HOOKS=yes # added by gpualloc --setup\n");
        cell.global["shepherd_cmd"] = "/site/wrapper";
        cell.local = {{"prolog", "root@/usr/local/bin/gpualloc --prolog"},
                      {"epilog", "root@/usr/local/bin/gpufree --epilog"},
                      {"shepherd_cmd", "/etc/gpualloc/shepherd"},
                      {"load_sensor", "/etc/gpualloc/load-sensor"}};
        cell.complexes = parse_complexes("gpu gpu INT <= YES JOB 0 0\n");
        cell.capacities = {{"gpu", "4"}};
        const std::string comments =
            "# Written by gpualloc --setup.\n# This host follows the global configuration.\n";
        host.files["/etc/gpualloc/load-sensor"] = {
            {0, 0, 0755}, "#!/bin/sh\n" + comments + "exec /usr/local/bin/gpualloc --load-sensor\n"};
        host.files["/etc/gpualloc/shepherd"] = {
            {0, 0, 0755},
            "#!/bin/bash -p\n" + comments + "exec /usr/local/bin/gpualloc --shepherd -- /site/wrapper\n"};
    }

    [[nodiscard]] CellPlan make_plan() const { return plan_cell_setup(host, cell, commands); }
    [[nodiscard]] Lines describe_plan() const { return testing::describe_steps(make_plan().steps); }
};

TEST_CASE_METHOD(ExecutionHostFixture,
                 "plan_cell_setup: files precede the hooks, and the capacity comes last") {
    CHECK(describe_plan() ==
          Lines{"add HOOKS=yes to /etc/gpualloc/node1.data",
                "add to the whole cell the complex gpu gpu INT <= YES JOB 0 0",
                "write /etc/gpualloc/load-sensor, which runs /usr/local/bin/gpualloc --load-sensor",
                "in the configuration of node1, set\n"
                "epilog       root@/usr/local/bin/gpufree --epilog\n"
                "load_sensor  /etc/gpualloc/load-sensor\n"
                "prolog       root@/usr/local/bin/gpualloc --prolog\n"
                "shepherd_cmd /usr/local/bin/gpualloc-shepherd\n"
                "and save the global one unchanged, so that execd notices",
                "wait until execd has that configuration, up to 30 s", "give node1 the capacity gpu=4"});
}

TEST_CASE_METHOD(ExecutionHostFixture, "plan_cell_setup: a host that version 0.1.0 set up needs no step") {
    set_released_configuration();
    CHECK(describe_plan().empty());
    CHECK(find_chained_wrapper(host, cell) == "/site/wrapper");
}

TEST_CASE_METHOD(ExecutionHostFixture, "plan_cell_setup: an untrusted launcher is rewritten") {
    set_released_configuration();
    host.untrusted_paths.push_back({setup::UntrustedPath::Role::launcher, sensor_launcher_path, {}});
    CHECK(describe_plan() ==
          Lines{"write /etc/gpualloc/load-sensor, which runs /usr/local/bin/gpualloc --load-sensor"});
}

TEST_CASE_METHOD(ExecutionHostFixture, "plan_cell_setup: new global hooks are chained or no longer hidden") {
    set_released_configuration();
    cell.global["prolog"] = "/site/prolog";
    cell.global["shepherd_cmd"] = "/site/new wrapper";
    cell.global["load_sensor"] = "/site/sensor";
    CHECK(describe_plan() == Lines{"write /etc/gpualloc/shepherd, which runs /usr/local/bin/gpualloc "
                                   "--shepherd -- '/site/new wrapper'",
                                   "in the configuration of node1, set\n"
                                   "load_sensor  /etc/gpualloc/load-sensor,/site/sensor\n"
                                   "prolog       as in the global one\n"
                                   "and save the global one unchanged, so that execd notices"});
    CHECK(make_plan().notes == Lines{"the site's prolog /site/prolog stays, and must no longer assign GPUs"});
}

TEST_CASE_METHOD(ExecutionHostFixture, "plan_cell_setup: a data file key with another value yields a note") {
    set_released_configuration();
    set_data_file("HOOKS=no");
    CHECK(describe_plan().empty());
    CHECK(make_plan().notes ==
          Lines{"/etc/gpualloc/node1.data keeps its own value, although the cell requires HOOKS=yes"});
}

TEST_CASE_METHOD(ExecutionHostFixture,
                 "plan_cell_setup: a shortcut or a non-consumable is rejected as RESOURCE") {
    set_data_file("RESOURCE=gpu");
    cell.complexes = parse_complexes(GENERATE("cards gpu INT <= YES JOB 0 0", "gpu gpu INT <= YES NO 0 0"));
    CHECK(::capture_error([&] { static_cast<void>(make_plan()); }).get_code() == ErrorCode::config);
}

TEST_CASE_METHOD(ExecutionHostFixture, "plan_cell_setup: every undo record is restored unchanged") {
    cell.local = {{"load_sensor", "/site/a,/site/b c"}, {"epilog", "none"}};
    cell.capacities = {{"gpu", "9"}};
    std::string records;
    for (const auto& step : make_plan().steps) records += step->format_undo_record();
    CHECK(records.find(
              "host_configuration host=node1 "
              "previous=epilog=none,load_sensor=/site/a%2C/site/b%20c,prolog=,shepherd_cmd= wait_seconds=6 "
              "qconf_directory=/opt/sge/bin admin_uid=105 environment=SGE_ROOT=/opt/my%20cell%2C1\n") !=
          std::string::npos);

    std::string restored_records;
    const setup::SetupSteps restored_steps = setup::parse_undo_records(records, get_undo_record_parsers());
    for (const auto& step : restored_steps) restored_records += step->format_undo_record();
    CHECK(restored_steps.size() == 5);
    CHECK(restored_records == records);
    CHECK(QconfLocation::from_commands(commands).to_commands().environment == commands.environment);
}

TEST_CASE_METHOD(ExecutionHostFixture,
                 "find_missing_data_keys: lists the keys that describe the cell's complex") {
    cell.complexes = parse_complexes("ngpus ng INT <= YES YES 1 0");
    CHECK(find_missing_data_keys(host.config, cell) == Lines{"RESOURCE=ngpus", "DEFAULT=1/slot"});
    cell.complexes = parse_complexes("GPU GPU RSMAP <= YES HOST NONE 0");
    CHECK(find_missing_data_keys(host.config, cell) == Lines{"RESOURCE=GPU", "PER=host", "RSMAP=yes"});
    CHECK_FALSE(needs_load_sensor(host.config, cell));
}

TEST_CASE_METHOD(ExecutionHostFixture,
                 "select_resources: uses the only complex whose name shows that it counts GPUs") {
    const std::string name = GENERATE("gpu_card", "NVIDIA_GPUS", "cuda_devices");
    cell.complexes = parse_complexes(name + " c INT <= YES JOB 0 0\ngpu_mem m INT <= YES JOB 0 0\n");
    CHECK(select_resources(host.config, cell) == std::vector<Resource>{{name, ""}});
    CHECK_FALSE(diagnose_resource_choice(host, cell));

    cell.complexes.push_back(parse_complexes("gpu gpu INT <= YES JOB 0 0").front());
    CHECK(select_resources(host.config, cell).front().name == "gpu");
    cell.capacities = {{name, "4"}};
    CHECK(select_resources(host.config, cell).front().name == name);
}

TEST_CASE_METHOD(ExecutionHostFixture,
                 "plan_cell_setup: an ambiguous GPU complex is an error until RESOURCE= is set") {
    const auto [complexes, capacities] = GENERATE(
        table<std::string, std::string>({{"gpu_a a INT <= YES JOB 0 0\ngpu_b b INT <= YES JOB 0 0", ""},
                                         {"gpu_percent p INT <= YES JOB 0 0", "gpu_percent=400"},
                                         {"a100 a INT <= YES JOB 0 0", "a100=4"},
                                         {"cards c RSMAP <= YES JOB 0 0", "cards=2(0 1)"}}));
    cell.complexes = parse_complexes(complexes);
    cell.capacities = parse_assignments(capacities);
    CHECK(capture_error([&] { static_cast<void>(make_plan()); }).get_code() == ErrorCode::config);
    set_data_file("RESOURCE=gpu");
    CHECK_FALSE(make_plan().steps.empty());
}

TEST_CASE_METHOD(ExecutionHostFixture, "diagnose_rsmap_ids: reports an id that is not a GPU of the host") {
    const auto [capacity, is_valid] =
        GENERATE(table<std::string, bool>({{"4(0-3)", true},
                                           {"4(gpu0 1 0000:02:00.0 3)", true},
                                           {"2(gpu0:SCCScc gpu1[cuda_id=1])", true},
                                           {"4(1-4)", false},
                                           {"4(1 2 3 4)", false},
                                           {"4(a b c d)", false}}));
    cell.complexes = parse_complexes("gpu gpu RSMAP <= YES JOB 0 0");
    cell.capacities = {{"gpu", capacity}};
    CHECK(diagnose_rsmap_ids({"gpu", ""}, host.node, cell).has_value() != is_valid);
}

TEST_CASE_METHOD(ExecutionHostFixture, "compute_capacity_correction: a drained GPU may be counted or not") {
    host.node.gpus[1].drain_reason = "fan";
    const auto [capacity, expected_value] =
        GENERATE(table<std::string, std::string>({{"2", "3"}, {"3", ""}, {"4", ""}, {"5", "3"}}));
    cell.capacities = {{"gpu", capacity}};
    CHECK(compute_capacity_correction({"gpu", ""}, host.node, cell) == expected_value);
}

TEST_CASE("list_hook_programs: strips users and arguments, and omits paths with variables") {
    const CellConfig cell{.global = {{"prolog", "root@/site/prolog -x"}, {"load_sensor", "/site/a, /site/b"}},
                          .queues = {{{"epilog", "/site/$host/epilog"}, {"prolog", "/site/a"}}}};
    CHECK(list_hook_programs(cell) == Lines{"/site/a", "/site/b", "/site/prolog"});
}

}  // namespace
}  // namespace gpualloc::grid_engine::cell_plan_test
