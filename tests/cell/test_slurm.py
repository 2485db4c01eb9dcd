"""Inside the jobs of a real Slurm, without an installation: the job's GPUs are the parent grant."""
import pytest

from support.host import HOST_SOURCE_DIR


def start_srun(slurm, gpu_count, script, user="alice"):
    return slurm.start(["srun", f"--gres=gpu:{gpu_count}", "bash", "-c", script], user=user)


@pytest.fixture(scope="module")
def slurm(make_slurm):
    """Another user's job holds GPUs 0 and 1."""
    host = make_slurm()
    assert start_srun(host, 2, "gpualloc; read -r", user="bob").readline().strip() == "0,1"
    return host


@pytest.mark.parametrize("launcher", [["srun"], ["salloc"], ["salloc", "--gres=gpu:1"]])
def test_job_or_allocation_shell_without_device_list_gets_no_gpu(slurm, launcher):
    slurm.write("/tmp/node/default.data", "GPU=4")
    result = slurm.run([*launcher, "gpualloc", "--dir", "/tmp/node", "--", "echo", "ran"], user="alice")
    assert (result.returncode, result.stdout) == (69, "")
    assert "the scheduler gave this job no GPU" in result.stderr


def test_batch_script_spreads_ranks_and_steps_over_its_gpus(slurm):
    output = slurm.run_batch_script("""
        for n in 1 2 3; do gpualloc --rank; done
        for n in 1 2 3; do
            export CUDA_VISIBLE_DEVICES=$(gpualloc -n 1 2>/dev/null); echo $CUDA_VISIBLE_DEVICES; sleep 600 &
        done
        kill $(jobs -p)""", "--gres=gpu:2")
    assert output.split() == ["2", "3", "2", "2", "3", "-1"]


def test_step_narrows_every_variable_that_slurm_sets(slurm):
    script = "gpualloc --devices 1 -- printenv CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL"
    assert start_srun(slurm, 2, script).wait().stdout.split() == ["3"] * 3


def test_srun_tasks_get_gpus_by_local_rank(slurm):
    output = slurm.check_output("srun -n 2 --gres=gpu:2 --label gpualloc --rank", user="alice")
    assert sorted(output.splitlines()) == ["0: 2", "1: 3"]


def test_sweep_example_runs_every_trial_on_the_jobs_gpus(slurm):
    # No trial ends before four have started, so both GPUs must be in use.
    slurm.write("/home/alice/train", """#!/bin/bash
        touch started.$2; until [ "$(ls started.* | wc -l)" -ge 4 ]; do sleep 0.02; done
        echo $CUDA_VISIBLE_DEVICES""", 0o755)
    gpus = slurm.wait_for_output(slurm.submit(f"{HOST_SOURCE_DIR}/examples/slurm/sweep.sh")).split()
    assert len(gpus) == 8 and set(gpus) == {"2", "3"}


def test_constrained_jobs_that_both_see_gpu_0_share_no_state(make_slurm):
    slurm = make_slurm(constrains_devices=True)
    script = "gpualloc -n 1 -- bash -c 'echo $CUDA_VISIBLE_DEVICES ${NVIDIA_VISIBLE_DEVICES-unset}; read -r'"
    jobs = [start_srun(slurm, 1, script) for _ in range(2)]
    assert [job.readline().strip() for job in jobs] == ["0 unset"] * 2


def test_constrained_steps_of_one_job_share_no_state(make_slurm):
    slurm = make_slurm(constrains_devices=True)
    step = "srun --exact -n 1 --gres=gpu:1 gpualloc -n 1 -- sh -c 'echo $CUDA_VISIBLE_DEVICES; sleep 600'"
    job = slurm.start(["salloc", "-n", "2", "--gres=gpu:2", "bash", "-c", f"{step} & {step}"], user="alice")
    assert [job.readline().strip() for _ in range(2)] == ["0", "0"]
