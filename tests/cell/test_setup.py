"""--setup and its undo script on a real cell, and the commands in docs/admins.md."""
import pytest

from support.batch import read_grants
from support.cell import parse_config
from support.fake_driver import FakeDriver
from support.host import wait_until
from support.manual import read_code_blocks
from support.released_setup import (RELEASED_HOST_CONFIGURATION, SITE_WRAPPER_PATH,
                                    install_released_setup_files)
from support.setup_helpers import (BINARY_PATH, SETUP_COMMAND, get_check_problems, install_files_only,
                                   run_printed_undo, set_host_configuration, snapshot_setup_files)
from support.shepherd_wrapper import EXEC_SHEPHERD

pytestmark = pytest.mark.usefixtures("assert_no_queue_errors")

ECHO_SGE_GPU = 'echo "gpus=$SGE_GPU"'
NODE_DATA_PATH = "/etc/gpualloc/node1.data"
SETUP_TIMEOUT = 90  # seconds; --setup waits for execd's load reports


@pytest.fixture(scope="module")
def module_cell(make_cell):
    """Both hosts have the installed files and are not set up. Only node1 has a driver."""
    cell = make_cell()
    FakeDriver(cell.master, log_calls=False)
    for host in cell.hosts:
        install_files_only(host)
    return cell


@pytest.fixture
def node(cell):
    return cell.master


def snapshot_node2_config(cell):
    """Returns, as text, all Grid Engine configuration that applies to node2."""
    result = cell.run("qconf -sconf; qconf -sconf node2; qconf -sq all.q; qconf -se node2 | grep ^comp")
    return "\n".join(sorted(result.stdout.splitlines()))


def snapshot_config_and_files(cell):
    """Returns, as text, the configuration of both hosts and the files that --setup may change on node1."""
    node1_config = cell.run("qconf -sconf node1 | sort; qconf -sc; qconf -se node1 | grep ^comp").stdout
    return snapshot_node2_config(cell) + node1_config + snapshot_setup_files(cell.master)


def install_site_script(cell, name, body):
    """Writes a script on both hosts and returns its path."""
    path = f"/usr/local/site/{name}"
    for host in cell.hosts:
        host.write(path, f"#!/bin/bash -p\n{body}\n", 0o755)
    return path


def install_temperature_sensor(cell):
    """Writes a site's load sensor that reports temperature=1, and returns its path."""
    print_report = 'printf "begin\\n$HOST:temperature:1\\nend\\n"'
    return install_site_script(cell, "temperature",
                               f'while read -r line && [ "$line" != quit ]; do {print_report}; done')


def read_nonempty_grants(node):
    return {job_id: gpu_list for job_id, gpu_list in read_grants(node).items() if gpu_list}


def read_sensor_status(node):
    """Returns the Pid and Uid lines of the running load sensor's /proc status, or "" if none is running."""
    cmdline_paths = node.run("grep -l -- --load-senso[r] /proc/[0-9]*/cmdline").stdout
    return node.run(["grep", "-E", "^(Pid|Uid)", *cmdline_paths.replace("cmdline", "status").split()]).stdout


def remove_kept_history(host):
    """Asserts that the undo has left the history and nothing else in the state directory, and removes it."""
    assert host.listdir("/var/lib/gpualloc") == ["node1.history"]
    host.remove("/var/lib/gpualloc")


def test_admin_manual_commands_on_busy_cell_keep_running_jobs(cell, node):
    remaining_blocks = read_code_blocks("docs/admins.md")

    def run_section(heading):
        return node.check_output("set -e\n" + remaining_blocks.pop(heading), timeout=SETUP_TIMEOUT)

    earlier_job = cell.qsub("hold", "-v CUDA_VISIBLE_DEVICES=1")
    earlier_job.wait_for_output("holding")
    initial_state, node2_config = snapshot_config_and_files(cell), snapshot_node2_config(cell)
    dry_run = node.run("gpualloc --setup")
    assert (dry_run.returncode, "gpu=4" in dry_run.stdout) == (64, True), dry_run
    assert snapshot_config_and_files(cell) == initial_state

    run_section("Roll-out on a busy cluster")
    assert snapshot_node2_config(cell) == node2_config
    assert "Uid:\t0\t0\t" in read_sensor_status(node)
    job = cell.qsub(f"{ECHO_SGE_GPU}; hold", "-l gpu=3")
    assert job.wait_for_output("holding") == "gpus=0,1,2\nholding\n"
    expected_grants = {earlier_job.id: "1", job.id: "0,2,3"}
    assert read_nonempty_grants(node) == expected_grants

    state_after_setup = snapshot_config_and_files(cell)
    assert "set up already" in run_section("Set-up")
    assert snapshot_config_and_files(cell) == state_after_setup
    assert "gpu=1" in run_section("The load sensor")
    assert "fan is failing" in run_section("Drains")
    node.write("/run/gpualloc/node1.alloc", "corrupted\n")
    run_section("Repair")
    assert read_nonempty_grants(node) == expected_grants

    old_sensor_status = read_sensor_status(node)
    node.run(f"cat {BINARY_PATH} >/tmp/new; install /tmp/new {BINARY_PATH}", check=True)
    run_section("Upgrade")
    wait_until(lambda: read_sensor_status(node) not in ("", old_sensor_status), "the load sensor to restart")
    earlier_job.release()
    earlier_job.wait()

    run_section("Removal")
    wait_until(lambda: not read_sensor_status(node), "the load sensor to exit")
    cell.wait_for_qmaster(lambda: "gpu=" not in cell.qconf("-se", "node1"), "the gpu load value to expire")
    assert cell.qsub(ECHO_SGE_GPU).wait() == "gpus=\n"
    remove_kept_history(node)
    assert snapshot_config_and_files(cell) == initial_state
    job.release()
    job.wait()
    accounting = job.wait_until(job.read_accounting, "the accounting record")
    assert accounting == [(0, 0)], "a job that started with the hooks must succeed after their removal"
    assert remaining_blocks == {}, "this test must run every sh block of docs/admins.md"


def test_setup_with_site_hooks_complex_and_data_file_preserves_them(cell, node):
    site_wrapper = install_site_script(cell, "wrapper", f"echo $UID $EUID >/tmp/wrapper-ids; {EXEC_SHEPHERD}")
    cell.configure(prolog=install_site_script(cell, "prolog", "echo prolog"), shepherd_cmd=site_wrapper,
                   load_sensor=install_temperature_sensor(cell))
    cell.set_hooks(None, install_site_script(cell, "epilog", "echo epilog"))
    cell.add_consumable("ngpus", "YES", 9, default=1)
    set_host_configuration(cell, mailer="/bin/true", epilog="none")
    data_file_text = "# the display\r\nexclude = 0 // stays\r\n"
    node.write(NODE_DATA_PATH, data_file_text)
    initial_state, node2_config = snapshot_config_and_files(cell), snapshot_node2_config(cell)

    setup_output = node.check_output(SETUP_COMMAND, timeout=SETUP_TIMEOUT)
    assert snapshot_node2_config(cell) == node2_config
    assert node.read(NODE_DATA_PATH).startswith(data_file_text + "RESOURCE=ngpus #")
    assert "\nDEFAULT=1/slot #" in node.read(NODE_DATA_PATH)
    assert "ngpus=3" in cell.qconf("-se", "node1").split("load_values")[0]
    assert "/usr/local/site/temperature,/etc/gpualloc/load-sensor" in cell.qconf("-sconf", "node1")
    assert get_check_problems(node) == {}
    assert cell.qsub(ECHO_SGE_GPU, "-pe smp 2").wait() == "prolog\ngpus=0,1\nepilog\n"
    assert node.read("/tmp/wrapper-ids") == f"0 {node.check_output('id -u sgeadmin')}\n"
    output = cell.qsub(ECHO_SGE_GPU, "-l ngpus=3").wait()
    assert output == "prolog\ngpus=0,1,2\nepilog\n", "the first job's grant must have been reaped"
    assert "set up already" in node.check_output(SETUP_COMMAND)

    run_printed_undo(node, setup_output)
    remove_kept_history(node)
    assert snapshot_config_and_files(cell) == initial_state


def test_setup_with_ratio_rule_adds_no_complex_and_chains_later_global_hooks(cell, node):
    node.write("/etc/gpualloc/default.data", "CPU=16")
    initial_state = snapshot_config_and_files(cell)
    node.run(SETUP_COMMAND, check=True, timeout=SETUP_TIMEOUT)
    assert "gpu" not in cell.qconf("-sc")
    assert get_check_problems(node) == {}
    assert cell.qsub(ECHO_SGE_GPU, "-pe smp 8").wait() == "gpus=0,1\n"

    site_hooks = {"prolog": install_site_script(cell, "prolog", "echo prolog"),
                  "shepherd_cmd": install_site_script(cell, "wrapper", EXEC_SHEPHERD),
                  "load_sensor": install_temperature_sensor(cell)}
    initial_config = parse_config(cell.qconf("-sconf"))
    cell.configure(**site_hooks)
    assert [problem.split()[-1] for problem in get_check_problems(node)] == list(site_hooks.values())
    setup_output = node.check_output(SETUP_COMMAND)
    assert get_check_problems(node) == {}
    cell.wait_for_qmaster(lambda: "temperature=1" in cell.qconf("-se", "node1"), "the site sensor's report")
    assert cell.qsub(ECHO_SGE_GPU, "-pe smp 4").wait() == "prolog\ngpus=0\n"

    run_printed_undo(node, setup_output)
    remove_kept_history(node)
    cell.configure(**{key: initial_config[key] for key in site_hooks})
    assert snapshot_config_and_files(cell) == initial_state


def test_undo_on_one_host_keeps_other_host_and_later_settings(cell, node):
    cell.slave.write("/etc/gpualloc/default.data", "GPU=2")
    master_setup_output = node.check_output(SETUP_COMMAND, timeout=SETUP_TIMEOUT)
    slave_setup_output = cell.slave.check_output(SETUP_COMMAND, timeout=SETUP_TIMEOUT)
    node.run("""qconf -sconf node1 >/tmp/node1; echo xterm /bin/true >>/tmp/node1
        qconf -Mconf /tmp/node1""", check=True)
    run_printed_undo(node, master_setup_output)
    assert cell.qconf("-sconf", "node1").split() == ["#node1:", "xterm", "/bin/true"]
    assert cell.qsub(ECHO_SGE_GPU, "-l gpu=2", host=None).wait() == "gpus=0,1\n"
    run_printed_undo(cell.slave, slave_setup_output)


def test_setup_with_unmet_precondition_fails_and_changes_nothing(cell, node):
    def get_setup_error(host):
        initial_state = snapshot_config_and_files(cell) + snapshot_setup_files(host)
        result = host.run(SETUP_COMMAND)
        assert result.returncode != 0
        assert snapshot_config_and_files(cell) + snapshot_setup_files(host) == initial_state
        return result.stderr

    assert "no GPU to offer" in get_setup_error(cell.slave)
    cell.slave.write("/etc/gpualloc/default.data", "GPU=2")
    cell.qconf("-dh", "node2")
    assert "qconf -ah node2" in get_setup_error(cell.slave)
    assert "not checked: Grid Engine" in cell.slave.run("gpualloc --check").stdout
    cell.qconf("-ah", "node2")

    node.run("mount -t tmpfs tmpfs /sys/fs/cgroup", check=True)
    try:
        assert "FENCE=no" in get_setup_error(node)
    finally:
        node.run("umount /sys/fs/cgroup", check=True)
    cell.add_consumable("gpu", "NO")
    assert "not a numeric consumable" in get_setup_error(node)


@pytest.mark.debian_grid_engine  # the saved undo script has the path of its qconf
def test_host_set_up_by_released_version_is_recognised_and_can_be_undone(cell, node):
    assert install_site_script(cell, "wrapper", EXEC_SHEPHERD) == SITE_WRAPPER_PATH
    cell.configure(shepherd_cmd=SITE_WRAPPER_PATH)
    initial_state = snapshot_config_and_files(cell)
    install_released_setup_files(node, "cell")
    cell.add_consumable()
    cell.run("qconf -dattr exechost complex_values gpu node2")
    set_host_configuration(cell, **RELEASED_HOST_CONFIGURATION)
    cell.load_object("-Mconf", cell.qconf("-sconf") + "\n", "global")  # notifies execd
    cell.wait_for_qmaster(lambda: not get_check_problems(node), "--check to report no problem")

    released_state = snapshot_config_and_files(cell)
    assert "set up already" in node.check_output(SETUP_COMMAND)
    assert snapshot_config_and_files(cell) == released_state
    assert cell.qsub(ECHO_SGE_GPU, "-l gpu=2").wait() == "gpus=0,1\n"

    cell.add_consumable(capacity=9)
    cell.run("qconf -dattr exechost complex_values gpu node2")
    assert "gpu=4 instead of 9" in node.check_output(SETUP_COMMAND)
    node.run("sh /etc/gpualloc/node1.undo", check=True, timeout=SETUP_TIMEOUT)
    remove_kept_history(node)
    assert snapshot_config_and_files(cell) == initial_state
