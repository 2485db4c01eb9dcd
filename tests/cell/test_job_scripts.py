"""Calls of gpualloc and gpufree in a job script, on a node with the prolog and epilog and without them."""
import pytest

from support.batch import (ECHO_GPUS, count_gpus, install_hooks, parse_gpu_lists, read_grants,
                           start_blocked_job)

ALLOCATE_AND_ECHO = f"export CUDA_VISIBLE_DEVICES=$(gpualloc); {ECHO_GPUS}"


@pytest.fixture(scope="module")
def module_cell(make_cell):
    """ENABLE_ADDGRP_KILL=false lets a job's detached processes outlive the job."""
    cell = make_cell(config={"execd_params": "ENABLE_ADDGRP_KILL=false"})
    install_hooks(cell)
    return cell


@pytest.fixture
def remove_hooks(cell):
    cell.set_hooks(None, None)


def test_script_with_hooks_gets_job_grant_and_cannot_free_it(cell):
    script = f"{ALLOCATE_AND_ECHO}; gpufree; gpufree --job $JOB_ID; echo exit $?; gpualloc --current"
    job = start_blocked_job(cell, "-l gpu=2", script)
    assert parse_gpu_lists(job.read_output()) == ["0,1"]
    assert job.read_output().endswith("exit 77\n0,1\nholding\n")
    assert read_grants(cell.master) == {job.id: "0,1"}


def test_script_with_hooks_and_no_gpu_request_gets_submit_hint(cell):
    output = cell.qsub(ALLOCATE_AND_ECHO).wait()
    assert parse_gpu_lists(output) == ["-1"] and "-l gpu=" in output


def test_step_outliving_its_job_keeps_only_its_own_gpu(cell):
    job = cell.qsub("""
        setsid gpualloc -n 1 -- sh -c 'echo step $$ $CUDA_VISIBLE_DEVICES; exec sleep infinity' &
        hold >/dev/null""", "-l gpu=4")
    _, step_pid, step_gpu = job.wait_for_output("\n").split()
    job.release()
    job.wait()
    assert cell.run("gpualloc -n 4 -- true", user="bob").returncode == 75
    free_gpus = cell.master.check_output("gpualloc -n 3 -- printenv CUDA_VISIBLE_DEVICES", user="bob")
    assert sorted([step_gpu, *free_gpus.split(",")]) == ["0", "1", "2", "3"]
    cell.master.kill(int(step_pid))
    cell.wait_until(lambda: cell.run("gpualloc -n 4 -- true", user="bob").returncode == 0, "four free GPUs")


def test_script_with_forged_job_id_and_spool_directory_cannot_affect_other_job(cell):
    other_job = start_blocked_job(cell, "-l gpu=1", user="bob")
    other_job_dir = f"{cell.get_spool_dir(cell.master)}/active_jobs/{other_job.id}.1"
    forged_variables = {"JOB_ID": other_job.id, "SGE_JOB_SPOOL_DIR": other_job_dir}
    assignments = " ".join(f"{name}={value}" for name, value in forged_variables.items())
    job = cell.qsub(f"export {assignments}; {ALLOCATE_AND_ECHO}; gpufree", "-l gpu=1")
    assert parse_gpu_lists(job.wait()) == ["1"]
    output_outside_job = cell.master.check_output(f"{ALLOCATE_AND_ECHO}; gpufree; gpufree --epilog; true",
                                                  user="alice", env=forged_variables)
    assert parse_gpu_lists(output_outside_job) == ["1"]
    assert read_grants(cell.master) == {other_job.id: "0"}


def test_script_with_hidepid_proc_finds_job_grant(cell):
    cell.master.check_output("mount -o remount,hidepid=2 /proc")
    cell.cleanups.callback(cell.master.check_output, "mount -o remount,hidepid=0 /proc")
    job = start_blocked_job(cell, "-l gpu=2", f"test -e /proc/$PPID; echo hidden $?; {ALLOCATE_AND_ECHO}")
    assert "hidden 1" in job.read_output() and parse_gpu_lists(job.read_output()) == ["0,1"]
    assert read_grants(cell.master) == {job.id: "0,1"}


def test_script_without_hooks_gets_requested_gpus_once(cell, remove_hooks):
    job = start_blocked_job(cell, "-l gpu=2", f"{ALLOCATE_AND_ECHO}; {ALLOCATE_AND_ECHO}")
    assert parse_gpu_lists(job.read_output()) == ["0,1", "0,1"]
    assert read_grants(cell.master) == {job.id: "0,1"}


def test_script_without_hooks_follows_ratio_rule(cell, remove_hooks):
    cell.install("CPU=8 GPU=4")
    four_slot_job, one_slot_job = cell.qsub(ALLOCATE_AND_ECHO, "-pe smp 4"), cell.qsub(ALLOCATE_AND_ECHO)
    assert count_gpus(four_slot_job.wait()) == 2
    assert count_gpus(one_slot_job.wait()) == 0 and "slots" in one_slot_job.read_output()


def test_script_without_hooks_or_request_chooses_gpu_count(cell, remove_hooks):
    default_job = cell.qsub(ALLOCATE_AND_ECHO)
    three_gpu_job = cell.qsub(ALLOCATE_AND_ECHO.replace("gpualloc", "gpualloc -n 3"))
    assert (count_gpus(default_job.wait()), count_gpus(three_gpu_job.wait())) == (1, 3)


def test_gpufree_in_script_without_hooks_releases_grant(cell, remove_hooks):
    job = start_blocked_job(cell, "-l gpu=4", f"{ALLOCATE_AND_ECHO}; gpufree")
    assert (parse_gpu_lists(job.read_output()), read_grants(cell.master)) == (["0,1,2,3"], {})


def test_grant_of_deleted_job_without_hooks_is_reaped(cell, remove_hooks):
    start_blocked_job(cell, "-l gpu=4", ALLOCATE_AND_ECHO).delete()
    assert parse_gpu_lists(cell.qsub(ALLOCATE_AND_ECHO, "-l gpu=4", user="bob").wait()) == ["0,1,2,3"]


def test_array_tasks_without_hooks_get_distinct_gpus(cell, remove_hooks):
    job = cell.qsub(f"{ALLOCATE_AND_ECHO}; hold", "-t 1-2 -l gpu=2")
    gpus_by_task = {f"{job.id}.{task}": parse_gpu_lists(job.wait_for_output("holding", task))[0]
                    for task in (1, 2)}
    assert read_grants(cell.master) == gpus_by_task and sorted(gpus_by_task.values()) == ["0,1", "2,3"]
