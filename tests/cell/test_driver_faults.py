"""Batch jobs on a host whose GPU driver hangs or fails."""
import json
import re

import pytest

from support import fake_cards
from support.batch import ECHO_GPUS, count_gpus, get_ledger_path, parse_gpu_lists
from support.shepherd_wrapper import make_cell_with_drivers

pytestmark = pytest.mark.usefixtures("assert_no_queue_errors")


@pytest.fixture(scope="module")
def module_cell(make_cell):
    return make_cell_with_drivers(make_cell)


def test_job_without_gpus_runs_while_driver_hangs(cell):
    """The wait for the job times out before a probe would."""
    for driver in cell.drivers:
        driver.update(init_code=fake_cards.CALL_HANGS)
        cell.cleanups.callback(driver.update, init_code=0)
    assert parse_gpu_lists(cell.qsub(ECHO_GPUS, "").wait()) == ["-1"]


def test_job_with_gpus_runs_while_another_card_hangs(cell):
    for driver in cell.drivers:
        driver.update(3, query_code=fake_cards.CALL_HANGS)
        cell.cleanups.callback(driver.update, 3, query_code=0)
    assert count_gpus(cell.qsub(ECHO_GPUS, "-l gpu=3").wait()) == 3


@pytest.mark.parametrize("script, exit_status", [("true", 0), ("exit 3", 3), ("kill -KILL $$", 137)])
def test_only_failed_job_discards_cached_health(cell, script, exit_status):
    def count_abnormal_ends():
        ledger_path = get_ledger_path(cell.master)
        ledger = cell.master.read(ledger_path) if cell.master.exists(ledger_path) else ""
        match = re.search(r"abnormal_ends=(\S+)", ledger)
        return sum(map(int, match[1].split(","))) if match else 0

    initial_count = count_abnormal_ends()
    cell.qsub(script, f"-l gpu=1,h={cell.master.name}").wait()
    history = json.loads(cell.master.check_output("gpualloc --history --format json"))
    assert history["grants"][-1]["exit_status"] == exit_status
    assert count_abnormal_ends() - initial_count == (1 if exit_status else 0)
