"""Jobs of Slurm, PBS, LSF and HTCondor, simulated by their variables, and the variables of MPI launchers."""
import pytest

JOB_ID_VARIABLES = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "_CONDOR_SCRATCH_DIR"]
JOB_ENV = {"PBS_JOBID": "1.server", "CUDA_VISIBLE_DEVICES": "5,7"}
STEP_LOOP = """for n in 1 2 3; do
    export CUDA_VISIBLE_DEVICES=$(gpualloc -n 1); echo $CUDA_VISIBLE_DEVICES; sleep 600 >&- 2>&- &
done"""


def run_job(lab, script, env):
    """The trailing command keeps bash from replacing the job's first process with the script's last one."""
    return lab.check_output(f"{script}\ntrue", env=env).split()


@pytest.mark.parametrize("job_id_variable", JOB_ID_VARIABLES)
def test_job_list_is_the_parent_grant(lab, job_id_variable):
    script = f"""gpualloc --current; gpualloc; gpualloc -- printenv CUDA_VISIBLE_DEVICES
        gpualloc -n 2; gpufree; gpualloc -n 3; echo $?; {STEP_LOOP}"""
    output = run_job(lab, script, {job_id_variable: "1", "CUDA_VISIBLE_DEVICES": "5,7"})
    assert output == ["5,7"] * 4 + ["-1", "69", "5", "7", "-1"]
    assert lab.get_granted_gpus() == []


@pytest.mark.parametrize("job_id_variable", JOB_ID_VARIABLES)
@pytest.mark.parametrize("device_list", [None, "", "NoDevFiles"])
def test_job_without_gpus_gets_none(lab, job_id_variable, device_list):
    env = {job_id_variable: "1"} | ({} if device_list is None else {"CUDA_VISIBLE_DEVICES": device_list})
    assert run_job(lab, "gpualloc; echo $?; gpualloc --rank; echo $?", env) == ["-1", "69"] * 2


def test_list_that_the_job_script_sets_is_kept_when_it_is_narrowed(lab):
    script = f"export CUDA_VISIBLE_DEVICES=5,7; {STEP_LOOP}"
    assert run_job(lab, script, {"PBS_JOBID": "1"}) == ["5", "7", "-1"]


def test_fractions_wait_for_each_other_within_the_job(lab):
    script = """mkfifo fifo
        gpualloc -n 0.75 -- sh -c 'echo $CUDA_VISIBLE_DEVICES > fifo; exec sleep 600' & cat fifo
        gpualloc -n 0.25 -- printenv CUDA_VISIBLE_DEVICES; gpualloc -n 0.5 -- true; echo $?
        first=$!; gpualloc -n 0.5 --wait -- printenv CUDA_VISIBLE_DEVICES &
        until grep -qs ^WAIT /tmp/gpualloc-*/*/*.alloc; do sleep 0.01; done; kill $first; wait"""
    assert run_job(lab, script, {**JOB_ENV, "CUDA_VISIBLE_DEVICES": "5"}) == ["5", "5", "75", "5"]


@pytest.mark.parametrize("second_job", [{"LSB_JOBID": "2"}, {"LSB_JOBID": "1", "LSB_JOBINDEX": "2"}])
def test_jobs_with_equal_lists_share_no_state(lab, second_job):
    for job in ({"LSB_JOBID": "1"}, second_job):
        assert run_job(lab, STEP_LOOP, {**job, "CUDA_VISIBLE_DEVICES": "0"}) == ["0", "-1", "-1"]


def test_amd_job_gets_its_own_gpus_in_every_variable(lab):
    script = """gpualloc; gpualloc --devices 1 -- printenv ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES \
        CUDA_VISIBLE_DEVICES APPTAINERENV_ROCR_VISIBLE_DEVICES AMD_VISIBLE_DEVICES"""
    env = {"SLURM_JOB_ID": "1", "ROCR_VISIBLE_DEVICES": "2,3"}
    assert run_job(lab, script, env) == ["0,1", "3", "0", "0", "3", "3"]
    assert run_job(lab, STEP_LOOP, env) == ["0", "1", "-1"]


def test_htcondor_short_uuids_are_divided(lab):
    script = """gpualloc --format uuid
        gpualloc --devices 1 -- printenv CUDA_VISIBLE_DEVICES NVIDIA_VISIBLE_DEVICES"""
    env = {"_CONDOR_SCRATCH_DIR": "/scratch/dir_9", "CUDA_VISIBLE_DEVICES": "GPU-1a2b3c4d, GPU-5e6f7a8b"}
    assert run_job(lab, script, env) == ["GPU-1a2b3c4d,GPU-5e6f7a8b"] + ["GPU-5e6f7a8b"] * 2


def test_state_directory_of_another_owner_is_rejected(lab):
    lab.check_output("mkdir -m 777 /tmp/gpualloc-$(id -u alice)", user="bob")
    result = lab.run("gpualloc", env=JOB_ENV)
    assert (result.returncode, result.stdout) == (77, "-1\n") and "/tmp/gpualloc-" in result.stderr


@pytest.mark.parametrize("variable", ["MVP_COMM_WORLD_LOCAL_RANK", "PALS_LOCAL_RANKID", "SLURM_LOCALID"])
def test_rank_follows_launcher_variable(lab, variable):
    assert run_job(lab, f"{variable}=3 gpualloc --rank", JOB_ENV) == ["7"]


def test_rank_under_torchrun_can_select_its_local_rank_as_device(lab):
    script = "LOCAL_RANK=1 gpualloc -n 2 -- gpualloc --rank -- printenv CUDA_VISIBLE_DEVICES LOCAL_RANK"
    assert run_job(lab, script, {}) == ["1", "0"]
