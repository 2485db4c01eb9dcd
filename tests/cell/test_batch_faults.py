"""The prolog and epilog under faults: no job gets a GPU that is in use, and no queue goes into error."""
import pytest

from support.batch import (ECHO_GPUS, count_gpus, filter_asan_compatible, get_ledger_path, install_hooks,
                           make_device_injecting_environment, parse_gpu_lists, read_grants, start_blocked_job,
                           start_external_holder)
from support.cell import BINARY_DIR, EPILOG, PROLOG

pytestmark = pytest.mark.usefixtures("assert_no_queue_errors")

# Prints each syslog message, and exits when its stdin is closed.
SYSLOG_SERVER = """import select, socket, sys
server = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
server.bind("/dev/log")
print("listening", flush=True)
while sys.stdin not in select.select([server, sys.stdin], [], [])[0]:
    print(server.recv(9999).decode(errors="replace").strip("\\0\\n"), flush=True)"""


@pytest.fixture(scope="module")
def module_cell(make_cell):
    cell = make_cell()
    install_hooks(cell)
    return cell


def test_prolog_with_spooled_job_runs_no_qstat_qconf_or_nvidia_smi(cell):
    stub_path = "/usr/local/bin/nvidia-smi"
    cell.slave.write(stub_path, "#!/bin/sh\ntouch /tmp/called; exec sleep infinity\n", 0o755)
    for program in (f"{BINARY_DIR}/qstat", f"{BINARY_DIR}/qconf"):
        cell.slave.check_output(["mount", "--bind", stub_path, program])
        cell.cleanups.callback(cell.slave.check_output, ["umount", program])
    assert count_gpus(cell.qsub(ECHO_GPUS, "-l gpu=2", host="node2").wait()) == 2
    assert not cell.slave.exists("/tmp/called")


def test_prolog_request_above_node_total_puts_job_in_error(cell):
    job = cell.qsub(ECHO_GPUS, "-l gpu=5")
    job.wait_for_state("Eqw")
    (message,) = job.read_output().splitlines()
    assert "5" in message and "4" in message
    assert read_grants(cell.master) == {}


def test_prolog_gpus_busy_until_timeout_requeues_job(cell):
    external_holder = start_external_holder(cell, cell.master, 4)
    job = cell.qsub(f"{ECHO_GPUS}; echo $RESTARTED", "-l gpu=1 -r n")
    job.wait_until(job.read_accounting, "the job to be requeued")
    assert parse_gpu_lists(job.read_output()) == [] and "none is free" in job.read_output()
    external_holder.wait()
    assert job.wait().endswith("gpus=0\n1\n")


def test_prolog_gpus_released_before_timeout_starts_job_without_requeue(cell):
    external_holder = start_external_holder(cell, cell.master, 4)
    job = cell.qsub(f"{ECHO_GPUS}; echo $RESTARTED", "-l gpu=4")
    job.wait_until(lambda: "--prolog" in cell.master.check_output("ps -eo args"), "the prolog to start")
    external_holder.wait()
    assert job.wait() == "gpus=0,1,2,3\n0\n"


def test_epilog_corrupted_ledger_succeeds_and_logs_error(cell):
    ledger_path = get_ledger_path(cell.master)
    job = start_blocked_job(cell, "-l gpu=1")
    syslog_server = cell.master.start(["/usr/bin/python3", "-c", SYSLOG_SERVER])
    cell.cleanups.callback(syslog_server.wait)
    assert syslog_server.readline() == "listening"
    cell.master.write(ledger_path, b"\0\xffcorrupted")
    job.release()
    job.wait()
    assert job.wait_until(job.read_accounting, "the accounting record") == [(0, 0)]
    assert ledger_path in syslog_server.readline()
    assert cell.master.read_bytes(ledger_path) == b"\0\xffcorrupted"


def test_epilog_deleted_job_releases_gpus(cell):
    start_blocked_job(cell, "-l gpu=4").delete()
    assert read_grants(cell.master) == {}


def test_grant_with_killed_shepherd_lasts_until_job_processes_exit(cell):
    job = start_blocked_job(cell, "-l gpu=4", "echo $PPID $$")
    shepherd_pid, shell_pid = map(int, job.read_output().split()[:2])
    cell.master.kill(shepherd_pid)
    job.wait()
    assert cell.run("gpualloc -- true", user="bob").returncode == 75
    cell.master.kill(-shell_pid)
    cell.wait_until(lambda: cell.run("gpualloc -n 4 -- true", user="bob").returncode == 0, "four free GPUs")


def test_hooks_forged_submitter_variables_have_no_effect(cell):
    other_job = start_blocked_job(cell, "-l gpu=1", user="bob")
    cell.master.check_output("mkdir forged; echo GPU=64 >forged/default.data", user="alice")
    forged_variables = {
        "SGE_HGR_gpu": "0", "GPUALLOC_DIR": "/home/alice/forged", "PATH": "/home/alice/forged:/usr/bin",
        "JOB_ID": other_job.id, "SGE_JOB_SPOOL_DIR": "/", "NSLOTS": "16",
        "Z\nSGE_JOB_SPOOL_DIR": f"{cell.get_spool_dir(cell.master)}/active_jobs/{other_job.id}.1"}
    options = ["-l", "gpu=1"]
    for name, value in forged_variables.items():
        options += ["-v", f"{name}={value}"]
    job = cell.qsub(ECHO_GPUS, options, arguments=[f"\njob_id={other_job.id}\nhost_slots=16"])
    assert parse_gpu_lists(job.wait()) == ["1"]
    assert cell.master.listdir("/home/alice/forged") == ["default.data"]
    assert read_grants(cell.master) == {other_job.id: "0"}


def test_hooks_as_admin_user_allocate_and_reject_forged_spool_directory(cell):
    cell.set_hooks(PROLOG.replace("root@", "sgeadmin@"), EPILOG.replace("root@", "sgeadmin@"))
    assert cell.qsub(ECHO_GPUS, "-l gpu=2").wait() == "gpus=0,1\n"
    assert read_grants(cell.master) == {}
    job = cell.qsub(ECHO_GPUS, ["-l", "gpu=1", "-v", "SGE_JOB_SPOOL_DIR=/", "-v", "Z\nSGE_JOB_SPOOL_DIR=/"])
    job.wait_for_state("Eqw")
    assert "SGE_JOB_SPOOL_DIR" in job.read_output()


@pytest.mark.parametrize("limit", filter_asan_compatible(["h_fsize=1", "h_vmem=1M", "h_stack=16K"]))
def test_hooks_low_resource_limit_causes_no_queue_error_or_leaked_grant(cell, limit):
    job = cell.qsub("true", f"-l gpu=1,{limit}")
    job.wait_until(job.read_accounting, "the accounting record")
    job.wait_for_qmaster(lambda: job.get_states() in ([], ["Eqw"]) or cell.get_queues_in_error(),
                         "the job to finish or fail")
    assert (cell.get_queues_in_error(), read_grants(cell.master)) == ([], {})


def test_prolog_job_names_with_special_characters_get_distinct_gpus(cell):
    names = ["a<b>&c", "x%s%n", "JOBID", "a'b", "$(id)", "a=b", "n" * 200, "a;b#c"]
    cell.install(f"GPU={len(names)}")
    jobs = [cell.qsub(f"{ECHO_GPUS}; hold", ["-l", "gpu=1", "-N", name]) for name in names]
    gpus_by_job = {job.id: parse_gpu_lists(job.wait_for_output("holding"))[0] for job in jobs}
    assert read_grants(cell.master) == gpus_by_job and len(set(gpus_by_job.values())) == len(names)


def test_prolog_large_environment_with_injected_devices_is_overridden(cell):
    job = cell.qsub(f"{ECHO_GPUS}; echo ${{#V399}}", "-V -l gpu=1", env=make_device_injecting_environment())
    assert job.wait() == "gpus=0\n2000\n"
