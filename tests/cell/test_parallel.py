"""Parallel jobs: a job has one grant per host, which its tasks on that host share."""
import signal

import pytest

from support.batch import (ECHO_GPUS, get_ledger_path, parse_gpu_lists, parse_values, start_blocked_job,
                           start_external_holder)
from support.cell import BINARY_DIR, WRAPPER
from support.shepherd_wrapper import (WRAPPER_CONFIG, build_qrsh_command, get_live_grants, install_all_hooks,
                                      wait_for_no_grants)

pytestmark = pytest.mark.usefixtures("assert_no_queue_errors")

ECHO_GPUS_ON_SLAVE = build_qrsh_command("node2", ECHO_GPUS)
RUN_RANK_ON_SLAVE = build_qrsh_command("node2", f"{ECHO_GPUS}; gpualloc --rank -- echo ran")


@pytest.fixture(scope="module")
def module_cell(make_cell):
    cell = make_cell(config=WRAPPER_CONFIG)
    install_all_hooks(cell, consumable="YES")
    return cell


def wait_for_slave_shepherd_exit(job):
    job.wait_until(lambda: "sge_shepherd" not in job.cell.slave.check_output(["ps", "-eo", "comm"]),
                   "the task's shepherd on node2 to exit")


def wait_for_gpu_lists(job, expected_count):
    """Waits until ECHO_GPUS has run `expected_count` times in the job, and returns what it printed."""
    job.wait_until(lambda: len(parse_gpu_lists(job.read_output())) == expected_count,
                   f"{expected_count} GPU lists")
    return parse_gpu_lists(job.read_output())


def test_slave_grant_with_concurrent_tasks_is_shared_and_ends_with_job(cell):
    cell.install("GPU=4 PER=host")
    cell.add_consumable("gpu", "JOB", 16)
    task = build_qrsh_command("node2", f"{ECHO_GPUS}; until [ -e ~/proceed ]; do sleep 0.05; done")
    job = cell.qsub(f"for rank in 1 2 3 4; do {task} & done; wait", "-pe mpi 8 -l gpu=2")
    assert wait_for_gpu_lists(job, 4) == ["0,1"] * 4
    assert get_live_grants(cell.slave) == {job.id: "0,1"}
    cell.master.write("/home/alice/proceed", "")
    job.wait()
    wait_for_no_grants(cell, cell.slave)


def test_slave_task_with_inherited_environment_sees_gpus_of_its_own_host(cell):
    start_external_holder(cell, cell.master, 1)
    task = build_qrsh_command("node2", f"{ECHO_GPUS}; echo $SGE_GPU $SGE_HGR_gpu")
    job = cell.qsub(f"{ECHO_GPUS}; {task}", "-pe mpi 5 -l gpu=1")
    assert job.wait() == "gpus=1,2,3\ngpus=0,1\n0,1 0 1\n"


def test_task_on_master_host_shares_job_grant(cell):
    script = f"{ECHO_GPUS}; {build_qrsh_command('node1', ECHO_GPUS)}"
    job = start_blocked_job(cell, "-pe mpi 4 -l gpu=1", script)
    assert parse_gpu_lists(job.read_output()) == ["0,1", "0,1"]
    assert get_live_grants(cell.master) == {job.id: "0,1"}
    job.release()
    job.wait()
    assert get_live_grants(cell.master) == {}


def test_epilog_with_running_task_keeps_grant(cell):
    task = build_qrsh_command("node1", "echo $PPID >~/running; while [ -e ~/running ]; do sleep 0.05; done")
    script = f"{task} & until [ -s ~/running ]; do sleep 0.05; done"
    job = start_blocked_job(cell, "-pe smp 2 -l gpu=1", script)
    job_dir = f"{cell.get_spool_dir(cell.master)}/active_jobs/{job.id}.1"
    job_shepherd_pid = int(cell.master.read(f"{job_dir}/pid"))
    task_shepherd_pid = int(cell.master.read(f"{job_dir}/1.node1/pid"))
    cell.master.kill(task_shepherd_pid, signal.SIGSTOP)
    try:
        job.release()
        job.wait_until(lambda: cell.master.get_process_state(job_shepherd_pid) is None,
                       "the job script's shepherd to exit")
        assert get_live_grants(cell.master) == {job.id: "0,1"}
    finally:
        # execd has requested termination with SIGTSTP, which SIGCONT discards, so the task must exit itself.
        cell.master.remove("/home/alice/running")
        cell.master.kill(task_shepherd_pid, signal.SIGCONT)
    job.wait()
    wait_for_no_grants(cell, cell.master)


def test_slave_grant_between_tasks_is_kept(cell):
    job = cell.qsub(f"{ECHO_GPUS_ON_SLAVE}; hold; {ECHO_GPUS_ON_SLAVE}", "-pe mpi 4 -l gpu=1")
    job.wait_for_output("holding")
    wait_for_slave_shepherd_exit(job)
    assert cell.slave.check_output("gpualloc -n 2 -- printenv CUDA_VISIBLE_DEVICES", user="bob") == "2,3"
    job.release()
    assert parse_gpu_lists(job.wait()) == ["0,1", "0,1"]
    wait_for_no_grants(cell, cell.slave)


def test_slave_task_with_job_consumable_gets_no_gpu_and_rank_reports_reason(cell):
    cell.add_consumable("gpu", "JOB", 16)
    output = cell.qsub(RUN_RANK_ON_SLAVE, "-pe mpi 2 -l gpu=1").wait()
    assert parse_gpu_lists(output) == ["-1"] and "PER=host" in output and "ran\n" not in output


def test_slave_task_with_busy_gpus_gets_none_and_next_task_retries(cell):
    external_holder = start_external_holder(cell, cell.slave, 4)
    task = build_qrsh_command("node2", f"{ECHO_GPUS}; gpualloc --rank -- true")
    job = start_blocked_job(cell, "-pe mpi 2 -l gpu=1", f"{task}; hold; {task}")
    assert parse_gpu_lists(job.read_output()) == ["-1"] and "none is free" in job.read_output()
    wait_for_slave_shepherd_exit(job)
    external_holder.wait()
    job.release()
    assert wait_for_gpu_lists(job, 2) == ["-1", "0"]


@pytest.mark.parametrize("path, content, expected_reason", [
    ("/etc/gpualloc/default.data", "GPU=1", "needs 2 GPUs"),
    ("/etc/gpualloc/default.data", "GPU=4 RSMAP=yes", "SGE_HGR_gpu"),
    ("/etc/gpualloc/default.data", "GPUS=4", "default.data"),
    ("/run/gpualloc/node2.alloc", "\0corrupted", "node2.alloc")])
def test_slave_task_allocation_error_gives_no_gpu_and_rank_reports_it(cell, path, content, expected_reason):
    cell.slave.write(path, content, 0o644)
    output = cell.qsub(f"unset SGE_HGR_gpu; {RUN_RANK_ON_SLAVE}", "-pe mpi 4 -l gpu=1").wait()
    assert parse_gpu_lists(output) == ["-1"] and expected_reason in output and "ran\n" not in output


def test_slave_grant_after_reschedule_is_not_reused(cell):
    job = start_blocked_job(cell, "-pe mpi 2 -l gpu=1 -r y", ECHO_GPUS_ON_SLAVE)
    wait_for_slave_shepherd_exit(job)
    job.wait_for_state("r")
    cell.master.check_output(["qalter", "-pe", "mpi", "4", job.id])
    assert job.id in cell.slave.read(get_ledger_path(cell.slave))
    cell.master.check_output(["qmod", "-rj", job.id])
    assert wait_for_gpu_lists(job, 2) == ["0", "0,1"]


def test_rank_under_mpirun_on_two_hosts_gets_gpu_of_its_own_host(cell):
    start_external_holder(cell, cell.slave, 2)
    print_rank = "echo rank=$(hostname):$OMPI_COMM_WORLD_LOCAL_RANK:$CUDA_VISIBLE_DEVICES"
    job = cell.qsub("mpirun --oversubscribe --bind-to none -x CUDA_VISIBLE_DEVICES gpualloc --rank -- "
                    f"sh -c '{print_rank}'", "-pe mpi 4 -l gpu=1 -v PATH")
    assert sorted(parse_values(job.wait(), "rank")) == ["node1:0:0", "node1:1:1", "node2:0:2", "node2:1:3"]


@pytest.mark.parametrize("shepherd_prefix", ["exec", ""], ids=["exec", "fork"])
def test_wrapper_chained_to_site_wrapper_keeps_grants_and_site_variables(cell, shepherd_prefix):
    for host in cell.hosts:
        host.remove(WRAPPER)
        host.write(WRAPPER, "#!/bin/sh\nexec /usr/local/bin/gpualloc --shepherd -- /usr/local/site/wrapper\n",
                   0o755)
        host.write("/usr/local/site/wrapper", "#!/bin/bash -p\necho SITE=$(id -un):$(id -gn) >>environment\n"
                   f"{shepherd_prefix} {BINARY_DIR}/sge_shepherd -bg\nexit\n", 0o755)
    cell.master.write("/usr/local/site/prolog", "#!/bin/sh\n/usr/local/bin/gpualloc --prolog\n", 0o755)
    cell.set_hooks(prolog="root@/usr/local/site/prolog")
    print_variables = f"{ECHO_GPUS}; echo site=$SITE"
    script = f"{print_variables}; unset SITE; {build_qrsh_command('node2', print_variables)}"
    job = start_blocked_job(cell, "-pe mpi 4 -l gpu=1", script)
    assert parse_gpu_lists(job.read_output()) == ["0,1"] * 2
    assert parse_values(job.read_output(), "site") == ["sgeadmin:sgeadmin"] * 2
    assert get_live_grants(cell.master) == get_live_grants(cell.slave) == {job.id: "0,1"}
    job.release()
    job.wait()
    assert "epilog" in cell.master.check_output("gpualloc --history --format json")
