"""The load sensor stops Grid Engine from scheduling jobs on GPUs that are drained, faulty or in other use."""
import re

import pytest

from support import fake_cards
from support.batch import ECHO_GPUS, count_gpus, get_ledger_path, start_blocked_job, start_external_holder
from support.shepherd_wrapper import get_live_grants, make_cell_with_drivers, start_load_sensor

pytestmark = pytest.mark.usefixtures("assert_no_queue_errors")


@pytest.fixture(scope="module")
def module_cell(make_cell):
    cell = make_cell_with_drivers(make_cell, consumable="JOB", capacity=4)
    start_load_sensor(cell)
    return cell


def wait_for_available_gpus(cell, *expected_counts):
    """Waits until `qhost -F gpu`, the minimum of load value and remaining capacity, has these per host."""
    def get_available_counts():
        output = cell.master.check_output(["qhost", "-F", "gpu"])
        return tuple(map(float, re.findall(r"h[lc]:gpu=([\d.]+)", output)))

    cell.wait_for_qmaster(lambda: get_available_counts() == expected_counts, f"gpu={expected_counts}")


@pytest.fixture(autouse=True)
def wait_for_idle_report(cell):
    """Load values from the previous test last until the sensors' next report."""
    wait_for_available_gpus(cell, 4, 4)


def get_master_load_value(cell):
    return float(re.search(r"load_values.*\bgpu=([\d.]+)", cell.qconf("-se", "node1"))[1])


def test_sensor_drained_gpu_keeps_job_pending_until_resume(cell):
    cell.cleanups.callback(cell.run, "gpualloc --resume 1")
    cell.master.check_output("gpualloc --drain 1 --reason fan")
    wait_for_available_gpus(cell, 3, 4)
    four_gpu_job, three_gpu_job = cell.qsub(ECHO_GPUS, "-l gpu=4"), cell.qsub(ECHO_GPUS, "-l gpu=3")
    assert count_gpus(three_gpu_job.wait()) == 3
    assert (four_gpu_job.get_states(), four_gpu_job.read_accounting()) == (["qw"], [])
    cell.master.check_output("gpualloc --resume 1")
    assert count_gpus(four_gpu_job.wait()) == 4


@pytest.mark.parametrize("fault_fields, recovery_fields", [
    ({"query_code": fake_cards.GPU_IS_LOST}, {"query_code": 0}),
    ({"remap_failed": True}, {"remap_failed": False}),
    ({"pids": [1]}, {"pids": []})])
def test_sensor_faulty_gpu_or_stray_reduces_count_until_recovery(cell, fault_fields, recovery_fields):
    slave_driver = cell.drivers[1]
    slave_driver.update(2, **fault_fields)
    try:
        wait_for_available_gpus(cell, 4, 3)
    finally:
        slave_driver.update(2, **recovery_fields)
    wait_for_available_gpus(cell, 4, 4)


def test_sensor_grant_outside_grid_engine_reduces_count_until_release(cell):
    start_blocked_job(cell, "-l gpu=1")
    external_holder = start_external_holder(cell, cell.master, 2)
    wait_for_available_gpus(cell, 1, 4)
    external_holder.wait()
    wait_for_available_gpus(cell, 3, 4)


def test_sensor_healthy_busy_node_reports_total_gpu_count(cell):
    """Reporting the free count would leave GPUs idle from the end of each job until the next report."""
    start_blocked_job(cell, "-l gpu=4")
    assert cell.master.check_output(["gpualloc", "--load-sensor"], input="\n") == "begin\nnode1:gpu:4\nend"
    wait_for_available_gpus(cell, 0, 4)
    assert get_master_load_value(cell) == 4


def test_sensor_invalid_data_file_reports_zero_until_corrected(cell):
    cell.slave.write("/etc/gpualloc/default.data", "GPUS=4")
    wait_for_available_gpus(cell, 4, 0)
    cell.slave.write("/etc/gpualloc/default.data", "")
    wait_for_available_gpus(cell, 4, 4)


def test_sensor_missing_ledger_rebuilds_it(cell):
    job = start_blocked_job(cell, "-l gpu=2")
    cell.master.remove(get_ledger_path(cell.master))
    cell.wait_until(lambda: cell.master.exists(get_ledger_path(cell.master)), "a new ledger")
    assert get_live_grants(cell.master) == {job.id: "0,1"}


def test_sensor_input_lines_before_quit_produce_one_report_each(cell):
    assert cell.master.check_output(["gpualloc", "--load-sensor"], input="\n\nquit\n\n").count("begin") == 2
