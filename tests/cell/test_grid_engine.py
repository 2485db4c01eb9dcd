"""Verifies the Grid Engine behaviour on which gpualloc's hooks depend. These tests run no gpualloc code."""
import re

import pytest

from support.cell import edit_config
from support.distribution import IS_OCS
from support.shepherd_wrapper import EXEC_SHEPHERD

WRAPPER_PATH = "/usr/local/bin/wrapper"


def install_script(cell, path, body):
    """Writes a script on both hosts and returns `path`. `bash -p` keeps the effective IDs of the caller."""
    for host in cell.hosts:
        host.write(path, f"#!/bin/bash -p\n{body}\n", 0o755)
    return path


def run_once_per_job(command):
    """Returns shell code for a hook that runs `command` only on a job's first start."""
    return f"if mkdir /tmp/started.$(basename ${{SGE_JOB_SPOOL_DIR:-$PWD}}) 2>/dev/null; then {command}; fi"


@pytest.fixture(scope="module")
def module_cell(make_cell):
    cell = make_cell(config={"shepherd_cmd": WRAPPER_PATH})
    install_script(cell, WRAPPER_PATH, EXEC_SHEPHERD)
    return cell


def set_prolog(cell, body):
    """Sets a root prolog that runs `body`, and a root epilog that prints "epilog"."""
    cell.set_hooks("root@" + install_script(cell, "/usr/local/bin/prolog", body),
                   "root@" + install_script(cell, "/usr/local/bin/epilog", "echo epilog"))


def has_job_record(cell, host, job):
    return host.exists(f"{cell.get_spool_dir(host)}/jobs/00/0000/{int(job.id):04}.1")


def test_prolog_exit_99_requeues_non_rerunnable_job(cell):
    set_prolog(cell, run_once_per_job("exit 99"))
    assert cell.qsub("echo ran $RESTARTED", "-r n").wait() == "epilog\nran 1\nepilog\n"


@pytest.mark.parametrize("exit_code, job_state, error_queues", [(100, "Eqw", []), (1, "qw", ["all.q@node1"])])
def test_prolog_other_exit_codes_put_job_or_queue_in_error(cell, exit_code, job_state, error_queues):
    set_prolog(cell, f"exit {exit_code}")
    job = cell.qsub("echo ran")
    job.wait_for_output("epilog")
    expected = ([job_state], error_queues)
    job.wait_for_qmaster(lambda: (job.get_states(), cell.get_queues_in_error()) == expected, str(expected))
    assert job.read_output() == "epilog\n"


def test_prolog_as_root_inherits_and_can_override_submitter_variables(cell):
    set_prolog(cell, "echo $UID $GPUALLOC_DIR $JOB_ID; echo X=prolog >>$SGE_JOB_SPOOL_DIR/environment")
    job = cell.qsub("echo $X", "-v GPUALLOC_DIR=/submitter,JOB_ID=0,X=submitter")
    assert job.wait() == f"0 /submitter {job.id}\nprolog\nepilog\n"


def test_shepherd_of_batch_job_is_parent_of_prolog_script_and_epilog(cell):
    print_parent = "echo $PPID $(cat /proc/$PPID/comm $SGE_JOB_SPOOL_DIR/pid) $(ps -o ruid= $PPID)"
    hook = "root@" + install_script(cell, "/usr/local/bin/hook", print_parent)
    cell.set_hooks(hook, hook)
    lines = cell.qsub(print_parent).wait().splitlines()
    shepherd_pid = lines[0].split()[0]
    assert lines == [f"{shepherd_pid} sge_shepherd {shepherd_pid} 0"] * 3


def test_job_config_newline_in_argument_adds_overriding_line(cell):
    set_prolog(cell, "echo prolog")
    assert cell.qsub("echo ran", arguments=["\nprolog=none"]).wait() == "ran\nepilog\n"


def test_parallel_job_runs_wrapper_per_task_and_prolog_only_on_master(cell):
    set_prolog(cell, "echo prolog on $HOSTNAME")
    install_script(cell, WRAPPER_PATH,
                   f'echo "CONTEXT=$UID $(id -un) $# ${{PWD##*/}}" >>environment; {EXEC_SHEPHERD}')
    job = cell.qsub("echo $CONTEXT; qrsh -inherit -V node2 'echo $CONTEXT'", "-pe mpi 2")
    context = f"0 sgeadmin {1 if cell.get_version() >= (9, 0, 12) else 0}"  # the argument is -bg
    assert job.wait() == f"prolog on node1\n{context} {job.id}.1\n{context} 1.node2\nepilog\n"


def test_host_slots_with_two_queues_is_incomplete_on_slave(cell):
    cell.add_queue("second.q", slots=16)
    print_slots = "grep ^host_slots $SGE_JOB_SPOOL_DIR/config"
    output = cell.qsub(f"{print_slots}; qrsh -inherit node2 '{print_slots}'", "-pe mpi 64").wait()
    assert output.split() == ["host_slots=32", f"host_slots={0 if IS_OCS else 16}"]


def test_wrapper_exit_25_requeues_job(cell):
    install_script(cell, WRAPPER_PATH, f"{run_once_per_job('exit 25')}; {EXEC_SHEPHERD}")
    assert cell.qsub("echo ran", "-r n").wait() == "ran\n"


def test_wrapper_exit_8_puts_queue_in_error_and_requeues_job(cell):
    install_script(cell, WRAPPER_PATH, f"{run_once_per_job('exit 8')}; {EXEC_SHEPHERD}")
    job = cell.qsub("echo ran", "-r n")
    job.wait_for_qmaster(cell.get_queues_in_error, "the queue's error state")
    cell.master.check_output(["qmod", "-cq", "*"])
    assert job.wait() == "ran\n"


def test_wrapper_exit_30_puts_job_in_error_and_exit_75_deletes_it(cell):
    install_script(cell, WRAPPER_PATH, "exit $(sed -n s/^CODE=//p environment)")
    error_job, deleted_job = [cell.qsub("echo ran", f"-v CODE={exit_code}") for exit_code in (30, 75)]
    error_job.wait_for_state("Eqw")
    assert (deleted_job.wait(), cell.get_queues_in_error()) == ("", [])


@pytest.mark.parametrize("exit_code", [25, 30])
def test_wrapper_failure_in_parallel_task_blocks_only_its_launcher(cell, exit_code):
    install_script(cell, WRAPPER_PATH, f"[[ $PWD = *.node2 ]] && exit {exit_code}; {EXEC_SHEPHERD}")
    job = cell.qsub("qrsh -inherit node2 echo ran & hold; kill $! && echo still waiting", "-pe mpi 2")
    job.wait_until(lambda: (exit_code, 0) in job.read_accounting(), "the task to fail")
    assert cell.get_queues_in_error() == []
    job.release()
    assert job.wait() == "holding\nstill waiting\n"


def test_job_record_with_keep_active_exists_only_during_job_on_both_hosts(cell):
    cell.configure(execd_params="KEEP_ACTIVE=true")
    job = cell.qsub("hold; qrsh -inherit node2 true; echo launched; hold", "-pe mpi 2")
    job_dirs = {host: f"{cell.get_spool_dir(host)}/active_jobs/{job.id}.1" for host in cell.hosts}
    for host, job_dir in job_dirs.items():
        cell.cleanups.callback(host.remove, job_dir)
    for expected_output in ("holding", "launched\nholding"):
        job.wait_for_output(expected_output)
        assert all(has_job_record(cell, host, job) for host in cell.hosts)
        job.release()
    for host, job_dir in job_dirs.items():
        job.wait_until(lambda: not has_job_record(cell, host, job), f"no job record on {host.name}")
        assert host.exists(job_dir)


def test_job_with_killed_shepherd_keeps_running_and_gets_no_epilog(cell):
    set_prolog(cell, "")
    job = cell.qsub("echo $PPID $$; hold")
    shepherd_pid, shell_pid = map(int, job.wait_for_output("holding").split()[:2])
    cell.master.kill(shepherd_pid)
    assert "epilog" not in job.wait()
    job.wait_until(lambda: not has_job_record(cell, cell.master, job), "no job record on node1")
    assert cell.master.get_process_state(shell_pid) in ("R", "S", "D")
    cell.master.kill(shell_pid)


def test_suspension_of_running_job_stops_job_but_not_shepherd(cell):
    job = cell.qsub("echo $PPID $$; exec sleep infinity")
    shepherd_pid, shell_pid = map(int, job.wait_for_output("\n").split())
    job.wait_for_state("r")
    cell.master.check_output(["qmod", "-sj", job.id])
    job.wait_until(lambda: cell.master.get_process_state(shell_pid) == "T", "the job to be stopped")
    assert cell.master.get_process_state(shepherd_pid) != "T"


@pytest.mark.parametrize("program", ["qrsh", "qlogin"])
def test_interactive_shell_has_job_variables_only_in_open_cluster_scheduler(cell, program):
    install_script(cell, WRAPPER_PATH, f"echo FROM_WRAPPER=set >>environment; {EXEC_SHEPHERD}")
    shell = cell.master.start([program, "-now", "no", "-q", "*@node1"], user="alice")
    cell.wait_until(lambda: "$ " in shell.stdout, "a shell prompt")
    shell.send("echo result:$FROM_WRAPPER$JOB_ID$SGE_JOB_SPOOL_DIR:$(cat /proc/$PPID/comm); exit\n")
    result = cell.wait_until(lambda: re.search(r"result:([^$]*):sge_shepherd", shell.stdout), "a result line")
    assert result[1].startswith("set") if IS_OCS else result[1] == ""


def test_load_sensor_configured_with_option_runs_as_root_without_arguments(cell):
    sensor_path = install_script(cell, "/usr/local/bin/sensor", """echo $UID $# $PWD >/tmp/sensor
        while read -r line && [ "$line" != quit ]; do echo begin; echo end; done""")
    config = edit_config(cell.qconf("-sconf"), {"load_sensor": f"{sensor_path} --option"})
    cell.load_object("-Mconf", config, "global")
    context = cell.wait_until(lambda: cell.master.exists("/tmp/sensor") and cell.master.read("/tmp/sensor"),
                              "the load sensor to start")
    assert context.split() == ["0", "0", cell.get_spool_dir(cell.master)]
