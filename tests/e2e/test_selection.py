"""GPU selection by users (--model, --min-memory, --devices) and admins (EXCLUDE, --drain)."""
import pytest

from support.fake_cards import make_mig_cards, make_mixed_cards
from support.fake_driver import FakeDriver
from support.gpu_jobs import (get_granted_devices, get_job_environment, get_status_row, run_in_job,
                              start_holder, try_allocate)


@pytest.fixture
def driver(host):
    host.install()
    return FakeDriver(host, make_mixed_cards())


@pytest.mark.parametrize("options, expected", [
    ("--model a100", "3"), ("--model L4 -n 2", "1,2"), ("--min-memory 40G", "3"),
    ("--min-memory 20G -n 3", "1,2,3"), ("--devices 0,2 -n 2", "0,2"), ("--model L4 --devices 2,3", "2")])
def test_selection_options_grant_matching_gpus(host, driver, options, expected):
    assert get_granted_devices(host, *options.split()) == expected


@pytest.mark.parametrize("options", ["--model H100", "--model L4 -n 3", "--min-memory 100G", "--devices 4"])
def test_selection_without_match_exits_69_and_lists_models(host, driver, options):
    result = try_allocate(host, *options.split())
    assert (result.returncode, result.stdout) == (69, "-1\n")
    assert "NVIDIA L4" in result.stderr


def test_selection_of_busy_model_does_not_grant_other_model(host, driver):
    start_holder(host, "--model", "A100")
    assert try_allocate(host, "--model", "A100").returncode == 75


def test_selection_on_mixed_mig_node_grants_slice_only_by_profile(host):
    host.install()
    cards = make_mig_cards(2, None)
    cards[0].slices[1].profile = "3g.40gb"
    FakeDriver(host, cards)
    assert start_holder(host).gpus == cards[1].uuid
    assert try_allocate(host).returncode == 75
    assert get_granted_devices(host, "--model", "3g.40gb") == cards[0].slices[1].uuid


@pytest.mark.parametrize("gpu_identifier", ["0", "{card.pci_address}", "{card.uuid}"])
def test_excluded_gpu_keeps_index_and_is_never_granted(host, driver, gpu_identifier):
    host.install("EXCLUDE=" + gpu_identifier.format(card=driver.cards[0]))
    assert get_granted_devices(host, "-n", "3") == "1,2,3"
    assert try_allocate(host, "-n", "4").returncode == 69
    assert try_allocate(host, "--devices", "0").returncode == 69
    assert "excluded" in get_status_row(host, 0)


def test_drain_keeps_current_grant_and_blocks_new_grants(host, driver):
    job = start_holder(host, "--devices", "1")
    host.run("gpualloc --drain 1 --reason 'fan rattles'", check=True)
    assert run_in_job(job, "gpualloc -n 1 -- printenv CUDA_VISIBLE_DEVICES") == "1"
    job.wait()
    assert get_granted_devices(host, "-n", "3") == "0,2,3"
    result = try_allocate(host, "-n", "4")
    assert result.returncode == 75
    assert "fan rattles" in result.stderr and "fan rattles" in get_status_row(host, 1)

    host.run("gpualloc --resume 1", check=True)
    assert get_granted_devices(host, "-n", "4") == "0,1,2,3"


def test_drain_and_resume_as_user_exit_77(host, driver):
    host.run("gpualloc --drain 1 --reason test", check=True)
    assert host.run("gpualloc --drain 0 --reason mine", user="alice").returncode == 77
    assert host.run("gpualloc --resume 1", user="alice").returncode == 77
    assert get_granted_devices(host, "-n", "3") == "0,2,3"


def test_drain_survives_ledger_loss_and_card_renumbering(host, driver):
    host.run("gpualloc --drain 2 --reason test", check=True)
    host.remove("/run/gpualloc")
    host.install()
    del driver.cards[0]
    driver.reload()
    assert get_job_environment(host, "-n", "2")["NVIDIA_VISIBLE_DEVICES"].split(",") == [
        driver.cards[0].uuid, driver.cards[2].uuid]
    assert try_allocate(host, "-n", "3").returncode == 75


def test_drain_of_card_applies_to_its_slices(host):
    host.install()
    cards = FakeDriver(host, make_mig_cards(2, 1)).cards
    host.run("gpualloc --drain 0 --reason test", check=True)
    assert start_holder(host).gpus == cards[1].slices[0].uuid
    assert try_allocate(host).returncode == 75


@pytest.mark.parametrize("model, memory_mib, options, expected_exit_code", [
    ("Tesla K80", 11441, "--min-memory 12G", 0), ("Tesla K80", 11441, "--min-memory 11442MiB", 69),
    ("GeForce GTX 1080 Ti", 11264, "--min-memory 12G", 69), ("NVIDIA GB10", 0, "--min-memory 100G", 0),
    ("NVIDIA A100-SXM4-80GB", 81920, "--model a100_80gb", 0),
    ("NVIDIA A100-SXM4-40GB", 40960, "--model a100_80gb", 69)])
def test_selection_by_nominal_size_or_name_matches_card(
        host, driver, model, memory_mib, options, expected_exit_code):
    driver.update(0, model=model, memory_mib=memory_mib)
    assert try_allocate(host, "--devices", "0", *options.split()).returncode == expected_exit_code


def test_exclude_with_uuid_prefix_excludes_gpu(host, driver):
    host.install(f"EXCLUDE={driver.cards[1].uuid[:12]}")
    assert get_granted_devices(host, "-n", "3") == "0,2,3"
    assert try_allocate(host, "-n", "4").returncode == 69


@pytest.mark.parametrize("entry", ["4", "GPU-xyz", "0000:ff:00.0", "GPU-same"])
def test_exclude_with_entry_that_matches_no_single_gpu_exits_78(host, driver, entry):
    for index in (0, 1):
        driver.update(index, uuid=f"GPU-same-{index}")
    host.install(f"EXCLUDE={entry}")
    result = try_allocate(host)
    assert (result.returncode, result.stdout) == (78, "-1\n")
    assert f"EXCLUDE names {entry}" in result.stderr


def test_exclude_of_vanished_card_with_declared_count_keeps_node_usable(host, driver):
    host.install(f"GPU=4 EXCLUDE={driver.cards.pop().uuid}")
    driver.apply()
    assert get_granted_devices(host, "-n", "3") == "0,1,2"


def test_rejection_names_holder_user_and_size_as_given(host, driver):
    start_holder(host, "--model", "a100", user="bob")
    message = try_allocate(host, "--min-memory", "60G").stderr
    assert "with at least 60G," in message and " of bob" in message
