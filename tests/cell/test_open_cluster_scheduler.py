"""RSMAPs, request scopes and HOST consumables. Collected only if $GPUALLOC_OCS_ROOT names a distribution."""
import pytest

from support.batch import ECHO_GPUS, parse_gpu_lists, parse_values, start_blocked_job
from support.fake_driver import FakeDriver
from support.setup_helpers import SETUP_COMMAND, get_check_problems, install_files_only
from support.shepherd_wrapper import (build_qrsh_command, get_live_grants, make_cell_with_drivers,
                                      replace_wrapper)

pytestmark = pytest.mark.usefixtures("assert_no_queue_errors")

PRINT_ACCESS_ON_BOTH_HOSTS = f"print-device-access; {build_qrsh_command('node2', 'print-device-access')}"


@pytest.fixture(scope="module")
def module_cell(make_cell):
    return make_cell_with_drivers(make_cell)


def add_rsmap(cell, consumable="YES", ids="0-3", extra_keys=""):
    """Defines the RSMAP NVIDIA_GPUS, and makes it gpualloc's resource."""
    cell.add_consumable("NVIDIA_GPUS", consumable, f"4({ids})", "RSMAP")
    cell.install(f"RESOURCE=NVIDIA_GPUS RSMAP=yes {extra_keys}")


@pytest.mark.parametrize("consumable, amount", [("YES", 1), ("HOST", 2)])
def test_rsmap_two_host_job_gets_ids_booked_on_each_host(cell, consumable, amount):
    add_rsmap(cell, consumable)
    start_blocked_job(cell, "-l NVIDIA_GPUS=2")
    output = cell.qsub(PRINT_ACCESS_ON_BOTH_HOSTS, f"-pe mpi 4 -l NVIDIA_GPUS={amount}").wait()
    assert parse_values(output, "accessible") == ["nvidia2 nvidia3", "nvidia0 nvidia1"]


@pytest.mark.parametrize("options, expected_counts", [
    ("-scope master -l gpu=2", [2, 0]),
    ("-scope slave -l gpu=1", [2, 2]),
    ("-scope master -l gpu=1 -scope slave -l gpu=1", [3, 2])])
def test_scoped_request_gets_amount_booked_on_each_host(cell, options, expected_counts):
    output = cell.qsub(PRINT_ACCESS_ON_BOTH_HOSTS, f"-pe mpi 4 {options}").wait()
    assert [len(files.split()) for files in parse_values(output, "accessible")] == expected_counts


@pytest.mark.parametrize("is_record_readable", [True, False])
def test_master_scope_request_on_one_host_gets_its_amount_once(cell, is_record_readable):
    if not is_record_readable:
        replace_wrapper(cell.master, """for record in ../../jobs/*/*/*; do echo other >$record; done
            exec /usr/local/bin/gpualloc --shepherd "$@" """)
    job = cell.qsub(ECHO_GPUS, "-pe smp 2 -scope master -l gpu=2")
    assert parse_gpu_lists(job.wait()) == ["0,1"]


def test_host_consumable_gives_amount_on_each_host_without_data_file_key(cell):
    cell.add_consumable("gpu", "HOST")
    output = cell.qsub(PRINT_ACCESS_ON_BOTH_HOSTS, "-pe mpi 4 -l gpu=1").wait()
    assert parse_values(output, "accessible") == ["nvidia0", "nvidia0"]


def test_slave_host_with_slots_in_two_queues_gets_gpus_of_both(cell):
    cell.set_queue(slots=1)
    cell.add_queue("second.q", slots=1)
    output = cell.qsub(PRINT_ACCESS_ON_BOTH_HOSTS, "-pe mpi 4 -l gpu=1").wait()
    assert parse_values(output, "accessible") == ["nvidia0 nvidia1"] * 2


def test_rsmap_with_drained_gpu_runs_jobs_on_other_gpus(cell):
    add_rsmap(cell)
    assert "qconf -me node1" in cell.master.check_output("gpualloc --drain 0 --reason fan")
    jobs = [start_blocked_job(cell, "-l NVIDIA_GPUS=1", "print-device-access") for _ in range(3)]
    assert sorted(job.read_output().split()[0] for job in jobs) == [
        f"accessible=nvidia{minor}" for minor in (1, 2, 3)]
    assert [job.read_accounting() for job in jobs] == [[]] * 3


@pytest.mark.parametrize("fence, expected_device", [("yes", "0"), ("no", "1")])
def test_rsmap_variable_has_device_numbers_of_job(cell, fence, expected_device):
    add_rsmap(cell, extra_keys=f"FENCE={fence}")
    start_blocked_job(cell, "-l NVIDIA_GPUS=1")
    job = start_blocked_job(cell, "-l NVIDIA_GPUS=1", "echo device=$SGE_HGR_NVIDIA_GPUS")
    assert parse_values(job.read_output(), "device") == [expected_device]
    assert get_live_grants(cell.master)[job.id] == "1"


def test_check_rsmap_id_that_is_no_gpu_prints_working_fix(cell):
    def get_rsmap_fixes():
        return [fix for problem, fix in get_check_problems(cell.master).items() if "RSMAP" in problem]

    add_rsmap(cell, ids="1-4")
    (fix,) = get_rsmap_fixes()
    cell.master.check_output(fix)
    assert get_rsmap_fixes() == []


def test_wrapper_with_systemd_scope_gives_device_numbers_of_node(cell):
    """The build has no systemd support, so the wrapper adds what execd would write."""
    replace_wrapper(cell.master, """sed -i -e '/^usage_collection=/d' config
        sed -i -e 's/^add_grp_id=.*/usage_collection=0\\nadd_grp_id=0/' -e '$a enable_systemd=1' config
        exec /usr/local/bin/gpualloc --shepherd "$@" """)
    start_blocked_job(cell, "-l gpu=1")
    assert parse_gpu_lists(cell.qsub(ECHO_GPUS, "-l gpu=1").wait()) == ["1"]


def test_setup_with_existing_rsmap_uses_it(make_cell):
    new_cell = make_cell()
    FakeDriver(new_cell.master, log_calls=False)
    install_files_only(new_cell.master)
    new_cell.add_consumable("NVIDIA_GPUS", "HOST", "4(0-3)", "RSMAP")
    new_cell.master.check_output(SETUP_COMMAND)
    new_cell.wait_for_execd_config()
    assert get_check_problems(new_cell.master) == {}
    assert new_cell.qsub("echo $SGE_GPU", "-l NVIDIA_GPUS=2").wait() == "0,1\n"
