"""The problems that --check reports in the configuration of a real cell, after --setup on node1."""
import pytest

from support.cell import PROLOG, WRAPPER, edit_config
from support.fake_driver import FakeDriver
from support.setup_helpers import SETUP_COMMAND, get_check_problems, get_single_fix, install_files_only

NODE_DATA_PATH = "/etc/gpualloc/node1.data"


@pytest.fixture(scope="module")
def module_cell(make_cell):
    cell = make_cell()
    FakeDriver(cell.master, log_calls=False)
    install_files_only(cell.master)
    cell.master.run(SETUP_COMMAND, check=True, timeout=90)
    return cell


def wait_for_no_problems(cell):
    """The sensor's load value may be missing until execd's first report under a new configuration."""
    try:
        cell.wait_for_qmaster(lambda: not get_check_problems(cell.master), "--check to report no problem")
    except AssertionError as error:
        raise AssertionError(f"{error}: {get_check_problems(cell.master)}") from None


@pytest.fixture
def node(cell):
    wait_for_no_problems(cell)
    return cell.master


def test_check_as_unprivileged_user_lists_skipped_checks(node):
    assert node.check_output("gpualloc --check", user="alice").splitlines() == [
        "not checked: device isolation (FENCE): only root can test it",
        "No problem found on node1, a Grid Engine execution host with 4 GPUs."]
    result_without_qconf = node.run("PATH=/missing /usr/local/bin/gpualloc --check", user="alice")
    assert "not checked: Grid Engine: qconf is not in PATH" in result_without_qconf.stdout


@pytest.mark.parametrize("capacity", [3, 5])
def test_check_wrong_capacity_prints_working_fix(cell, node, capacity):
    cell.add_consumable(capacity=capacity)
    node.run(get_single_fix(node, f"gpu is {capacity}, but it has 4"), check=True)
    assert get_check_problems(node) == {}


def test_check_capacity_reduced_for_drain_is_accepted_until_resume(cell, node):
    cell.cleanups.callback(node.run, "gpualloc --resume 1")
    drain_output = node.check_output("gpualloc --drain 1 --reason fan")
    assert get_check_problems(node) == {}
    node.run(drain_output.split("run: ")[1], check=True)
    assert get_check_problems(node) == {}
    node.run("gpualloc --resume 1", check=True)
    assert "gpu=4" in get_single_fix(node, "capacity")


def test_check_data_file_inconsistent_with_cell_reports_each_key(cell, node):
    cell.add_consumable(default=1)
    assert get_single_fix(node, "disagrees") == "set DEFAULT=1 there"
    node.write(NODE_DATA_PATH, "HOOKS=yes DEFAULT=1/slot")
    assert get_single_fix(node, "disagrees") == "set DEFAULT=1 there"
    assert "keeps its own value" in node.check_output(SETUP_COMMAND)
    node.write(NODE_DATA_PATH, "DEFAULT=1.0")
    assert get_single_fix(node, "lacks HOOKS=yes")
    node.write(NODE_DATA_PATH, "HOOKS=yes DEFAULT=1 RESOURCE=gpu,mig:1g.10gb")
    assert get_single_fix(node, "no complex mig")


def test_check_ratio_rule_with_consumable_extra_slots_or_subordinate_reports_problems(cell, node):
    node.write(NODE_DATA_PATH, "HOOKS=yes CPU=16")
    assert "RESOURCE=gpu" in get_single_fix(node, "mixed with the consumable gpu")
    cell.add_queue("low.q", slots=4)
    cell.set_queue(subordinate_list="low.q=1")
    problems = "\n".join(get_check_problems(node))
    assert "20 slots here, but CPU=16" in problems and "all.q suspends its subordinate low.q" in problems
    node.write(NODE_DATA_PATH, "HOOKS=yes CPU=16 RESOURCE=gpu")
    assert "note: all.q suspends" in node.check_output("gpualloc --check")


def test_check_unprivileged_or_nonexistent_prolog_reports_problem(cell, node):
    cell.set_hooks(PROLOG.removeprefix("root@"), None)
    assert "root@" in get_single_fix(node, "runs as the job's owner")
    cell.set_hooks("root@/opt/missing/prolog", None)
    assert get_single_fix(node, "/opt/missing/prolog")


def test_check_missing_profile_script_is_fixed_by_setup(cell, node):
    node.remove("/etc/csh/login.d/gpualloc.csh")
    assert get_single_fix(node, "lacks gpualloc.csh") == "gpualloc --setup"
    node.run(SETUP_COMMAND, check=True)
    wait_for_no_problems(cell)


def test_check_with_dir_option_verifies_capacity_but_not_hooks(node):
    node.write("/home/alice/gpus/default.data", "EXCLUDE=0")
    assert get_single_fix(node, "gpu is 4, but it has 3", options="--dir /home/alice/gpus")


@pytest.mark.parametrize("key, expected_text", [
    ("prolog", "no prolog"), ("epilog", "no epilog"), ("shepherd_cmd", "shepherd_cmd"),
    ("load_sensor", "no load sensor")])
def test_check_missing_hook_is_fixed_by_setup(cell, node, key, expected_text):
    # Deleting and re-adding the host configuration could stop the sensor for a single load report. execd
    # sends only changed load values, and may then never send the sensor's value again.
    cell.load_object("-Mconf", edit_config(cell.read_host_config(node), {key: "none"}), node.name)
    cell.load_object("-Mconf", edit_config(cell.qconf("-sconf"), {}), "global")  # makes execd reload both
    cell.wait_for_execd_config()
    if key == "load_sensor":
        cell.wait_for_qmaster(lambda: "gpu=" not in cell.qconf("-se", node.name).split("load_values")[1],
                              "the gpu load value to expire")
    fixes = [fix for problem, fix in get_check_problems(node).items() if expected_text in problem]
    assert fixes == ["gpualloc --setup"]
    node.run(SETUP_COMMAND, check=True, timeout=90)
    wait_for_no_problems(cell)


def test_check_group_writable_launcher_is_fixed_by_setup(cell, node):
    node.run("chmod g+w /etc/gpualloc/load-sensor", check=True)
    assert get_single_fix(node, "load-sensor is writable") == "chmod go-w /etc/gpualloc/load-sensor"
    assert "write /etc/gpualloc/load-sensor" in node.check_output(SETUP_COMMAND)
    wait_for_no_problems(cell)


def test_check_wrapper_that_rejects_scheduler_arguments_reports_problem(node):
    node.remove(WRAPPER)
    node.write(WRAPPER, """#!/bin/sh
        [ $# = 0 ] && exec /usr/local/bin/gpualloc --shepherd; echo no option $1""", 0o755)
    assert any("-bg fails: no option -bg" in problem for problem in get_check_problems(node))


def test_check_site_prolog_that_sets_gpu_variables_reports_problem(cell, node):
    node.write("/usr/local/site/prolog",
               "#!/bin/sh\necho CUDA_VISIBLE_DEVICES=0 >>$SGE_JOB_SPOOL_DIR/environment\n", 0o755)
    cell.set_hooks("root@/usr/local/site/prolog", None)
    assert get_single_fix(node, "overwrites the job's GPU variables")


def test_check_execd_service_without_delegation_is_fixed_by_setup(cell, node):
    """A stub replaces systemctl, and execd is moved to a cgroup with the name of a service."""
    def get_unit_fixes():
        return [fix for problem, fix in get_check_problems(node).items() if "execd.service" in problem]

    root_cgroup = node.check_output("findmnt -n -t cgroup2 -o TARGET")
    execd_pid = cell.read_execd_pid(node)
    node.write("/tmp/systemctl", "#!/bin/sh\ncat /tmp/loaded 2>/dev/null || echo Delegate=no\n", 0o755)
    cell.cleanups.callback(node.run, f"""echo {execd_pid} >{root_cgroup}/cgroup.procs
        umount /bin/systemctl; rm -r /run/systemd /etc/systemd/system/execd.service.d""")
    node.check_output(f"""set -e; mkdir -p /run/systemd/system {root_cgroup}/execd.service
        echo {execd_pid} >{root_cgroup}/execd.service/cgroup.procs
        mount --bind /tmp/systemctl /bin/systemctl""")
    assert get_unit_fixes() == ["gpualloc --setup"]
    node.check_output(SETUP_COMMAND)
    assert get_unit_fixes() == ["systemctl daemon-reload"]
    node.check_output("grep ^Delegate= /etc/systemd/system/execd.service.d/gpualloc.conf >/tmp/loaded")
    assert get_unit_fixes() == []
