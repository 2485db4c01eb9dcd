"""Dividing a grant: steps, fractions and ranks."""
import collections
import os

import pytest

from support.fake_cards import COMPUTE_MODE_EXCLUSIVE, GPU_IS_LOST, make_amd_cards, make_pcie_cards
from support.fake_driver import FakeDriver
from support.lab import PRINT_DEVICES, Lab, parse_job_gpus

# Fails if another task is using its GPU. Blocks until two GPUs have been in use at the same time.
TASK_SCRIPT = """#!/bin/sh
mkdir busy.$CUDA_VISIBLE_DEVICES || exit 1
until [ -e both ]; do [ $(ls -d busy.* | wc -l) = 2 ] && touch both; sleep 0.01; done
echo $CUDA_VISIBLE_DEVICES; rmdir busy.$CUDA_VISIBLE_DEVICES
"""
STEP_COMMAND = "gpualloc -n 1 --wait --"


@pytest.mark.parametrize(
    "runner_command",
    [
        f"seq 12 | xargs -P 6 -n 1 {STEP_COMMAND} /tmp/task",
        f"seq 12 | parallel -j 6 {STEP_COMMAND} /tmp/task",
        "make -s -j 6 -f /tmp/Makefile $(seq 12)",
        f"seq 12 | xargs -P 6 -n 1 {STEP_COMMAND} {STEP_COMMAND} {STEP_COMMAND} /tmp/task",
    ],
)
def test_steps_from_task_runners_use_only_job_gpus(lab, runner_command):
    lab.start_holder("--devices", "1", user="bob")
    lab.host.write("/tmp/task", TASK_SCRIPT, 0o755)
    lab.host.write("/tmp/Makefile", f"$(shell seq 12):\n\t{STEP_COMMAND} /tmp/task\n")
    device_lists = lab.check_output(["gpualloc", "-n", "2", "--", "bash", "-c", runner_command]).split()
    assert len(device_lists) == 12 and set(device_lists) == {"0", "2"}


def test_nested_request_reuses_grant_or_fails_if_larger(lab):
    lab.start_holder(user="bob")
    assert lab.run_allocation("-n", "2", "--", "gpualloc").stdout == "1,2\n"
    result = lab.run_allocation("-n", "2", "--", "gpualloc", "-n", "3", "--wait")
    assert result.returncode == 69 and " has 2;" in result.stderr


def test_step_is_not_a_jobid_record(lab):
    lab.start_holder("-n", "2", "--job", "outer", "--", "gpualloc", "-n", "1", "--job", "inner")
    assert parse_job_gpus(lab.read_ledger()) == {"outer": [0, 1]}
    assert " step inner " in lab.check_output("gpualloc --status")


def test_step_outliving_job_keeps_only_its_gpu(lab):
    script = "read < <(exec gpualloc -n 1 --devices 2 -- sh -c 'echo; exec sleep 600'); echo $!"
    step_pid = lab.check_output(["gpualloc", "-n", "4", "--", "bash", "-c", script])
    assert lab.run_allocation("-n", "3", user="bob").stdout == "0,1,3\n"
    assert lab.run_allocation("-n", "4", user="bob").returncode == 75
    lab.host.kill(int(step_pid))
    lab.wait_for_exit(step_pid)
    assert lab.run_allocation("-n", "4", user="bob").returncode == 0


def test_waiting_steps_after_job_exit_use_job_gpus(lab):
    lab.host.write(
        "/tmp/task",
        "#!/bin/sh\nuntil [ -e go ]; do sleep 0.01; done; echo $CUDA_VISIBLE_DEVICES >>devices\n",
        0o755,
    )
    script = f"for i in 1 2 3; do {STEP_COMMAND} /tmp/task & done; read"
    job = lab.start(["gpualloc", "--devices", "2", "--", "bash", "-c", script])
    lab.host.wait_until(lambda: len(lab.get_status()["waiters"]) == 2)
    job.wait()
    lab.check_output("touch devices go")
    lab.host.wait_until(lambda: lab.host.read("/home/alice/devices").count("\n") == 3)
    assert lab.host.read("/home/alice/devices") == "2\n" * 3
    lab.host.wait_until(lambda: lab.get_granted_gpus() == [])


def test_fractions_use_best_fit_and_avoid_whole_grants(lab):
    devices = [lab.start_holder("-n", amount).gpus for amount in ("1", "0.5", "0.75", "0.25", "0.5", "1")]
    assert devices == ["0", "1", "2", "2", "1", "3"]
    assert lab.run_allocation("-n", "0.001").returncode == 75


def test_whole_gpu_waiter_waits_for_last_fraction(host):
    lab = Lab(host, "GPU=1")
    tenths = [lab.start_holder("-n", "0.1") for _ in range(10)]
    assert lab.run_allocation("-n", "0.1").returncode == 75
    waiter = lab.start_waiter(user="bob")
    for tenth in tenths[:-1]:
        tenth.wait()
    assert lab.run_allocation("-n", "0.1").returncode == 75 and waiter.stdout == ""
    tenths[-1].wait()
    assert waiter.readline() == "0"


def test_step_of_fraction_is_limited_to_its_share(lab):
    assert lab.run_allocation("-n", "0.5", "--", "gpualloc", "-n", "0.25").stdout == "0\n"
    assert lab.run_allocation("-n", "0.5", "--", "gpualloc", "-n", "1", "--wait").returncode == 69


def test_fractions_in_exclusive_mode_get_separate_gpus(host):
    FakeDriver(host, make_pcie_cards(2, compute_mode=COMPUTE_MODE_EXCLUSIVE))
    lab = Lab(host, None)
    assert [lab.start_holder("-n", "0.25").gpus for _ in range(2)] == ["0", "1"]
    assert lab.run_allocation("-n", "0.25").returncode == 75


def test_fraction_with_running_process_still_shares_gpu(host):
    driver = FakeDriver(host, make_pcie_cards(2))
    lab = Lab(host, None)
    driver.update(0, pids=[lab.start_holder("-n", "0.5").pid])
    assert lab.run_allocation("-n", "0.5", user="bob").stdout == "0\n"


def run_in_grant(lab, script):
    """Runs `script` under a grant of GPUs 1 and 3, and returns its output split on whitespace."""
    return lab.check_output(["gpualloc", "-n", "2", "--devices", "1,3", "--", "bash", "-c", script]).split()


@pytest.mark.parametrize(
    "rank_variable",
    ["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_LOCAL_RANK", "LOCAL_RANK"]
)
def test_rank_selects_granted_gpu_by_local_rank(lab, rank_variable):
    script = f"""for rank in 3 2 1 0; do
        {rank_variable}=$rank CUDA_VISIBLE_DEVICES=7 gpualloc --rank -- {' '.join(PRINT_DEVICES)}
    done"""
    assert run_in_grant(lab, script) == ["3", "1", "3", "1"]


def test_rank_without_launcher_uses_round_robin(lab):
    script = f"for rank in $(seq 8); do gpualloc --rank -- {' '.join(PRINT_DEVICES)} & done; wait"
    device_lists = run_in_grant(lab, script)
    assert collections.Counter(device_lists) == {"1": 4, "3": 4}


def test_rank_under_open_mpi_distributes_gpus_evenly(lab):
    device_lists = run_in_grant(
        lab,
        "mpirun --oversubscribe -np 4 gpualloc --rank -- "
        "sh -c 'echo $OMPI_COMM_WORLD_RANK:$CUDA_VISIBLE_DEVICES'",
    )
    assert sorted(device_lists) == ["0:1", "1:3", "2:1", "3:3"]


def test_rank_outside_grant_fails_with_hint(lab):
    result = lab.run_allocation("--rank")
    assert result.returncode == 69 and "gpualloc -n N -- mpirun" in result.stderr
    assert lab.get_granted_gpus() == []


def test_rank_binds_to_local_cpus_within_affinity_mask(host):
    if not {0, 1} <= host.call(os.sched_getaffinity, 0):
        pytest.skip("needs CPUs 0 and 1")
    FakeDriver(host, make_pcie_cards())  # every card's local_cpulist is CPU 0
    print_affinity = "gpualloc --rank -- awk '/Cpus_allowed_list/ {print $2}' /proc/self/status"
    assert run_in_grant(Lab(host, None), f"{print_affinity}; taskset -c 1 {print_affinity}") == ["0", "1"]


def test_step_list_with_amd_filters_set_is_rejected(host):
    FakeDriver(host, make_amd_cards())
    script = 'gpualloc -n 1 2>/dev/null; eval "$(gpualloc -n 1 --format sh)"; echo $ROCR_VISIBLE_DEVICES'
    assert run_in_grant(Lab(host, None), script) == ["-1", "1"]


def test_rank_after_card_loss_gets_renumbered_index(host):
    driver = FakeDriver(host, make_pcie_cards())
    job = Lab(host, None).start(
        ["gpualloc", "--devices", "2", "--", "sh", "-c", "echo; read go; gpualloc --rank"]
    )
    job.readline()
    driver.update(1, query_code=GPU_IS_LOST)
    job.send("\n")
    assert job.readline() == "1"
