"""Allocation skips busy, faulty and unresponsive GPUs, and --status reports the reason."""
import pytest

from support import fake_cards
from support.fake_driver import FakeDriver
from support.gpu_jobs import (get_granted_devices, get_job_environment, get_status_row, run_in_job,
                              start_holder, try_allocate)


@pytest.fixture(autouse=True)
def install_gpualloc(host):
    host.install()


@pytest.fixture
def driver(host):
    return FakeDriver(host)


def test_allocate_with_stray_process_skips_gpu_until_it_is_idle(host, driver):
    job = start_holder(host, "--devices", "0")
    stray_pid = host.start(["sleep", "600"], user="alice").pid
    driver.update(0, pids=[stray_pid])
    job.wait()
    assert get_granted_devices(host, "-n", "3", user="bob") == "1,2,3"
    assert try_allocate(host, "-n", "4").returncode == 75
    for expected_text in (str(stray_pid), "alice", "sleep"):
        assert expected_text in get_status_row(host, 0)

    driver.update(0, pids=[])
    assert get_granted_devices(host, "-n", "4") == "0,1,2,3"


def test_allocate_fraction_beside_granted_process_succeeds(host, driver):
    driver.update(0, pids=[start_holder(host, "-n", "0.5", "--devices", "0").pid])
    assert get_granted_devices(host, "-n", "0.5", "--devices", "0", user="bob") == "0"


@pytest.mark.parametrize("version", ["", "535", "old"])
def test_stray_detection_reads_each_process_record_version(host, version):
    driver = FakeDriver(host, version=version)
    job = start_holder(host, "-n", "0.5", "--devices", "2")
    stray = host.start(["cat"], user="bob")
    driver.update(2, pids=[job.pid] * 40 + [stray.pid])
    assert f"PID {stray.pid} " in try_allocate(host, "-n", "0.5", "--devices", "2").stderr
    driver.update(2, pids=[job.pid] * 40)
    assert get_granted_devices(host, "-n", "0.5", "--devices", "2") == "2"


def test_allocate_with_busy_slice_grants_other_slice(host):
    driver = FakeDriver(host, fake_cards.make_mig_cards(2))
    busy, idle = driver.cards[0].slices
    busy.pids = [host.start(["cat"]).pid]
    driver.apply()
    assert start_holder(host).gpus == idle.uuid
    assert try_allocate(host).returncode == 75


def test_allocate_with_busy_amd_gpu_skips_it(host):
    FakeDriver(host, fake_cards.make_amd_cards()).update(1, pids=[host.start(["cat"]).pid])
    assert get_job_environment(host, "-n", "3")["ROCR_VISIBLE_DEVICES"] == "0,2,3"


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize("fault, expected_message, expected_list", [
    ({"query_code": fake_cards.GPU_IS_LOST}, "fallen off the bus", "0,1,2"),
    ({"handle_code": fake_cards.GPU_IS_LOST}, "fallen off the bus", "0,1,2"),
    ({"recovery_action": 1}, "needs a reset", "0,2,3"),
    ({"recovery_action": 2}, "needs a reboot", "0,2,3"),
    ({"fabric_state": fake_cards.FABRIC_IN_PROGRESS}, "nvidia-fabricmanager", "0,2,3"),
    ({"fabric_state": fake_cards.FABRIC_COMPLETED, "fabric_status": 999}, "fabric failed", "0,2,3"),
    ({"query_code": fake_cards.RESET_REQUIRED}, "needs a reset", "0,2,3"),
    ({"compute_mode": fake_cards.COMPUTE_MODE_PROHIBITED}, "prohibited", "0,2,3"),
    ({"remap_failed": True}, "could not be remapped", "0,2,3")])
def test_allocate_with_faulty_card_skips_it_until_recovery(
        host, driver, is_cached, fault, expected_message, expected_list):
    if is_cached:
        get_granted_devices(host)
        driver.expire_health()
    driver.update(1, **fault)
    job_env = get_job_environment(host, "-n", "3")
    assert job_env["CUDA_VISIBLE_DEVICES"] == expected_list
    assert job_env["NVIDIA_VISIBLE_DEVICES"] == ",".join(driver.cards[index].uuid for index in (0, 2, 3))
    result = try_allocate(host, "-n", "4")
    assert (result.returncode, result.stdout) == (75, "-1\n")
    assert expected_message in result.stderr and expected_message in get_status_row(host, 1)

    driver.update(1, **dict.fromkeys(fault, 0))
    assert get_granted_devices(host, "-n", "4", "--min-memory", "40G") == "0,1,2,3"


@pytest.mark.parametrize("failing_call", ["handle_code", "query_code"])
def test_grant_after_card_with_unknown_error_is_named_by_uuid(host, driver, failing_call):
    get_granted_devices(host, user="root")
    driver.expire_health()
    driver.update(1, **{failing_call: fake_cards.UNKNOWN_ERROR})
    job = start_holder(host, "--devices", "2")
    assert job.gpus == run_in_job(job, "gpualloc --current") == driver.cards[2].uuid
    assert get_granted_devices(host, "--devices", "0") == "0"
    assert try_allocate(host, "--devices", "1").returncode == 75
    assert "NVML error 999" in get_status_row(host, 1)


def start_named_process(host, name):
    host.run(["cp", "/bin/cat", f"/usr/local/bin/{name}"], check=True)
    process = host.start([name], user="bob")
    process.send("started\n")
    process.readline()
    return process


@pytest.mark.parametrize("name", ["gnome-remote-desktop-daemon", "nvidia-cuda-mps-server"])
def test_allocate_beside_system_service_grants_gpu_unless_it_has_other_process(host, name):
    driver = FakeDriver(host, fake_cards.make_pcie_cards(1))
    service, renderer = start_named_process(host, name), start_named_process(host, "renderer")
    driver.update(0, pids=[service.pid])
    assert get_granted_devices(host) == "0"
    for fields in ({"mps_client_pids": [renderer.pid]}, {"mps_client_pids": [], "pids": [renderer.pid]}):
        driver.update(0, **fields)
        assert f"PID {renderer.pid} " in try_allocate(host).stderr
    host.install("IGNORE_PROCESSES=other,renderer")
    assert get_granted_devices(host) == "0"


def test_allocate_beside_mps_server_with_unlisted_clients_skips_gpu(host):
    driver = FakeDriver(host, fake_cards.make_pcie_cards(1), version="old")
    driver.update(0, pids=[start_named_process(host, "nvidia-cuda-mps-server").pid])
    assert try_allocate(host).returncode == 75


def test_allocate_with_pending_remap_or_registered_fabric_grants_gpu(host, driver):
    driver.update(1, remap_pending=True, fabric_state=fake_cards.FABRIC_COMPLETED)
    assert get_granted_devices(host, "-n", "4") == "0,1,2,3"


def test_allocate_fraction_in_exclusive_mode_does_not_share_gpu(host, driver):
    driver.update(0, compute_mode=fake_cards.COMPUTE_MODE_EXCLUSIVE)
    assert start_holder(host, "-n", "0.5", "--devices", "0").gpus == "0"
    assert try_allocate(host, "-n", "0.5", "--devices", "0").returncode == 75


def test_allocate_with_faulty_card_skips_its_slices(host):
    driver = FakeDriver(host, fake_cards.make_mig_cards(2, 1))
    get_granted_devices(host)
    driver.update(0, query_code=fake_cards.GPU_IS_LOST)
    assert start_holder(host).gpus == driver.cards[1].slices[0].uuid
    assert try_allocate(host).returncode == 75


@pytest.mark.parametrize("procfs", [True, False])
@pytest.mark.parametrize("is_removed", [False, True])
def test_grant_after_lower_card_is_lost_keeps_same_card(host, procfs, is_removed):
    driver = FakeDriver(host, procfs=procfs)
    uuids = [card.uuid for card in driver.cards]
    holder = start_holder(host, "--devices", "2")
    if is_removed:
        del driver.cards[1]
        driver.apply()
    else:
        driver.update(1, handle_code=fake_cards.GPU_IS_LOST)
    assert run_in_job(holder, "gpualloc --current --format uuid") == uuids[2]
    assert run_in_job(holder, "gpualloc --current") == "1"
    job_env = get_job_environment(host, "-n", "2", user="bob")
    assert job_env["CUDA_VISIBLE_DEVICES"] == "0,2"
    assert job_env["NVIDIA_VISIBLE_DEVICES"] == f"{uuids[0]},{uuids[3]}"


def test_current_with_lost_card_does_not_report_next_card(host, driver):
    holder = start_holder(host, "--devices", "1")
    driver.update(1, query_code=fake_cards.GPU_IS_LOST)
    assert run_in_job(holder, "gpualloc --current") == "-1"


def test_discovery_without_library_detects_lost_card(host, driver):
    host.install("NVML=none")
    driver.update(1, query_code=fake_cards.GPU_IS_LOST)
    assert get_granted_devices(host, "--devices", "3") == "2"
    assert try_allocate(host, "--devices", "1").returncode == 75


def test_discovery_discards_library_stdout_and_stderr(host, driver):
    driver.update(prints_output=True)
    result = try_allocate(host, "-n", "4")
    assert (result.stdout, result.stderr) == ("0,1,2,3\n", "")


def test_allocate_with_hanging_driver_does_not_block_other_users(host, driver):
    driver.update(init_code=fake_cards.CALL_HANGS)
    blocked_shell = host.start('list=$(gpualloc -n 3); echo "$list"', user="alice")
    host.wait_until(lambda: "nvmlInit_v2" in driver.pop_calls())
    driver.update(init_code=0)
    assert start_holder(host, "--devices", "0", user="bob").gpus == "0"
    assert blocked_shell.poll() is None


def test_discovery_with_hanging_card_keeps_results_of_other_cards(host):
    cards = fake_cards.add_links(fake_cards.make_pcie_cards(6), [(2, 5), (3, 4), (3, 4)])
    driver = FakeDriver(host, cards)
    driver.update(0, query_code=fake_cards.CALL_HANGS)
    driver.update(4, pids=[host.start(["cat"]).pid])
    status_process = host.start("gpualloc --status")
    result = try_allocate(host, "-n", "2", "--min-memory", "40G")
    assert result.stdout == f"{cards[2].uuid},{cards[5].uuid}\n"
    assert "did not respond" in result.stderr
    assert "state unknown" in status_process.wait().stdout


@pytest.mark.parametrize("make_cards", [fake_cards.make_pcie_cards, fake_cards.make_amd_cards])
def test_status_shows_memory_and_utilisation(host, make_cards):
    driver = FakeDriver(host, make_cards())
    driver.update(2, utilisation=87, used_mib=12288)
    assert f"12/{round(driver.cards[2].memory_mib / 1024)}G 87%" in get_status_row(host, 2)
    assert "G 0%" in get_status_row(host, 1)
