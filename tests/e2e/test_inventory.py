"""The inventory cache: reuse, invalidation, and use by callers under device isolation."""
import re
import uuid

import pytest

from support.fake_cards import (GPU_IS_LOST, Slice, make_amd_cards, make_cube_mesh_cards, make_mig_cards,
                                make_mixed_cards, make_pcie_cards)
from support.fake_driver import CAPS_MAJOR, STATE_DIRECTORY, FakeDriver
from support.gpu_jobs import (get_granted_devices, get_job_environment, get_status_row, run_in_job,
                              start_holder, try_allocate)

STATIC_QUERIES = {"nvmlDeviceGetName", "nvmlDeviceGetMemoryInfo", "nvmlDeviceGetNvLinkState",
                  "nvmlDeviceGetTopologyCommonAncestor"}


@pytest.fixture
def host(make_host):
    host = make_host(cgroups="v1")
    host.install()
    return host


def read_inventory_caches(host):
    names = [name for name in host.listdir(STATE_DIRECTORY) if re.search(r"\.gpus\.\d+$", name)]
    return {name: host.read(f"{STATE_DIRECTORY}/{name}") for name in names}


def remove_inventory_caches(host):
    """Returns the caches that remain, for comparison with a later read_inventory_caches."""
    for name in read_inventory_caches(host):
        host.remove(f"{STATE_DIRECTORY}/{name}")
    return {}


def simulate_reboot(host):
    host.write("/run/boot_id", f"{uuid.uuid4()}\n")
    host.run("mount --bind /run/boot_id /proc/sys/kernel/random/boot_id", check=True)


def deny_devices(host, job, *devices):
    """Moves the job into a cgroup that denies access to `devices`, each given as major:minor."""
    cgroup = f"/sys/fs/cgroup/devices/job{job.pid}"
    host.mkdir(cgroup)
    for device in devices:
        host.write(f"{cgroup}/devices.deny", f"c {device} rwm")
    host.write(f"{cgroup}/cgroup.procs", run_in_job(job, "echo $$"))


@pytest.mark.parametrize("procfs", [True, False])
def test_inventory_cache_on_second_call_avoids_static_queries(host, procfs):
    driver = FakeDriver(host, make_cube_mesh_cards(), procfs=procfs)
    first_devices = get_granted_devices(host, "-n", "2", user="root")
    assert STATIC_QUERIES <= set(driver.pop_calls())
    driver.expire_health()
    assert get_granted_devices(host, "-n", "2", "--min-memory", "30G") == first_devices
    calls = set(driver.pop_calls())
    assert "nvmlDeviceGetComputeRunningProcesses_v3" in calls and not calls & STATIC_QUERIES


def test_inventory_cache_with_no_gpus_after_reboot_is_not_written(host):
    driver = FakeDriver(host)
    start_holder(host, "-n", "4")
    simulate_reboot(host)
    cards, driver.cards = driver.cards, []
    driver.reload()
    expected_caches = read_inventory_caches(host)
    assert try_allocate(host, user="root").stdout == "-1\n"
    assert read_inventory_caches(host) == expected_caches
    driver.update(cards=cards)
    assert get_granted_devices(host, "-n", "4") == "0,1,2,3"


@pytest.mark.parametrize("make_cards", [make_pcie_cards, make_amd_cards])
@pytest.mark.parametrize("event", ["reboot", "reload"])
def test_inventory_cache_after_reboot_or_reload_is_refreshed(host, make_cards, event):
    driver = FakeDriver(host, make_cards())
    get_granted_devices(host, user="root")
    driver.update(2, memory_mib=200000)
    assert try_allocate(host, "--min-memory", "150G").returncode == 69
    if event == "reboot":
        simulate_reboot(host)
    else:
        driver.reload()
    assert try_allocate(host, "--min-memory", "150G").stdout == "2\n"


def test_inventory_cache_without_procfs_detects_replaced_card(host):
    driver = FakeDriver(host, procfs=False)
    get_granted_devices(host, user="root")
    driver.update(1, uuid="GPU-new", model="NVIDIA H200")
    assert try_allocate(host, "--model", "H200").stdout == "GPU-new\n"


@pytest.mark.parametrize("procfs", [True, False])
def test_inventory_cache_detects_each_mig_change(host, procfs):
    driver = FakeDriver(host, make_pcie_cards(1), procfs=procfs)
    assert get_granted_devices(host, user="root") == "0"
    driver.update(0, slices=[])
    driver.expire_health()
    assert try_allocate(host, user="root").returncode == 69
    first, second = Slice(1, "3g.40gb"), Slice(2, "3g.40gb")
    driver.update(0, slices=[first, second])
    assert get_granted_devices(host, "-n", "2", user="root") == f"{first.uuid},{second.uuid}"
    first.profile = "4g.40gb"  # a slice recreated with the same instance ID keeps its UUID
    driver.apply()
    driver.expire_health()
    assert get_granted_devices(host, "--model", "4g.40gb", user="root") == first.uuid
    driver.update(0, slices=[second])
    assert try_allocate(host, "-n", "2", user="root").returncode == 69
    driver.update(0, slices=None)
    assert get_granted_devices(host, user="root") == "0"


def test_inventory_cache_after_failed_card_query_is_not_written(host):
    FakeDriver(host).update(1, query_code=GPU_IS_LOST)
    get_granted_devices(host, user="root")
    assert read_inventory_caches(host) == {}


def test_inventory_cache_when_corrupt_is_rewritten(host):
    FakeDriver(host, make_mixed_cards())
    get_granted_devices(host, user="root")
    (name, text), = read_inventory_caches(host).items()
    host.write(f"{STATE_DIRECTORY}/{name}", text.replace("T400", "H100"))
    assert try_allocate(host, "--model", "H100", user="root").returncode == 69
    assert read_inventory_caches(host) == {name: text}


def test_inventory_cache_of_one_user_is_not_used_by_others(host):
    driver = FakeDriver(host)
    driver.update(2, memory_mib=200000)
    assert get_granted_devices(host, "--min-memory", "150G", user="alice") == "2"
    driver.update(2, memory_mib=81920)
    for user in ("bob", "root"):
        assert try_allocate(host, "--min-memory", "150G", user=user).returncode == 69


@pytest.mark.parametrize("procfs, is_cached", [(True, True), (True, False), (False, True)])
def test_isolated_caller_sees_whole_node_and_leaves_cache_unchanged(host, procfs, is_cached):
    driver = FakeDriver(host, make_pcie_cards(minors=[2, 3, 0, 1]), procfs=procfs)
    get_granted_devices(host, user="root")
    job = start_holder(host, "-n", "2", "--devices", "2,3")
    deny_devices(host, job, "195:2", "195:3")
    expected_caches = read_inventory_caches(host) if is_cached else remove_inventory_caches(host)
    driver.update(2, pids=[host.start(["cat"]).pid])
    assert run_in_job(job, "gpualloc -n 1 -- printenv NVIDIA_VISIBLE_DEVICES 2>&1") == driver.cards[3].uuid
    assert run_in_job(job, "gpualloc --status | grep -c A100") == "4"
    assert run_in_job(job, "gpualloc --status 2>&1 | grep -c -i 'fault\\|driver'") == "0"
    assert read_inventory_caches(host) == expected_caches


@pytest.mark.parametrize("is_cached", [True, False])
def test_isolated_caller_preserves_inaccessible_slices(host, is_cached):
    card, = FakeDriver(host, make_mig_cards(3)).cards
    get_granted_devices(host, user="root")
    other_job, job = start_holder(host, "--devices", "1", user="bob"), start_holder(host, "--devices", "3")
    for mig_slice in card.slices[:2]:
        deny_devices(host, job, *[f"{CAPS_MAJOR}:{minor}" for minor in card.get_capability_minors(mig_slice)])
    expected_caches = read_inventory_caches(host) if is_cached else remove_inventory_caches(host)
    assert run_in_job(job, "gpualloc -n 1 -- printenv CUDA_VISIBLE_DEVICES 2>&1") == card.slices[2].uuid
    assert read_inventory_caches(host) == expected_caches
    assert run_in_job(other_job, "gpualloc --current") == card.slices[0].uuid
    assert start_holder(host).gpus == card.slices[1].uuid


@pytest.mark.parametrize("is_cached", [True, False])
def test_isolated_caller_on_amd_preserves_inaccessible_cards(host, is_cached):
    driver = FakeDriver(host, make_amd_cards())
    get_granted_devices(host, user="root")
    start_holder(host, "--devices", "1", user="bob")
    job = start_holder(host, "-n", "2", "--devices", "0,3")
    deny_devices(host, job, "226:129", "226:130")
    expected_caches = read_inventory_caches(host) if is_cached else remove_inventory_caches(host)
    for card_index in (1, 2):
        driver.update(card_index, access_denied=True)
    step_command = "gpualloc -n 1 --devices 3 -- printenv AMD_VISIBLE_DEVICES 2>&1"
    assert run_in_job(job, step_command) == "0xabc000000000003"
    assert read_inventory_caches(host) == expected_caches

    for card_index in (1, 2):
        driver.update(card_index, access_denied=False)
    assert "bob" in get_status_row(host, 1)
    assert get_job_environment(host)["ROCR_VISIBLE_DEVICES"] == "2"


def test_allocate_under_external_isolation_limits_and_renumbers_gpus(host):
    FakeDriver(host, make_pcie_cards(minors=[2, 3, 0, 1]))
    get_granted_devices(host, user="root")
    session = host.start(["sh"], user="alice")
    deny_devices(host, session, "195:2", "195:0")
    assert run_in_job(session, "gpualloc -n 2 -- sh -c 'echo $CUDA_VISIBLE_DEVICES; exec cat'") == "0,1"
    assert "ALLOC 1 3\n" in host.read("/run/gpualloc/node1.alloc")


@pytest.mark.parametrize("is_cached", [True, False])
def test_allocate_on_amd_with_unreadable_nodes_grants_and_renumbers_other_gpus(host, is_cached):
    driver = FakeDriver(host, make_amd_cards())
    if is_cached:
        get_granted_devices(host, user="root")
    shell = host.start(["sh"], user="alice")
    deny_devices(host, shell, "226:128", "226:130")
    for card_index in (0, 2):
        driver.update(card_index, access_denied=True)
    assert run_in_job(shell, "gpualloc -n 3 -- true 2>/dev/null; echo $?") == "75"
    command = "gpualloc -n 2 -- sh -c 'echo $ROCR_VISIBLE_DEVICES $AMD_VISIBLE_DEVICES'"
    assert run_in_job(shell, command) == "0,1 0xabc000000000001,0xabc000000000003"
