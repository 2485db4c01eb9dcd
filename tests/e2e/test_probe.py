"""When NVML is started, what is reused of its results, and what happens if the driver is slow or fails."""
import os
import signal
import time

import pytest

from support import fake_cards
from support.fake_driver import BACKING_ROOT, CUDA_CLIENTS_DIRECTORY, STATE_DIRECTORY, FakeDriver
from support.gpu_jobs import get_granted_devices, get_status_row, run_in_job, start_holder, try_allocate
from support.lab import Lab

OPEN_CALL = "nvmlDeviceGetHandleByPciBusId_v2"


@pytest.fixture
def lab(host):
    return Lab(host, None)


@pytest.fixture
def driver(lab):
    return FakeDriver(lab.host)


def count_driver_starts(driver):
    """Returns the number of nvmlInit calls since the last pop_calls."""
    return driver.pop_calls().count("nvmlInit_v2")


def fill_caches(driver, user="root"):
    driver.host.check_output("gpualloc --status", user=user)
    driver.pop_calls()


def start_stray(driver, card_index):
    process = driver.host.start(["cat"], user="bob")
    driver.update(card_index, pids=[process.pid])
    return process


def test_allocate_with_cached_health_does_not_start_driver(host, driver):
    fill_caches(driver)
    for _ in range(3):
        assert get_granted_devices(host, "-n", "4") == "0,1,2,3"
    assert driver.pop_calls() == []


def test_allocate_with_cached_health_sees_new_process_at_once(host, driver):
    fill_caches(driver)
    stray = start_stray(driver, 0)
    assert get_granted_devices(host, "--devices", "1") == "1"
    assert driver.pop_calls() == []
    result = try_allocate(host, "--devices", "0")
    assert result.returncode == 75 and f"PID {stray.pid} " in result.stderr
    assert driver.pop_calls().count(OPEN_CALL) == 1


def test_allocate_without_cached_health_opens_candidates_and_earlier_cards(host, driver):
    fill_caches(driver)
    driver.expire_health()
    assert get_granted_devices(host, "--devices", "1") == "1"
    calls = driver.pop_calls()
    assert calls.count(OPEN_CALL) == 2 and "nvmlShutdown" not in calls


def test_allocate_on_full_node_does_not_start_driver(host, driver):
    start_holder(host, "-n", "4", user="bob")
    driver.expire_health()
    driver.pop_calls()
    assert try_allocate(host, user="bob").returncode == 75
    assert driver.pop_calls() == []


def test_calls_under_grant_without_cached_health_do_not_start_driver(host, driver):
    job = start_holder(host, "--devices", "2,3", "-n", "2")
    driver.expire_health()
    driver.pop_calls()
    assert run_in_job(job, "gpualloc --current") == "2,3"
    assert run_in_job(job, "LOCAL_RANK=1 gpualloc --rank") == "3"
    assert run_in_job(job, "gpualloc -- printenv CUDA_VISIBLE_DEVICES") == "2,3"
    assert driver.pop_calls() == []


def test_gpufree_does_not_start_driver(host, driver):
    shell = host.start(["sh"], user="alice")
    assert run_in_job(shell, "devices=$(gpualloc); echo $devices") == "0"
    driver.expire_health()
    driver.pop_calls()
    assert run_in_job(shell, "gpufree >/dev/null; echo $?") == "0"
    assert driver.pop_calls() == []


@pytest.mark.parametrize("script", [
    "gpualloc --devices 0 -- false", "gpualloc --devices 0 -- sh -c 'kill -9 $$'",
    "x=$(gpualloc --devices 0)"])
def test_cached_health_after_abnormal_end_is_discarded_for_every_user(host, driver, script):
    fill_caches(driver)
    driver.update(0, remap_failed=True)
    host.run(script, user="bob")
    assert driver.pop_calls() == []
    result = try_allocate(host, "--devices", "0")
    assert result.returncode == 75 and "could not be remapped" in result.stderr


def test_cached_health_after_failed_step_is_discarded_only_for_its_gpu(host, driver):
    job = start_holder(host, "-n", "2", "--devices", "0,1")
    driver.pop_calls()
    assert run_in_job(job, "gpualloc -n 1 --devices 1 -- false; echo $?") == "1"
    assert run_in_job(job, "gpualloc -n 1 --devices 0 -- echo ran") == "ran"
    assert count_driver_starts(driver) == 0
    for expected_start_count in (1, 0):
        assert run_in_job(job, "gpualloc -n 1 --devices 1 -- echo ran") == "ran"
        assert count_driver_starts(driver) == expected_start_count


def test_cached_health_after_release_is_reused(host, driver):
    fill_caches(driver)
    host.run("x=$(gpualloc); gpufree; x=$(gpualloc); gpufree", user="alice", check=True)
    assert driver.pop_calls() == []


def test_cached_health_of_one_user_is_not_used_by_others(host, driver):
    fill_caches(driver)
    driver.expire_health()
    fill_caches(driver, user="alice")
    driver.update(0, remap_failed=True)
    for user in ("bob", "root"):
        assert try_allocate(host, "--devices", "0", user=user).returncode == 75


def test_cached_health_when_corrupt_is_ignored(host, driver):
    fill_caches(driver)
    path = f"{STATE_DIRECTORY}/node1.health.0"
    host.write(path, host.read(path)[:-10])
    assert get_granted_devices(host) == "0"
    assert count_driver_starts(driver) == 1


def test_allocate_without_kernel_client_list_always_lists_processes(host, driver):
    host.call(os.rmdir, BACKING_ROOT + CUDA_CLIENTS_DIRECTORY)
    fill_caches(driver)
    driver.update(0, is_cuda_client_listed=False)
    start_stray(driver, 0)
    assert get_granted_devices(host) != "0"


def test_client_list_of_unknown_driver_is_trusted_after_it_has_listed_process(host, driver):
    driver.update(driver_version=999)
    fill_caches(driver)
    get_granted_devices(host)
    assert count_driver_starts(driver) == 1
    start_stray(driver, 3)
    fill_caches(driver)
    get_granted_devices(host, "--devices", "0")
    assert count_driver_starts(driver) == 0


def test_process_missing_from_client_list_keeps_blocking_its_gpu(host, driver):
    driver.update(0, is_cuda_client_listed=False)
    start_stray(driver, 0)
    fill_caches(driver)
    assert try_allocate(host, "--devices", "0").returncode == 75


def test_allocate_with_driver_that_takes_6_s_to_start_waits_for_it(make_host):
    """Both hosts run concurrently. The second has MIG slices, which only NVML can list."""
    busy_lab, mig_lab = Lab(make_host(), None), Lab(make_host(), None)
    busy_driver = FakeDriver(busy_lab.host, fake_cards.make_pcie_cards(2))
    mig_driver = FakeDriver(mig_lab.host, fake_cards.make_mig_cards(1))
    start_stray(busy_driver, 0)
    for slow_driver in (busy_driver, mig_driver):
        slow_driver.update(start_ms=6000)
    job, mig_job = busy_lab.start_allocation(), mig_lab.start_allocation("--wait")
    assert job.readline() == "1"
    assert mig_job.readline() == mig_driver.cards[0].slices[0].uuid


def test_allocate_stopped_during_probe_probes_again(lab, driver):
    driver.update(init_code=fake_cards.CALL_HANGS)
    job = lab.start_allocation("--devices", "0,1")
    lab.host.wait_until(lambda: "nvmlInit_v2" in driver.pop_calls())
    job.kill(signal.SIGSTOP, group=True)
    driver.update(init_code=0)
    # The stopped call holds its user's probe lock, which must not block that user's next call.
    assert get_granted_devices(lab.host, "--devices", "2") == "2"
    start_stray(driver, 0)
    time.sleep(2.1)  # longer than gpualloc's min_suspension
    job.kill(signal.SIGCONT, group=True)
    assert job.readline() == "1"


@pytest.mark.parametrize("init_code, expected_message", [
    (fake_cards.VERSION_MISMATCH, "different versions"), (fake_cards.CALL_CRASHES, "crashed")])
def test_allocate_with_failing_driver_rejects_or_waits(lab, driver, init_code, expected_message):
    driver.update(init_code=init_code)
    result = try_allocate(lab.host)
    assert (result.returncode, result.stdout) == (75, "-1\n")
    assert "state unknown" in result.stderr and expected_message in result.stderr
    assert expected_message in get_status_row(lab.host, 0)
    waiter = lab.start_allocation("--wait")
    lab.host.wait_until(lambda: lab.get_status()["waiters"])
    driver.update(init_code=0)
    assert waiter.readline() == "0"


def test_allocate_on_mig_node_with_failing_driver_and_no_inventory_waits(lab):
    driver = FakeDriver(lab.host, fake_cards.make_mig_cards(1))
    driver.update(init_code=fake_cards.VERSION_MISMATCH)
    assert try_allocate(lab.host).returncode == 75
    driver.pop_calls()
    waiter = lab.start_allocation("--wait")
    lab.host.wait_until(lambda: "nvmlInit_v2" in driver.pop_calls())
    driver.update(init_code=0)
    assert waiter.readline() == driver.cards[0].slices[0].uuid


def test_allocate_with_denied_process_list_skips_gpu(host, driver):
    driver.update(0, process_list_code=fake_cards.NO_PERMISSION)
    assert get_granted_devices(host, "-n", "3") == "1,2,3"
    result = try_allocate(host, "-n", "4")
    assert result.returncode == 75 and "GPU 0: state unknown" in result.stderr
    assert "list of processes" in get_status_row(host, 0)


@pytest.mark.parametrize("is_cached", [False, True])
def test_allocate_with_hanging_card_grants_others_and_does_not_query_it_again(host, driver, is_cached):
    if is_cached:
        fill_caches(driver)
        driver.expire_health()
    driver.update(3, query_code=fake_cards.CALL_HANGS)
    assert get_granted_devices(host, "-n", "3") == "0,1,2"
    driver.pop_calls()
    assert get_granted_devices(host, "-n", "3") == "0,1,2"
    assert driver.pop_calls().count(OPEN_CALL) == (0 if is_cached else 3)


def test_allocate_that_needs_slow_card_waits_for_it(host, driver):
    driver.update(3, open_ms=1000)
    assert get_granted_devices(host, "-n", "4") == "0,1,2,3"


def test_waiter_retrying_hanging_card_takes_released_gpu(lab):
    driver = FakeDriver(lab.host, fake_cards.make_pcie_cards(2))
    holder = lab.start_holder("--devices", "0", user="root")
    driver.expire_health()
    driver.update(1, query_code=fake_cards.CALL_HANGS)
    driver.pop_calls()
    waiter = lab.start_allocation("--wait")
    calls = []
    lab.host.wait_until(lambda: calls.extend(driver.pop_calls()) or calls.count("nvmlInit_v2") >= 2)
    holder.wait()
    assert waiter.readline() == "0"


def test_concurrent_steps_with_slow_driver_share_probes(lab):
    driver = FakeDriver(lab.host, fake_cards.make_pcie_cards(8))
    job = start_holder(lab.host, "-n", "8")
    driver.expire_health()
    driver.update(start_ms=1000)
    driver.pop_calls()
    script = "for i in $(seq 24); do gpualloc -n 1 --wait -- echo ran & done | grep -c ran"
    assert run_in_job(job, script) == "24"
    # A call that reads the cache just before a probe ends, and locks just after it, probes again.
    assert 1 <= count_driver_starts(driver) <= 3


def test_waiters_of_different_users_that_become_eligible_together_probe_together(lab, driver):
    holder = lab.start_holder("-n", "4", user="root")
    waiters = [lab.start_waiter(user=user) for user in ("alice", "alice", "alice", "bob")]
    driver.expire_health()
    driver.update(init_code=fake_cards.CALL_HANGS)
    driver.pop_calls()
    holder.wait()
    calls = []
    lab.host.wait_until(lambda: calls.extend(driver.pop_calls()) or calls.count("nvmlInit_v2") == 2)
    assert all(waiter.poll() is None for waiter in waiters)
