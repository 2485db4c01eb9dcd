"""The number and identity of the GPUs that a batch job gets on a cell with only the prolog and epilog."""
import pytest

from support.batch import (ECHO_GPUS, count_gpus, install_hooks, parse_gpu_lists, read_grants,
                           start_blocked_job)
from support.fake_driver import FakeDriver

pytestmark = pytest.mark.usefixtures("assert_no_queue_errors")


@pytest.fixture(scope="module")
def module_cell(make_cell):
    """Only node2 has a driver. Jobs run on node1 unless a test says otherwise."""
    cell = make_cell()
    cell.slave_driver = FakeDriver(cell.slave, log_calls=False)
    install_hooks(cell)
    return cell


def get_gpu_counts(cell, data_file_text, requests):
    """Runs one job for each qsub option string in `requests`, and returns the number of GPUs of each."""
    cell.install(data_file_text)
    jobs = [cell.qsub(ECHO_GPUS, options) for options in requests]
    return [count_gpus(job.wait()) for job in jobs]


def test_hooks_concurrent_jobs_get_distinct_gpus_and_release_them(cell):
    jobs = [cell.qsub(f"{ECHO_GPUS}; hold", f"-l gpu={gpu_count}", user=user)
            for gpu_count, user in ((1, "alice"), (2, "bob"), (1, "bob"))]
    gpu_lists = [parse_gpu_lists(job.wait_for_output("holding"))[0] for job in jobs]
    assert sorted(",".join(gpu_lists).split(",")) == ["0", "1", "2", "3"]
    assert read_grants(cell.master) == {job.id: gpu_list for job, gpu_list in zip(jobs, gpu_lists)}
    for job in jobs:
        job.release()
    for job, gpu_list in zip(jobs, gpu_lists):
        assert job.wait() == f"gpus={gpu_list}\nholding\n", "the hooks must not write to the job's output"
    assert read_grants(cell.master) == {}


def test_gpu_count_with_slots_is_multiplied_only_for_yes_consumable(cell):
    requests = ["-l gpu=1 -pe smp 8"]
    assert get_gpu_counts(cell, "GPU=8", requests) == [1]
    cell.add_consumable("gpu", "YES", 16)
    assert get_gpu_counts(cell, "GPU=8", requests) == [8]


def test_gpu_count_of_multi_host_job_uses_only_local_slots(cell):
    cell.add_consumable("gpu", "YES", 16)
    assert get_gpu_counts(cell, "GPU=4", ["-l gpu=1 -pe mpi 6"]) == [3]


def test_gpu_count_of_double_consumable_is_rounded_after_multiplication(cell):
    cell.add_consumable("card", "YES", 16, "DOUBLE")
    requests = ["-l card=0.125 -pe smp 8", "-l card=0.5 -pe smp 4"]
    assert get_gpu_counts(cell, "GPU=4 RESOURCE=card", requests) == [1, 2]


def test_gpu_count_with_similarly_named_resources_ignores_them(cell):
    for name in ("mem_gpu", "ngpu"):
        cell.add_consumable(name, "JOB", 16)
    all_three = "-l gpu=1,mem_gpu=3,ngpu=2"
    assert get_gpu_counts(cell, "GPU=4", [all_three, "-l ngpu=2", "-l g=2"]) == [1, 0, 2]
    assert get_gpu_counts(cell, "GPU=4 RESOURCE=ngpu", [all_three, "-l gpu=1"]) == [2, 0]


def test_ratio_rule_without_explicit_request_derives_count_from_slots(cell):
    slot_requests = ["-pe smp 2", "-pe smp 3", "-pe smp 4"]
    assert get_gpu_counts(cell, "CPU=8 GPU=4", slot_requests) == [1, 1, 2]
    mixed_requests = ["-pe smp 8 -l gpu=1", "-pe mpi 8", "-pe smp 2 -l gpu=0"]
    assert get_gpu_counts(cell, "CPU=8 GPU=4", mixed_requests) == [1, 2, 0]
    assert get_gpu_counts(cell, "CPU=8 GPU=4 RESOURCE=gpu", ["-pe smp 8"]) == [0]


def test_ratio_rule_with_too_few_slots_grants_no_gpu_and_warns(cell):
    cell.install("CPU=8 GPU=4")
    warning, gpu_line = cell.qsub(ECHO_GPUS).wait().splitlines()
    assert "slots" in warning and gpu_line == "gpus=-1"


def test_default_key_without_explicit_request_sets_gpu_count(cell):
    assert get_gpu_counts(cell, "GPU=8 DEFAULT=1", ["", "-pe smp 3", "-l gpu=2", "-l gpu=0"]) == [1, 1, 2, 0]
    assert get_gpu_counts(cell, "GPU=8 DEFAULT=1/slot", ["-pe smp 3"]) == [3]


def test_hooks_array_tasks_have_separate_grants(cell):
    job = cell.qsub(f"{ECHO_GPUS}; hold", "-t 1-2 -l gpu=1")
    first_gpu, second_gpu = (parse_gpu_lists(job.wait_for_output("holding", task))[0] for task in (1, 2))
    assert first_gpu != second_gpu
    assert read_grants(cell.master) == {f"{job.id}.1": first_gpu, f"{job.id}.2": second_gpu}
    job.release(1)
    job.wait_for_qmaster(lambda: len(job.get_states()) == 1, "task 1 to finish")
    assert read_grants(cell.master) == {f"{job.id}.2": second_gpu}


def test_hooks_job_without_gpus_sees_none_and_keeps_other_grants(cell):
    other_job = start_blocked_job(cell, "-l gpu=2")
    inherited_variables = {"CUDA_VISIBLE_DEVICES": "0,1", "SGE_GPU": "0,1", "SGE_HGR_gpu": "0 1"}
    job = cell.qsub(f"{ECHO_GPUS}; echo $SGE_GPU $SGE_HGR_gpu", "-V", env=inherited_variables, user="bob")
    assert job.wait() == "gpus=-1\n-1 -1\n"
    assert read_grants(cell.master) == {other_job.id: "0,1"}


def test_prolog_with_driver_exports_all_device_variables(cell):
    driver = cell.slave_driver
    cell.install("FENCE=no EXCLUDE=0,1")
    output = cell.qsub("env", "-l gpu=2", host="node2").wait()
    variables = dict(line.split("=", 1) for line in output.splitlines() if "=" in line)
    assert variables.items() >= {
        "CUDA_VISIBLE_DEVICES": "2,3", "CUDA_DEVICE_ORDER": "PCI_BUS_ID", "GPU_DEVICE_ORDINAL": "2,3",
        "NVIDIA_VISIBLE_DEVICES": f"{driver.cards[2].uuid},{driver.cards[3].uuid}",
        "APPTAINERENV_CUDA_VISIBLE_DEVICES": "2,3", "SGE_GPU": "2,3", "SGE_HGR_gpu": "2 3"}.items()


@pytest.fixture
def emulate_rsmap(cell):
    """Grid Engine 8.1.9 has no RSMAP type, so a prolog script sets SGE_HGR_gpu from the job's $INSTANCES."""
    cell.install("GPU=4 RSMAP=yes")
    cell.master.write("/usr/local/bin/prolog", """#!/bin/sh
        [ -z "$INSTANCES" ] || echo "SGE_HGR_gpu=$INSTANCES" >>$SGE_JOB_SPOOL_DIR/environment
        /usr/local/bin/gpualloc --prolog""", 0o755)
    cell.set_hooks(prolog="root@/usr/local/bin/prolog")


@pytest.mark.debian_grid_engine
def test_rsmap_job_and_step_get_scheduler_assigned_instances(cell, emulate_rsmap):
    script = f"{ECHO_GPUS}; gpualloc -n 1 -- bash -c '{ECHO_GPUS}'"
    jobs = [start_blocked_job(cell, f"-l gpu=1 -v INSTANCES={instance}", script) for instance in (2, 3)]
    assert [parse_gpu_lists(job.read_output()) for job in jobs] == [["2", "2"], ["3", "3"]]


@pytest.mark.debian_grid_engine
def test_rsmap_prefixed_instance_ids_map_to_gpu_indexes(cell, emulate_rsmap):
    job = cell.qsub(ECHO_GPUS, ["-l", "gpu=2", "-v", "INSTANCES=gpu3 gpu1"])
    assert parse_gpu_lists(job.wait()) == ["1,3"]


@pytest.mark.debian_grid_engine
def test_rsmap_with_default_key_uses_assigned_instance(cell, emulate_rsmap):
    cell.install("GPU=4 RSMAP=yes DEFAULT=1")
    job = cell.qsub(ECHO_GPUS, "-v INSTANCES=2")
    assert parse_gpu_lists(job.wait_for_output("\n")) == ["2"]


@pytest.mark.debian_grid_engine
def test_rsmap_instances_beyond_debited_count_are_not_granted(cell, emulate_rsmap):
    assert parse_gpu_lists(cell.qsub(ECHO_GPUS, "-v SGE_HGR_gpu=0").wait()) == ["-1"]
    job = cell.qsub(ECHO_GPUS, ["-l", "gpu=1", "-v", "SGE_HGR_gpu=0 1 2 3"])
    job.wait_for_state("Eqw")
    assert "SGE_HGR_gpu" in job.read_output() and read_grants(cell.master) == {}
