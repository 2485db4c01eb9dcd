"""GPU discovery without a data file, and the device identifiers that jobs receive."""
import json
from pathlib import Path

import pytest

from support.fake_cards import (add_links, make_amd_cards, make_cube_mesh_cards, make_mig_cards,
                                make_mixed_cards, make_nvswitch_cards, make_pcie_cards, make_two_socket_cards)
from support.fake_driver import FakeDriver
from support.gpu_jobs import (get_granted_devices, get_job_environment, get_status_row, run_in_job,
                              start_holder, try_allocate)
from support.manual import read_code_blocks


@pytest.fixture(autouse=True)
def install_gpualloc(host):
    host.install()


@pytest.mark.parametrize("driver_options, data_file_text", [
    ({}, ""), ({"version": "535"}, ""), ({"version": "old"}, ""), ({"procfs": False}, ""),
    ({"procfs": False, "version": "old"}, ""), ({}, "NVML=none")])
def test_discovery_from_each_source_lists_cards_in_bus_order(host, driver_options, data_file_text):
    cards = make_pcie_cards(minors=[2, 3, 0, 1])
    FakeDriver(host, cards, **driver_options)
    host.install(data_file_text)
    result = try_allocate(host, "-n", "4", "--format", "uuid")
    assert (result.stdout.strip().split(","), result.stderr) == ([card.uuid for card in cards], "")
    assert try_allocate(host, "-n", "5").returncode == 69
    assert "A100" in get_status_row(host, 0)


def test_discovery_without_library_finds_cards(host):
    host.remove(FakeDriver(host).path)
    result = try_allocate(host, "-n", "4")
    assert (result.stdout, result.stderr) == ("0,1,2,3\n", "")


def test_discovery_without_driver_files_loads_only_configured_library(host):
    driver = FakeDriver(host, procfs=False)
    host.remove("/dev/dxg")
    host.remove("/dev/nvidiactl")
    assert try_allocate(host).returncode == 69
    assert driver.pop_calls() == []
    host.install(f"NVML={driver.path}")
    assert get_granted_devices(host, "-n", "4") == "0,1,2,3"


def test_allocate_with_unloadable_configured_library_rejects_request(host):
    FakeDriver(host)
    host.install("NVML=/opt/missing.so")
    result = try_allocate(host)
    assert (result.returncode, result.stdout) == (75, "-1\n")
    assert "cannot use /opt/missing.so" in result.stderr


def test_discovery_with_driver_excluded_card_assigns_it_no_index(host):
    driver = FakeDriver(host)
    driver.update(1, excluded=True)
    assert get_job_environment(host, "--devices", "1")["NVIDIA_VISIBLE_DEVICES"] == driver.cards[2].uuid
    assert try_allocate(host, "-n", "4").returncode == 69


@pytest.mark.parametrize("procfs", [True, False])
def test_placement_of_two_gpus_selects_nvlink_pair(host, procfs):
    FakeDriver(host, add_links(make_pcie_cards(), [(0, 2), (1, 3)]), procfs=procfs)
    assert {start_holder(host, "-n", "2").gpus, start_holder(host, "-n", "2").gpus} == {"0,2", "1,3"}


def test_placement_on_cube_mesh_selects_double_link_pairs(host):
    cards = FakeDriver(host, make_cube_mesh_cards()).cards
    for _ in range(4):
        first, second = map(int, start_holder(host, "-n", "2").gpus.split(","))
        assert cards[first].links.count(second) == 2


def test_placement_with_nvswitch_selects_switch_connected_pair(host):
    cards = make_nvswitch_cards(4)
    cards[1].links = cards[3].links = []
    FakeDriver(host, cards)
    assert get_granted_devices(host, "-n", "2") == "0,2"


@pytest.mark.parametrize("data_file_text", ["", "NVML=none"])
def test_placement_without_links_selects_same_pcie_switch(host, data_file_text):
    cards = make_pcie_cards()
    cards[1].pcie_switch = cards[3].pcie_switch = 1
    FakeDriver(host, cards)
    host.install(data_file_text)
    assert get_granted_devices(host, "-n", "2") in ("0,2", "1,3")


def test_placement_of_8_from_16_gpus_selects_one_numa_node(host):
    cards = FakeDriver(host, make_two_socket_cards(16)).cards
    gpu_indexes = get_granted_devices(host, "-n", "8").split(",")
    assert len({cards[int(index)].numa for index in gpu_indexes}) == 1


def test_device_list_with_mixed_models_uses_uuids_only_on_stdout(host):
    cards = FakeDriver(host, make_mixed_cards()).cards
    assert try_allocate(host, "--devices", "3").stdout.strip() == cards[3].uuid
    job_env = get_job_environment(host, "--devices", "3")
    assert (job_env["CUDA_VISIBLE_DEVICES"], job_env["CUDA_DEVICE_ORDER"]) == ("3", "PCI_BUS_ID")


def test_allocate_in_mig_mode_grants_slices_but_not_card(host):
    card, = FakeDriver(host, make_mig_cards(2)).cards
    assert try_allocate(host, "--devices", "0").returncode == 69
    granted_uuids = {start_holder(host).gpus, start_holder(host).gpus}
    assert granted_uuids == {mig_slice.uuid for mig_slice in card.slices}
    assert try_allocate(host).returncode == 75


@pytest.mark.parametrize("slice_count, data_file_text", [(0, ""), (2, "NVML=none")])
def test_allocate_in_mig_mode_without_known_slices_skips_card(host, slice_count, data_file_text):
    cards = FakeDriver(host, make_mig_cards(slice_count, None)).cards
    host.install(data_file_text)
    assert try_allocate(host, "-n", "2").returncode == 69
    assert get_granted_devices(host) == cards[1].uuid


@pytest.mark.parametrize("card_count, slice_count", [(8, 56), (32, 256)])
def test_allocate_many_slices_grants_distinct_slices(host, card_count, slice_count):
    driver = FakeDriver(host, make_mig_cards(*[8] * card_count))
    granted_uuids = set(get_granted_devices(host, "-n", str(slice_count)).split(","))
    assert len(granted_uuids) == slice_count
    assert granted_uuids <= {mig_slice.uuid for card in driver.cards for mig_slice in card.slices}


def test_amd_variables_override_inherited_filters(host):
    cards = FakeDriver(host, make_amd_cards()).cards
    inherited = {"HIP_VISIBLE_DEVICES": "3", "ROCR_VISIBLE_DEVICES": "0,2", "GPU_DEVICE_ORDINAL": "2"}
    job_env = get_job_environment(host, "--devices", "1", env=inherited)
    assert job_env["ROCR_VISIBLE_DEVICES"] == "1"
    for name in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"):
        assert job_env[name] == "0"
    assert try_allocate(host, "--devices", "1", "--format", "uuid").stdout.strip() == cards[1].uuid


def test_amd_step_variables_select_step_gpu(host):
    FakeDriver(host, make_amd_cards())
    job = start_holder(host, "-n", "2", "--devices", "2,3")
    step = "gpualloc -n 1 --devices 3 -- sh -c 'echo $ROCR_VISIBLE_DEVICES $HIP_VISIBLE_DEVICES'"
    assert run_in_job(job, step) == "3 0"


def test_placement_on_amd_selects_xgmi_pair(host):
    cards = make_amd_cards()
    for card in cards:
        card.links = []
    FakeDriver(host, add_links(cards, [(1, 3)]))
    assert get_job_environment(host, "-n", "2")["ROCR_VISIBLE_DEVICES"] == "1,3"


def test_discovery_with_both_vendors_prefers_nvidia_unless_configured(host):
    cards = FakeDriver(host, make_amd_cards(2) + make_pcie_cards(1)).cards
    assert try_allocate(host, "--format", "uuid").stdout.strip() == cards[2].uuid
    host.install("VENDOR=amd")
    assert get_job_environment(host, "-n", "2")["ROCR_VISIBLE_DEVICES"] == "0,1"


@pytest.mark.parametrize("discrete_vendor, has_driver, expected_list", [
    ("amd", True, "1"), ("amd", False, "-1"), ("nvidia", False, "-1"), (None, False, "0")])
def test_allocate_grants_integrated_gpu_only_without_discrete_card(
        host, discrete_vendor, has_driver, expected_list):
    integrated, discrete = make_amd_cards(2)
    integrated.gfx_version = 100306
    discrete.vendor, discrete.has_driver = discrete_vendor, has_driver
    FakeDriver(host, [integrated, discrete] if discrete_vendor else [integrated])
    assert try_allocate(host).stdout.strip() == expected_list
    assert try_allocate(host, "-n", "2").returncode == 69


def test_discovery_of_amd_partitions_gives_each_its_card_model_and_numa_node(host):
    cards = make_amd_cards(4)
    for first, second in (cards[:2], cards[2:]):
        second.bus, second.partition = first.bus, 1
    FakeDriver(host, cards)
    gpus = json.loads(host.check_output("gpualloc --status --format json"))["nodes"][0]["gpus"]
    assert [(gpu["model"], gpu["numa"]) for gpu in gpus] == [(card.model, card.numa) for card in cards]


def test_allocate_two_slices_before_driver_570_is_rejected(host):
    card, = FakeDriver(host, make_mig_cards(2), version="535").cards
    result = try_allocate(host, "-n", "2")
    assert result.returncode == 69 and "driver 535" in result.stderr
    assert get_granted_devices(host) == card.slices[0].uuid


def test_topology_file_with_prompt_and_truncated_cpu_list_uses_cpus_from_sysfs(host):
    FakeDriver(host, make_pcie_cards(2))
    host.write("/etc/gpualloc/node.topo", "gpu01 ~ $ nvidia-smi topo -m\n\tGPU0\tGPU1\tCPU Affinity\n"
               "GPU0\t X \tNV2\t1,3,5\nGPU1\tNV2\t X \t1,3,5-\ngpu1 ~ $\n", 0o644)
    host.install("TOPOLOGY=node.topo")
    job = start_holder(host, "-n", "2")
    assert run_in_job(job, "gpualloc --rank -- grep Cpus_allowed_list /proc/self/status").split()[1] == "0"


def test_apptainer_environment_file_passes_on_list_of_each_step(host):
    """Apptainer evaluates APPTAINER_ENV_FILE as a shell does, and its result overrides APPTAINERENV_*."""
    FakeDriver(host)
    path = "/usr/local/share/gpualloc/apptainer.env"
    host.write(path, (Path(__file__).parents[2] / "share/apptainer.env").read_text(), 0o644)
    job = start_holder(host, "-n", "2")
    assert run_in_job(job, "echo $APPTAINER_ENV_FILE $APPTAINERENV_CUDA_VISIBLE_DEVICES") == f"{path} 0,1"
    start_container = "sh -xc '. $APPTAINER_ENV_FILE' 2>&1 | grep '^+ CUDA'"
    for index in (0, 1):
        step = f"(export CUDA_VISIBLE_DEVICES=$(gpualloc -n 1); {start_container}; exec sleep 600) &"
        assert run_in_job(job, step) == f"+ CUDA_VISIBLE_DEVICES={index}"
    job_env = get_job_environment(host, "-n", "2", env={"APPTAINER_ENV_FILE": "own"})
    assert job_env["APPTAINER_ENV_FILE"] == "own"


@pytest.mark.parametrize("line_index, expected_arguments", [
    (2, 'run --gpus "device={0},{1}" IMAGE'),
    (3, "run --device nvidia.com/gpu={0} --device nvidia.com/gpu={1} IMAGE")])
def test_container_recipes_pass_each_granted_uuid(host, line_index, expected_arguments):
    cards = FakeDriver(host).cards
    command = read_code_blocks("docs/gpus.md")["Containers"].splitlines()[line_index]
    host.write(f"/usr/local/bin/{command.split()[0]}", '#!/bin/sh\necho "$@"\n', 0o755)
    output = host.check_output(["gpualloc", "-n", "2", "--devices", "1,3", "--", "bash", "-c", command])
    assert output == expected_arguments.format(cards[1].uuid, cards[3].uuid)
