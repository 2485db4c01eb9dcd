"""--setup and --check on a host without a Grid Engine installation."""
import random
import string

import pytest

from support.fake_cards import GPU_IS_LOST
from support.fake_driver import FakeDriver
from support.host import SOURCE_DIR
from support.lab import DATA_FILE_PATH
from support.released_setup import install_released_setup_files
from support.setup_helpers import (BINARY_PATH, SETUP_COMMAND, get_check_problems, get_single_fix,
                                   install_files_only, run_printed_undo, snapshot_setup_files)

UNDO_SCRIPT_PATH = "/etc/gpualloc/node1.undo"
HISTORY_PATH = "/var/lib/gpualloc/node1.history"
NVML_LIBRARY_PATH = "/usr/local/lib/libnvidia-ml.so.1"
TOPOLOGY_TEXT = (SOURCE_DIR / "examples/nodes/linked-pairs.topo").read_text()


@pytest.fixture
def driver(host):
    install_files_only(host)
    return FakeDriver(host)


@pytest.fixture
def configured_host(host, driver):
    host.run(SETUP_COMMAND, check=True)
    return host


def find_matching_fix(host, expected_text, **kwargs):
    """Like get_single_fix, but ignores the problems that do not contain `expected_text`."""
    [fix] = [fix for problem, fix in get_check_problems(host, **kwargs).items() if expected_text in problem]
    return fix


def test_setup_completes_install_idempotently_and_can_be_undone(host, driver):
    snapshot_before = snapshot_setup_files(host)
    assert len(get_check_problems(host)) == 5
    assert snapshot_setup_files(host) == snapshot_before, "--check modified the host"
    setup_output = host.check_output(f"umask 077; {SETUP_COMMAND}")
    assert get_check_problems(host) == {} == get_check_problems(host, user="alice")
    assert host.check_output("echo $(gpualloc -n 4)", user="alice") == "0,1,2,3"
    assert host.run("ls /run/gpualloc", user="alice").returncode != 0

    snapshot_after = snapshot_setup_files(host)
    assert "set up already" in host.check_output(SETUP_COMMAND)
    assert snapshot_setup_files(host) == snapshot_after
    for _ in range(2):
        run_printed_undo(host, setup_output)
        assert snapshot_setup_files(host) == snapshot_before


def test_undo_script_restores_previous_files(host, driver):
    host.mkdir("/var/lib/gpualloc", 0o755, (2001, 2001))
    host.write(DATA_FILE_PATH, "EXCLUDE=0\n")
    host.run("rm -r /usr/local/bin/gpufree /etc/tmpfiles.d")
    snapshot_before = snapshot_setup_files(host)
    host.run(SETUP_COMMAND, check=True)
    host.run(f"chmod g-s {BINARY_PATH}; {SETUP_COMMAND}", check=True)
    assert get_check_problems(host) == {}
    host.run(f"sh {UNDO_SCRIPT_PATH}", check=True)
    assert snapshot_setup_files(host) == snapshot_before


def test_setup_without_confirmation_changes_nothing(host, driver):
    snapshot_before = snapshot_setup_files(host)
    result = host.run("gpualloc --setup", input="y\n")
    assert result.returncode == 64 and "create the group" in result.stdout and "--yes" in result.stderr
    terminal_command = "script -qec 'gpualloc --setup' /dev/null"
    assert host.run(terminal_command, input="\n").returncode == 64
    assert host.run(SETUP_COMMAND, user="alice").returncode == 77
    assert host.run(f"{SETUP_COMMAND} --dir /tmp").returncode == 64
    assert snapshot_setup_files(host) == snapshot_before
    assert host.run(terminal_command, input="Y\n").returncode == 0
    assert get_check_problems(host) == {}


def test_setup_rejects_invalid_data_file_and_untrusted_binary(host, driver):
    host.run(f"cp {BINARY_PATH} /home/alice/", check=True)
    result = host.run("/home/alice/gpualloc --setup --yes")
    assert (result.returncode, "a user can change /home/alice" in result.stderr) == (77, True)
    host.write(DATA_FILE_PATH, "\nGPUS=2\n")
    snapshot_before = snapshot_setup_files(host)
    result = host.run(SETUP_COMMAND)
    assert (result.returncode, f"{DATA_FILE_PATH}:2" in result.stderr) == (78, True)
    assert snapshot_setup_files(host) == snapshot_before


@pytest.mark.parametrize("fault_command, expected_message", [
    (f"chmod g-s {BINARY_PATH}", "2755"),
    ("chmod 777 /run/gpualloc", "/run/gpualloc is not"),
    ("rm -r /var/lib/gpualloc", "/var/lib/gpualloc is missing"),
    ("rm /etc/tmpfiles.d/gpualloc.conf", "at boot"),
    ("rm /usr/local/bin/gpufree", "gpufree is missing"),
    (f"install -m 666 /dev/null {DATA_FILE_PATH}", "a user can change"),
    (f"install -m 600 /dev/null {DATA_FILE_PATH}", "users cannot read"),
    ("echo junk >/run/gpualloc/node1.alloc", "node1.alloc"),
    ("rm /run/gpualloc/node1.alloc", "was deleted"),
    ("mount -o remount,hidepid=2 /proc", "hidepid"),
])
def test_check_suggested_fix_resolves_problem(configured_host, fault_command, expected_message):
    configured_host.run(fault_command, check=True)
    fix = get_single_fix(configured_host, expected_message)
    configured_host.run(fix.replace("--setup", "--setup --yes").split(", and")[0], check=True)
    assert get_check_problems(configured_host) == {}


@pytest.mark.parametrize("fault_command, expected_message", [
    (f"echo GPUS=2 >{DATA_FILE_PATH}", "default.data:1"),
    (f"echo TOPOLOGY=gone >{DATA_FILE_PATH}", "TOPOLOGY"),
    (f"echo EXCLUDE=1,7 >{DATA_FILE_PATH}", "EXCLUDE names 7"),
    (f"echo GPU=5 >{DATA_FILE_PATH}", "GPU 4 cannot be used"),
    (f"echo NVML=/gone.so >{DATA_FILE_PATH}", "/gone.so"),
    (f"echo HOOKS=yes >{DATA_FILE_PATH}", "no sge_execd"),
    ("echo junk >/var/lib/gpualloc/node1.drains", "node1.drains"),
    ("mount -o remount,bind,nosuid /usr/local", "nosuid"),
])
def test_check_reports_single_problem(configured_host, fault_command, expected_message):
    configured_host.run(fault_command, check=True)
    assert get_single_fix(configured_host, expected_message)


def test_check_reports_only_gpus_in_service(configured_host, driver):
    driver.update(1, persistence=False)
    fix = get_single_fix(configured_host, "persistence mode is off on GPU 1", user="alice")
    assert "nvidia-persistenced" in fix
    configured_host.write(DATA_FILE_PATH, "EXCLUDE=1")
    driver.update(2, query_code=GPU_IS_LOST)
    assert "--drain 2" in get_single_fix(configured_host, "GPU 2 cannot be used")
    configured_host.run("gpualloc --drain 2 --reason lost", check=True)
    assert get_check_problems(configured_host) == {}


def test_check_without_cgroups_reports_isolation_failure(make_host):
    host = make_host(cgroups=None)
    FakeDriver(host)
    host.install("HOOKS=yes")
    assert any("no job would start" in problem for problem in get_check_problems(host))
    assert "not checked: device isolation" in host.run("gpualloc --check", user="alice").stdout
    host.write(DATA_FILE_PATH, "HOOKS=yes FENCE=no")
    assert not any("FENCE" in problem for problem in get_check_problems(host))


def test_check_with_dir_needs_no_install_or_root(host):
    install_files_only(host)
    check_arguments = {"options": "--dir /home/alice", "user": "alice"}
    assert "NVML=none" in get_single_fix(host, "no driver", **check_arguments)
    host.write("/home/alice/default.data", "GPU=2 NVML=none")
    assert get_check_problems(host, **check_arguments) == {}
    assert get_single_fix(host, "you cannot write", options="--dir /home/alice", user="bob")
    host.write("/home/alice/node1.alloc", "junk\n")
    assert get_single_fix(host, "node1.alloc", **check_arguments) == "gpualloc --repair --dir /home/alice"


def install_qconf_stub(host, complex_row, settings=""):
    """Simulates settings that Son of Grid Engine rejects. Logs modifying arguments to /tmp/changes."""
    host.write("/tmp/global", f"load_report_time 0:0:1\n{settings}\n")
    host.write("/usr/local/bin/qconf", f"""#!/bin/sh
        case "$1 $2" in
            "-se node1") echo hostname node1;;
            "-sconf global") cat /tmp/global;;
            "-sconf node1") echo configuration node1 not defined; exit 1;;
            "-sc ") echo '{complex_row}';;
            -s*) ;;
            *) printf '%s\\n' "$@" >>/tmp/changes;;
        esac""", 0o755)
    host.env["SGE_ROOT"] = "/opt/ocs"


def test_setup_with_rsmap_lists_gpu_indexes_and_omits_load_sensor(host, driver):
    install_qconf_stub(host, "GPU GPU RSMAP <= YES HOST NONE 0")
    host.write(DATA_FILE_PATH, "EXCLUDE=1")
    host.run(SETUP_COMMAND, check=True)
    assert [line.split()[0] for line in host.read("/etc/gpualloc/node1.data").splitlines()] == [
        "EXCLUDE=1", "RESOURCE=GPU", "PER=host", "RSMAP=yes", "HOOKS=yes"]
    assert host.read("/tmp/changes").endswith("-mattr\nexechost\ncomplex_values\nGPU=3(0 2 3)\nnode1\n")
    assert not host.exists("/etc/gpualloc/load-sensor")


@pytest.mark.parametrize("seed", range(5))
def test_setup_quotes_special_characters_in_site_settings(host, driver, seed):
    wrapper = "/site/'" + "".join(random.Random(seed).choices(string.punctuation + "n ", k=40)) + "x"
    install_qconf_stub(host, "gpu gpu INT <= YES JOB 0 0", f"shepherd_cmd {wrapper}")
    host.run(SETUP_COMMAND, check=True)
    launcher = host.read("/etc/gpualloc/shepherd").replace(BINARY_PATH, "printf '%s\\n'")
    assert host.check_output(launcher).splitlines() == ["--shepherd", "--", wrapper]


def test_setup_failure_names_step_and_can_be_undone(host, driver):
    host.run("mount -t tmpfs -o ro,mode=755 tmpfs /etc/tmpfiles.d", check=True)
    snapshot_before = snapshot_setup_files(host)
    result = host.run(SETUP_COMMAND)
    assert (result.returncode, "stopped at \"write /etc/tmpfiles.d" in result.stderr) == (74, True), result
    host.run(result.stderr.split("undo it with ")[1], check=True)
    assert snapshot_setup_files(host) == snapshot_before


@pytest.mark.parametrize("mode_change", ["g+w", "o+w"])
@pytest.mark.parametrize("path, setup_status", [
    (BINARY_PATH, 77), ("/usr/local/bin", 77), ("/etc/gpualloc", 78), (DATA_FILE_PATH, 78),
    ("/etc/gpualloc/node1.topo", 78), (UNDO_SCRIPT_PATH, 77), ("/var/lib", 77)])
def test_writable_path_is_reported_by_check_and_rejected_by_setup(configured_host, path, setup_status,
                                                                  mode_change):
    host = configured_host
    host.write("/etc/gpualloc/node1.topo", TOPOLOGY_TEXT)
    host.write(DATA_FILE_PATH, "TOPOLOGY=node1.topo\n")
    assert get_check_problems(host) == {}
    host.run(f"chmod {mode_change} {path}", check=True)
    fix = find_matching_fix(host, f"{path} is writable")
    assert fix == f"chmod go-w {path}"

    snapshot_before = snapshot_setup_files(host)
    result = host.run(SETUP_COMMAND)
    assert (result.returncode, f"{path} is writable" in result.stderr) == (setup_status, True), result
    assert snapshot_setup_files(host) == snapshot_before
    host.run(fix, check=True)
    assert get_check_problems(host) == {}


def test_check_reports_every_untrusted_file_and_continues(configured_host):
    configured_host.write("/etc/gpualloc/load-sensor", "#!/bin/sh\n", 0o775)
    configured_host.write(DATA_FILE_PATH, "EXCLUDE=7")
    configured_host.run(f"chown alice {UNDO_SCRIPT_PATH}", check=True)
    launcher_problem, script_problem, gpu_problem = get_check_problems(configured_host)
    assert "a user can change /etc/gpualloc/load-sensor" in launcher_problem
    assert f"a user can change {UNDO_SCRIPT_PATH}" in script_problem
    assert "EXCLUDE names 7" in gpu_problem


@pytest.mark.parametrize("writable_path", [DATA_FILE_PATH, NVML_LIBRARY_PATH])
def test_check_and_setup_do_not_call_untrusted_library(configured_host, driver, writable_path):
    configured_host.write(DATA_FILE_PATH, f"NVML={NVML_LIBRARY_PATH}")
    driver.pop_calls()
    assert get_check_problems(configured_host) == {}
    assert driver.pop_calls()

    configured_host.run(f"chmod g+w {writable_path}", check=True)
    fix = get_single_fix(configured_host, f"a user can change {writable_path}")
    assert fix == f"chmod go-w {writable_path}"
    assert configured_host.run(SETUP_COMMAND).returncode == 78
    assert not driver.pop_calls()


def test_check_with_dir_and_hooks_reports_group_writable_directory(host, driver):
    host.mkdir("/var/gpus", 0o775)
    host.write("/var/gpus/default.data", "GPU=4")
    assert get_check_problems(host, "--dir /var/gpus") == {}
    host.write("/var/gpus/default.data", "HOOKS=yes")
    fix = find_matching_fix(host, "hooks refuse /var/gpus", options="--dir /var/gpus")
    assert fix == "chmod go-w /var/gpus"


@pytest.mark.parametrize("directory", ["/run/gpualloc", "/var/lib/gpualloc"])
@pytest.mark.parametrize("fault_command, expected_message", [
    ("cat /dev/zero >{0}/filler || true", "the file system of {0} is full"),
    ("mount -o remount,ro {0}", "{0} is on a read-only file system")])
def test_check_reports_full_or_read_only_state_directory(configured_host, directory, fault_command,
                                                         expected_message):
    host = configured_host
    host.run(f"""set -e; cp -a {directory} /tmp/state; mount -t tmpfs -o size=1m tmpfs {directory}
        cp -a /tmp/state/. {directory}""", check=True)
    assert get_check_problems(host) == {}
    host.run(fault_command.format(directory), check=True)
    for user in ("root", "alice"):
        assert directory in get_single_fix(host, expected_message.format(directory), user=user)


def add_history_entry(host):
    """Allocates and releases a GPU, and returns the history file's contents."""
    host.run("gpualloc -- true; gpualloc --history", user="alice", check=True)
    history = host.read(HISTORY_PATH)
    assert history.count("\n") == 1
    return history


def assert_only_history_remains(host, history, snapshot_before):
    assert host.listdir("/var/lib/gpualloc") == ["node1.history"]
    assert host.read(HISTORY_PATH) == history
    assert host.check_output("stat -c '%u:%g %a' /var/lib/gpualloc") == "0:0 700"
    host.remove("/var/lib/gpualloc")
    assert snapshot_setup_files(host) == snapshot_before


def test_undo_keeps_history_and_reports_it(host, driver):
    snapshot_before = snapshot_setup_files(host)
    host.run(SETUP_COMMAND, check=True)
    history = add_history_entry(host)
    assert "The history is kept in /var/lib/gpualloc" in host.check_output(f"sh {UNDO_SCRIPT_PATH}")

    host.run(SETUP_COMMAND, check=True)
    assert "alice" in host.check_output("gpualloc --history", user="bob")
    assert get_check_problems(host) == {}
    host.run(f"sh {UNDO_SCRIPT_PATH}; cd /var/lib/gpualloc && rm -f node1.{{boot*,running}} .node.*",
             check=True)
    assert_only_history_remains(host, history, snapshot_before)


def test_undo_without_binary_keeps_script_and_names_fix(configured_host):
    configured_host.run(f"mv {BINARY_PATH} /root/gpualloc", check=True)
    result = configured_host.run(f"sh {UNDO_SCRIPT_PATH}")
    assert (result.returncode, "reinstall it" in result.stderr) == (69, True), result
    configured_host.run(f"mv /root/gpualloc {BINARY_PATH}; sh {UNDO_SCRIPT_PATH}", check=True)
    assert not configured_host.exists("/etc/gpualloc")


def test_undo_failure_keeps_script_for_another_run(host, driver):
    snapshot_before = snapshot_setup_files(host)
    host.run(f"{SETUP_COMMAND} && mount --bind -o ro /etc/tmpfiles.d /etc/tmpfiles.d", check=True)
    result = host.run(f"sh {UNDO_SCRIPT_PATH}")
    assert (result.returncode, 'stopped at "remove /etc/tmpfiles.d' in result.stderr) == (74, True), result
    host.run(f"umount /etc/tmpfiles.d && sh {UNDO_SCRIPT_PATH}", check=True)
    assert snapshot_setup_files(host) == snapshot_before


def test_undo_as_user_or_with_invalid_record_changes_nothing(configured_host):
    snapshot_before = snapshot_setup_files(configured_host)
    assert configured_host.run(f"sh {UNDO_SCRIPT_PATH}", user="alice").returncode == 77
    result = configured_host.run("gpualloc --setup --undo", input=f"file path={UNDO_SCRIPT_PATH}\nunknown\n")
    assert (result.returncode, "line 2" in result.stderr) == (64, True), result
    assert configured_host.run("gpualloc --setup --undo").returncode == 64
    assert snapshot_setup_files(configured_host) == snapshot_before


def test_host_set_up_by_released_version_is_recognised_and_can_be_undone(host, driver):
    snapshot_before = snapshot_setup_files(host)
    install_released_setup_files(host, "lab")
    released_snapshot = snapshot_setup_files(host)
    setup_output = host.check_output(SETUP_COMMAND)
    assert "set up already" in setup_output and "deletes the history" in setup_output
    assert get_check_problems(host) == {}
    assert snapshot_setup_files(host) == released_snapshot

    history = add_history_entry(host)
    host.run(f"chmod 2750 {BINARY_PATH}; {SETUP_COMMAND}", check=True)
    host.run(f"sh {UNDO_SCRIPT_PATH}", check=True)
    assert_only_history_remains(host, history, snapshot_before)
