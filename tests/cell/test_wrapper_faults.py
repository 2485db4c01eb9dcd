"""The shepherd wrapper under faults.

No job is lost, runs twice or gets a GPU that is in use, and no queue goes into error.
"""
import signal
from typing import NamedTuple

import pytest

from support.batch import (ECHO_GPUS, count_gpus, filter_asan_compatible, make_device_injecting_environment,
                           make_large_environment, parse_gpu_lists, parse_values, start_blocked_job,
                           start_external_holder)
from support.cell import BINARY_DIR, Job
from support.host import Process, wait_until
from support.shepherd_wrapper import (build_qrsh_command, get_live_grants, make_cell_with_drivers,
                                      replace_wrapper, wait_for_no_grants, wait_for_wrapper)

pytestmark = pytest.mark.usefixtures("assert_no_queue_errors")

RESOURCE_LIMITS = filter_asan_compatible([
    "h_vmem=1M", "h_vmem=12M", "s_vmem=12M", "h_vmem=64M", "h_data=1M", "h_stack=16K", "h_stack=1M",
    "h_fsize=1", "h_fsize=1M", "h_cpu=0", "s_cpu=0", "h_rt=1", "s_rt=1", "h_rss=1", "h_core=0"])


@pytest.fixture(scope="module")
def module_cell(make_cell):
    return make_cell_with_drivers(make_cell)


class WaitingWrapper(NamedTuple):
    job: Job
    pid: int
    external_holder: Process


@pytest.fixture
def waiting_wrapper(cell):
    """A job's wrapper that is waiting for the GPUs of an external holder."""
    cell.set_hooks(None, None)
    external_holder = start_external_holder(cell, cell.master, 4)
    job = cell.qsub(ECHO_GPUS, "-l gpu=1 -r n")
    return WaitingWrapper(job, wait_for_wrapper(job), external_holder)


def get_error_reason(cell, job):
    lines = cell.run(["qstat", "-j", job.id]).stdout.splitlines()
    return "".join(line for line in lines if line.startswith("error reason"))


def test_prolog_after_wrapper_writes_warnings_and_errors_to_job_output(cell):
    cell.install("CPU=8")
    warned_job, rejected_job = cell.qsub("true"), cell.qsub(ECHO_GPUS, "-l gpu=5")
    assert "too few" in warned_job.wait()
    rejected_job.wait_for_state("Eqw")
    assert "needs 5 GPUs" in rejected_job.read_output()


def test_wrapper_unsatisfiable_request_sets_job_error_reason(cell):
    cell.set_hooks(None, None)
    job = cell.qsub(ECHO_GPUS, "-l gpu=5")
    job.wait_for_state("Eqw")
    reason = get_error_reason(cell, job)
    assert "gpualloc: job" in reason and "needs 5 GPUs" in reason


@pytest.mark.parametrize("prolog", [None, "root@/bin/true"])
def test_wrapper_invalid_data_file_reports_to_job_output_and_disables_queue(cell, prolog):
    cell.set_hooks(prolog, None)
    cell.master.write("/etc/gpualloc/default.data", "GPUS=4")
    job = cell.qsub(ECHO_GPUS, "-l gpu=1 -r n")
    job.wait_for_qmaster(cell.get_queues_in_error, "the queue's error state")
    assert "default.data" in job.read_output() and parse_gpu_lists(job.read_output()) == []
    cell.master.write("/etc/gpualloc/default.data", "")
    cell.master.check_output(["qmod", "-cq", "*"])
    assert parse_gpu_lists(job.wait()) == ["0"]


def test_wrapper_invalid_data_file_for_job_without_hooks_disables_queue_and_keeps_job(cell):
    cell.master.write("/etc/gpualloc/default.data", "GPUS=4")
    job = cell.qsub(ECHO_GPUS, "-l gpu=1,h_stack=512K -r n")
    job.wait_for_qmaster(cell.get_queues_in_error, "the queue's error state")
    assert "default.data" in cell.read_qmaster_log()
    cell.master.write("/etc/gpualloc/default.data", "")
    cell.master.check_output(["qmod", "-cq", "*"])
    assert job.wait() == "gpus=0\n"


@pytest.mark.parametrize("site_wrapper", ["", "-- /usr/local/site/wrapper"])
def test_wrapper_passes_scheduler_arguments_to_next_program(cell, site_wrapper):
    script = f'#!/bin/bash -p\nexec {BINARY_DIR}/sge_shepherd "$@"\n'
    cell.master.write("/usr/local/site/wrapper", script, 0o755)
    replace_wrapper(cell.master, f"exec /usr/local/bin/gpualloc --shepherd -bg -x value {site_wrapper}")
    assert cell.qsub("ps -o args= $PPID", "-l gpu=1").wait().split()[1:] == ["-bg", "-x", "value"]


def test_grant_of_killed_shepherd_without_isolation_is_kept_while_job_runs(cell):
    cell.install("FENCE=no")
    job = start_blocked_job(cell, "-l gpu=4", "echo $PPID $$")
    shepherd_pid, shell_pid = map(int, job.read_output().split()[:2])
    cell.master.kill(shepherd_pid)
    job.wait()
    assert get_live_grants(cell.master) == {job.id: "0,1,2,3"}
    cell.master.kill(shell_pid)
    wait_for_no_grants(cell, cell.master)


def test_wrapper_unknown_record_version_and_failing_qstat_starts_job_without_request(cell):
    replace_wrapper(cell.master, """for record in ../../jobs/*/*/*; do
            printf '\\x7f' | dd of=$record bs=1 seek=5 conv=notrunc status=none
        done
        exec /usr/local/bin/gpualloc --shepherd""")
    cell.master.check_output(f"mount --bind /bin/false {BINARY_DIR}/qstat")
    try:
        cpu_job, gpu_job = cell.qsub(ECHO_GPUS), cell.qsub(ECHO_GPUS, "-l gpu=1")
        wait_until(lambda: cpu_job.read_output() == "gpus=-1\n", "the job without a request to run")
        wait_until(lambda: "qstat failed" in gpu_job.read_output(), "the reason in the other job's output")
    finally:
        cell.master.check_output(f"umount --lazy {BINARY_DIR}/qstat")
    assert parse_gpu_lists(gpu_job.wait()) == ["0"]


def test_hooks_on_host_that_is_neither_admin_nor_submit_host_start_job(cell):
    cell.cleanups.callback(cell.qconf, "-as", "node2")
    for option in ("-dh", "-ds"):
        cell.qconf(option, "node2")
    assert cell.qsub(ECHO_GPUS, "-l gpu=2", host="node2").wait() == "gpus=0,1\n"


@pytest.mark.parametrize("fence, expected_devices", [("yes", ["0 1", "0"]), ("no", ["1 2", "1"])])
def test_variable_of_renamed_resource_has_device_numbers_of_job_and_step(cell, fence, expected_devices):
    cell.add_consumable("gpu_card")
    cell.install(f"RESOURCE=gpu_card FENCE={fence}")
    start_external_holder(cell, cell.master, 1)
    job = cell.qsub("printenv SGE_HGR_gpu_card; gpualloc -n 1 -- printenv SGE_HGR_gpu_card", "-l gpu_card=2")
    assert job.wait().splitlines() == expected_devices


def test_qdel_of_parallel_job_releases_gpus_on_both_hosts(cell):
    job = cell.qsub(build_qrsh_command("node2", "echo started; exec sleep infinity"), "-pe mpi 8 -l gpu=1")
    job.wait_for_output("started")
    job.delete()
    for host in cell.hosts:
        wait_for_no_grants(cell, host)


def test_qdel_while_wrapper_waits_leaves_no_grant(cell, waiting_wrapper):
    cell.run(["qdel", waiting_wrapper.job.id], user="alice", check=True)
    waiting_wrapper.external_holder.wait()
    waiting_wrapper.job.wait()
    wait_for_no_grants(cell, cell.master)


def test_wrapper_killed_while_waiting_requeues_job(cell, waiting_wrapper):
    cell.master.kill(waiting_wrapper.pid)
    waiting_wrapper.external_holder.wait()
    assert waiting_wrapper.job.wait() == "gpus=0\n"


def test_grant_of_suspended_job_is_kept(cell):
    job = start_blocked_job(cell, "-l gpu=3", "echo $$")
    shell_pid = job.read_output().split()[0]
    job.wait_for_state("r")
    cell.master.check_output(["qmod", "-sj", job.id])
    job.wait_until(lambda: cell.master.get_process_state(shell_pid) == "T", "the job to be stopped")
    assert cell.qsub("print-device-access", "-l gpu=1", user="bob").wait() == "accessible=nvidia3\n"
    cell.master.check_output(["qmod", "-usj", job.id])
    job.release()
    job.wait()
    assert get_live_grants(cell.master) == {}


def test_wrapper_rescheduled_job_gets_gpus_again(cell):
    job = start_blocked_job(cell, "-l gpu=4 -r y")
    job.wait_for_state("r")
    cell.master.check_output(["qmod", "-rj", job.id])
    job.wait_until(lambda: job.read_output().count("holding") == 2, "the second run")
    assert parse_gpu_lists(job.read_output()) == ["0,1,2,3"] * 2
    assert list(get_live_grants(cell.master).values()) == ["0,1,2,3"]


def test_wrapper_survivors_of_killed_shepherd_are_killed_before_next_grant(cell):
    job = start_blocked_job(cell, "-l gpu=4", "echo $PPID $$")
    shepherd_pid, shell_pid = map(int, job.read_output().split()[:2])
    cell.master.kill(shepherd_pid)
    job.wait()
    assert cell.run("gpualloc -- true", user="bob").returncode == 75
    output = cell.qsub(f"{ECHO_GPUS}; echo state=$(ps -o stat= {shell_pid})", "-l gpu=4", user="bob").wait()
    assert parse_gpu_lists(output) == ["0,1,2,3"] and parse_values(output, "state")[0][:1] in ("", "Z")


def test_all_hooks_with_stopped_qmaster_complete(cell):
    cell.master.write("/usr/local/bin/prolog", "#!/bin/sh\nexec /usr/local/bin/gpualloc --prolog\n", 0o755)
    cell.set_hooks(prolog="root@/usr/local/bin/prolog")
    replace_wrapper(cell.master, """touch /tmp/started; until [ -e /tmp/proceed ]; do sleep 0.05; done
        exec /usr/local/bin/gpualloc --shepherd""")
    job = cell.qsub(f"{ECHO_GPUS}; print-device-access", "-l gpu=2")
    job.wait_until(lambda: cell.master.exists("/tmp/started"), "the wrapper to start")
    cell.qmaster.kill(signal.SIGSTOP)
    try:
        cell.master.write("/tmp/proceed", "")
        wait_until(lambda: "epilog" in cell.master.check_output("gpualloc --history --format json"),
                   "the epilog to end the grant")
    finally:
        cell.qmaster.kill(signal.SIGCONT)
    assert job.wait() == "gpus=0,1\naccessible=nvidia0 nvidia1\n"


def test_wrapper_unreadable_job_record_falls_back_to_qstat(cell):
    replace_wrapper(cell.master, """for record in ../../jobs/*/*/*; do echo other >$record; done
        exec /usr/local/bin/gpualloc --shepherd""")
    cell.set_hooks(None, None)
    assert cell.qsub(ECHO_GPUS, "-l gpu=2").wait() == "gpus=0,1\n"


def test_hooks_with_low_resource_limits_or_pty_cause_no_queue_error_or_rerun(cell):
    def is_finished():
        job_states = cell.get_job_states().values()
        return all(states == ["Eqw"] for states in job_states) or cell.get_queues_in_error()

    cell.install("FENCE=no GPU=4")
    cell.add_consumable("gpu", "YES", 4)
    env = make_large_environment(20)
    jobs = [cell.qsub("true", f"-V -l gpu=1,{limit}", env=env) for limit in RESOURCE_LIMITS]
    jobs += [cell.qsub("true", "-l gpu=1 -pty y") for _ in range(8)]
    cell.wait_for_qmaster(is_finished, "every job to finish or fail", timeout=120)
    assert cell.get_queues_in_error() == []
    assert [len(job.read_accounting()) for job in jobs] == [1] * len(jobs)
    wait_for_no_grants(cell, cell.master)


def test_hooks_with_environment_above_stack_limit_cause_no_queue_error(cell):
    job = cell.qsub("true", "-V -l gpu=1,h_stack=1M", env=make_large_environment(200))
    job.wait_for_qmaster(lambda: job.get_states() in ([], ["Eqw"]) or cell.get_queues_in_error(),
                         "the job to finish or fail")
    assert (cell.get_queues_in_error(), len(job.read_accounting())) == ([], 1)


def test_wrapper_special_job_names_and_injected_devices_get_distinct_gpus(cell):
    names = ["a<b>&c", "x%s%n", "$(id)", "n" * 200]
    env = make_device_injecting_environment()
    script = f"{ECHO_GPUS}; print-device-access; echo size=${{#V399}}; hold"
    jobs = [cell.qsub(script, ["-V", "-l", "gpu=1", "-N", name], env=env) for name in names]
    outputs = [job.wait_for_output("holding") for job in jobs]
    assert [(count_gpus(output), parse_values(output, "size")) for output in outputs] == [(1, ["2000"])] * 4
    assert sorted(parse_values("".join(outputs), "accessible")) == [f"nvidia{minor}" for minor in range(4)]
