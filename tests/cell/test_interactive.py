"""Interactive jobs (qrsh, qrsh CMD and qlogin) get their GPUs and never put a queue in error.

The tests ignore qrsh's exit status, which is 1 if the qmaster removes the job before qrsh queries it.
"""
import pytest

from support.batch import ECHO_GPUS, parse_values, start_external_holder
from support.cell import CELL_TIMEOUT, EPILOG
from support.host import HOST_SOURCE_DIR
from support.shepherd_wrapper import (WRAPPER_CONFIG, get_live_grants, install_all_hooks, replace_wrapper,
                                      run_in_interactive_shell, start_interactive_job, wait_for_no_grants)

pytestmark = pytest.mark.usefixtures("assert_no_queue_errors")


@pytest.fixture(scope="module")
def module_cell(make_cell):
    """node1 has the profile scripts. The login shell is bash for alice and tcsh for bob."""
    cell = make_cell(config=WRAPPER_CONFIG)
    install_all_hooks(cell)
    cell.master.check_output(f"""set -e
        install -D {HOST_SOURCE_DIR}/share/gpualloc.sh /etc/profile.d/gpualloc.sh
        install -D {HOST_SOURCE_DIR}/share/gpualloc.csh /etc/csh/login.d/gpualloc.csh
        sed -i '/^bob:/s,/bin/bash,/usr/bin/tcsh,' /etc/passwd""")
    return cell


def test_qrsh_with_command_gets_device_variables(cell):
    external_holder = start_external_holder(cell, cell.master, 1)
    client = start_interactive_job(cell, "-l gpu=2 -nostdin", "printenv", "CUDA_VISIBLE_DEVICES", "SGE_GPU")
    assert client.wait().stdout == "1,2\n1,2\n"
    external_holder.wait()
    wait_for_no_grants(cell, cell.master)


@pytest.mark.parametrize("program, user", [("qlogin", "alice"), ("qrsh", "alice"), ("qlogin", "bob")])
def test_interactive_shell_with_gpus_sees_them_and_allocates_no_more(cell, program, user):
    external_holder = start_external_holder(cell, cell.master, 1)
    shell = start_interactive_job(cell, "-l gpu=2", program=program, user=user)
    line = f"{ECHO_GPUS}; echo repeated=`/usr/local/bin/gpualloc`; echo sge=$SGE_HGR_gpu"
    output = run_in_interactive_shell(shell, line)
    assert [parse_values(output, name) for name in ("gpus", "repeated", "sge")] == [["1,2"], ["1,2"], ["1 2"]]
    assert sorted(get_live_grants(cell.master).values()) == ["0", "1,2"]
    shell.send("exit\n")
    external_holder.wait()
    wait_for_no_grants(cell, cell.master)


def test_interactive_shell_without_gpus_sees_none(cell):
    shell = start_interactive_job(cell, "")
    assert parse_values(run_in_interactive_shell(shell, ECHO_GPUS), "gpus") == ["-1"]


@pytest.mark.parametrize("is_binary_removed", [False, True])
@pytest.mark.parametrize("shell, script_name", [("bash", "gpualloc.sh"), ("tcsh", "gpualloc.csh")])
def test_profile_script_outside_job_sets_and_prints_nothing(cell, shell, script_name, is_binary_removed):
    if is_binary_removed:
        cell.master.remove("/usr/local/bin/gpualloc")
    script = f"source {HOST_SOURCE_DIR}/share/{script_name}; printenv CUDA_VISIBLE_DEVICES"
    result = cell.run([shell, "-c", script], user="alice")
    assert (result.stdout, result.stderr) == ("", "")


def test_qrsh_fifty_jobs_all_get_gpus_without_queue_error(cell):
    """With a prolog or epilog, Grid Engine fails interactive jobs intermittently, so this needs many jobs.

    They run five at a time because each batch takes at least one scheduler interval.
    """
    cell.install("GPU=10")
    cell.add_consumable("gpu", "JOB", 10)
    for _ in range(10):
        clients = [start_interactive_job(cell, "-l gpu=2 -nostdin", "printenv", "SGE_GPU") for _ in range(5)]
        for result in [client.wait(CELL_TIMEOUT) for client in clients]:
            assert result.stdout.count(",") == 1, result
    wait_for_no_grants(cell, cell.master)


@pytest.mark.parametrize("command", [["printenv", "SGE_GPU"], []])
def test_qrsh_with_busy_gpus_does_not_start_and_reports_to_qmaster_log(cell, command):
    start_external_holder(cell, cell.master, 4)
    client = start_interactive_job(cell, "-l gpu=4", *command)
    cell.wait_until(lambda: "none is free" in cell.read_qmaster_log(), "the reason in the qmaster's log")
    assert client.stdout == ""


def test_wrapper_interactive_job_disables_own_hooks_and_keeps_site_hooks(cell):
    """A stub replaces the shepherd, because any hook can put an interactive job's queue in error."""
    cell.set_hooks(prolog="root@/site/prolog")
    replace_wrapper(cell.master, "exec /usr/local/bin/gpualloc --shepherd -- "
                    "/bin/sh -c 'cp config /tmp/config.new; mv /tmp/config.new /tmp/config; exit 30'")
    start_interactive_job(cell, "-l gpu=1 -nostdin", "true")
    cell.wait_until(lambda: cell.master.exists("/tmp/config"), "the shepherd stub to run")
    config = cell.master.read("/tmp/config")
    assert parse_values(config, "prolog") == ["root@/site/prolog"]
    assert parse_values(config, "epilog") == [EPILOG, "none"]
