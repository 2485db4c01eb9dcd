"""Jobs keep their GPUs, and run only once, across a restart of execd.

A restarted execd needs up to a minute to detect that an earlier job has ended, so each test has its own cell.
"""
import contextlib
import signal

import pytest

from support.batch import (ECHO_GPUS, get_ledger_path, parse_gpu_lists, start_blocked_job,
                           start_external_holder)
from support.host import wait_until
from support.shepherd_wrapper import (build_qrsh_command, get_live_grants, list_job_cgroups,
                                      make_cell_with_drivers, wait_for_wrapper)

pytestmark = pytest.mark.usefixtures("assert_no_queue_errors")


@pytest.fixture
def cell(make_cell):
    with make_cell_with_drivers(make_cell) as cell:
        yield cell


@contextlib.contextmanager
def restart_execd(cell, host):
    """Stops execd on entry. On exit, starts it again and waits until it has registered."""
    def count_registrations():
        return cell.read_qmaster_log().count(f"execd on {host.name} registered")

    execd_pid, initial_count = cell.read_execd_pid(host), count_registrations()
    host.kill(execd_pid, signal.SIGTERM)
    wait_until(lambda: host.get_process_state(execd_pid) is None, "execd to exit")
    yield
    cell.start_execd(host)
    wait_until(lambda: count_registrations() > initial_count, "the new execd to register")
    cell.wait_until_ready()


def test_execd_restart_while_wrapper_waits_grants_no_gpu_twice(cell):
    cell.set_hooks(None, None)
    external_holder = start_external_holder(cell, cell.master, 4)
    job = cell.qsub(f"{ECHO_GPUS}; hold", "-l gpu=1 -r n")
    wrapper_pid = wait_for_wrapper(job)
    with restart_execd(cell, cell.master):
        pass
    external_holder.wait()
    job.wait_until(lambda: "holding" in job.read_output() or not cell.master.get_process_state(wrapper_pid),
                   "the job to start or the wrapper to exit")
    assert cell.qsub("print-device-access", "-l gpu=3").wait().count("nvidia") == 3
    # The job has no output if the restart took longer than the wrapper's timeout, which requeues it.
    assert parse_gpu_lists(job.read_output()) in ([], ["0"])


def test_execd_restart_with_concurrent_repair_keeps_parallel_job_grants(cell):
    job = start_blocked_job(cell, "-pe mpi 4 -l gpu=1", build_qrsh_command("node2", ECHO_GPUS))
    with restart_execd(cell, cell.slave):
        assert get_live_grants(cell.slave) == {job.id: "0,1"}
    with restart_execd(cell, cell.master):
        cell.master.remove(get_ledger_path(cell.master))
        cell.master.check_output("gpualloc --repair")
        assert get_live_grants(cell.master) == {job.id: "0,1"}
    other_jobs = [cell.qsub("print-device-access", "-l gpu=2", host=host.name, user="bob")
                  for host in cell.hosts]
    assert [other_job.wait() for other_job in other_jobs] == ["accessible=nvidia2 nvidia3\n"] * 2
    job.release()
    job.wait_until(lambda: not list_job_cgroups(cell.master) and not get_live_grants(cell.master),
                   "the epilog to remove the cgroup and the grant")
    assert parse_gpu_lists(job.read_output()) == ["0,1"]
