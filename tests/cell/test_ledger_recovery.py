"""Running jobs keep their GPUs when the ledger is corrupted, missing, or written by a site's own scripts."""
import pytest

from support.batch import (ECHO_GPUS, get_ledger_path, parse_gpu_lists, start_blocked_job,
                           start_external_holder)
from support.shepherd_wrapper import (EXEC_SHEPHERD, build_qrsh_command, get_live_grants,
                                      make_cell_with_drivers, replace_wrapper, wait_for_no_grants)

pytestmark = pytest.mark.usefixtures("assert_no_queue_errors")

# A slave host has a shepherd only while a task runs there, so recovery is tested in both states.
parametrize_slave_task = pytest.mark.parametrize("script", [
    pytest.param(build_qrsh_command("node2", ECHO_GPUS), id="task finished"),
    pytest.param(build_qrsh_command("node2", f"{ECHO_GPUS}; sleep infinity") + " &", id="task running")])


@pytest.fixture(scope="module")
def module_cell(make_cell):
    return make_cell_with_drivers(make_cell)


def start_job_on_gpus_2_and_3(cell, script):
    """Starts a parallel job with GPUs 2 and 3 on both hosts. Device isolation renumbers them 0 and 1."""
    external_holders = [start_external_holder(cell, host, 2) for host in cell.hosts]
    job = start_blocked_job(cell, "-pe mpi 4 -l gpu=1", script)
    job.wait_for_output("gpus=0,1")
    for external_holder in external_holders:
        external_holder.wait()
    return job


def start_job_before_hooks(cell, options=""):
    """Starts a job on node1 with no hook, then enables all hooks."""
    cell.set_hooks(None, None)
    replace_wrapper(cell.master, EXEC_SHEPHERD)
    job = start_blocked_job(cell, options)
    cell.install()
    cell.set_hooks()
    return job


@parametrize_slave_task
def test_allocation_with_missing_ledger_does_not_grant_gpus_of_running_job(cell, script):
    job = start_job_on_gpus_2_and_3(cell, script)
    for host in cell.hosts:
        host.remove(get_ledger_path(host))
        result = host.run("gpualloc -- true", user="bob")
        assert result.returncode == 74 and "--repair" in result.stderr
    other_jobs = [start_blocked_job(cell, "-l gpu=2", "print-device-access", host=host.name, user="bob")
                  for host in cell.hosts]
    for host, other_job in zip(cell.hosts, other_jobs):
        assert get_live_grants(host) == {job.id: "2,3", other_job.id: "0,1"}
    cell.clear()
    for host in cell.hosts:
        wait_for_no_grants(cell, host)


@parametrize_slave_task
def test_repair_corrupted_ledger_restores_grants_and_keeps_backup(cell, script):
    job = start_job_on_gpus_2_and_3(cell, script)
    for host in cell.hosts:
        host.write(get_ledger_path(host), "\0corrupted")
        output = host.check_output("gpualloc --repair")
        assert f"{job.id} has GPU 2" in output
        backup_path = output.splitlines()[0].split()[-1]
        assert host.read(backup_path) == "\0corrupted"
        assert get_live_grants(host) == {job.id: "2,3"}
    job.delete()
    for host in cell.hosts:
        wait_for_no_grants(cell, host)


def test_repair_missing_ledger_restores_grants_outside_grid_engine(cell):
    external_holder = start_external_holder(cell, cell.master, 1)
    job = start_blocked_job(cell, "-l gpu=1")
    cell.master.remove(get_ledger_path(cell.master))
    cell.master.check_output("gpualloc --repair")
    command_pid = cell.master.check_output(f"pgrep -x -s {external_holder.pid} sh")
    assert get_live_grants(cell.master) == {job.id: "1", f"sh-{command_pid}": "0"}


def test_first_hook_without_ledger_imports_gpus_assigned_by_previous_prolog(cell):
    earlier_job = start_job_before_hooks(cell, "-v SGE_GPU=0")
    assert cell.qsub("print-device-access", "-l gpu=3").wait() == "accessible=nvidia1 nvidia2 nvidia3\n"
    earlier_job.delete()
    wait_for_no_grants(cell, cell.master)


def test_imported_grant_from_site_ledger_lasts_while_job_is_spooled(cell):
    earlier_job = start_job_before_hooks(cell)
    site_ledger = (f"// GPUs\nALLOC 0 1\n-----\nJOBID {earlier_job.id} 0\n"
                   f"STAMP {earlier_job.id} 12.04.2010\nJOBID 99999 1\n")
    cell.master.write(get_ledger_path(cell.master), site_ledger, 0o660)
    assert cell.qsub("print-device-access", "-l gpu=3").wait() == "accessible=nvidia1 nvidia2 nvidia3\n"
    assert get_live_grants(cell.master) == {earlier_job.id: "0"}
    earlier_job.delete()
    assert parse_gpu_lists(cell.qsub(ECHO_GPUS, "-l gpu=4").wait()) == ["0,1,2,3"]
