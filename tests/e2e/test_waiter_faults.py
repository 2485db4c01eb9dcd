"""Waiters follow changes to the data file, and outlast temporary errors."""
import pytest

from support.host import wait_until
from support.lab import DATA_FILE_PATH, Lab


def test_waiter_obeys_exclusion_added_while_it_waits(host):
    lab = Lab(host, "GPU=2")
    first_holder, second_holder = lab.start_holder(), lab.start_holder()
    waiter = lab.start_waiter()
    host.write(DATA_FILE_PATH, "GPU=2 EXCLUDE=0")
    first_holder.wait()
    wait_until(lambda: " usable=1 " in lab.read_ledger(), "the waiter to read the data file")
    second_holder.wait()
    assert waiter.readline() == "1"


def test_waiter_takes_gpu_whose_exclusion_is_removed(host):
    lab = Lab(host, "GPU=2 EXCLUDE=0")
    lab.start_holder()
    waiter = lab.start_waiter()
    host.write(DATA_FILE_PATH, "GPU=2")
    assert waiter.readline() == "0"


def test_waiter_fails_when_exclusion_makes_request_unsatisfiable(lab):
    holder = lab.start_holder()
    waiter = lab.start_waiter("-n", "4")
    lab.host.write(DATA_FILE_PATH, "GPU=4 EXCLUDE=0")
    holder.wait()
    assert waiter.wait().returncode == 69


def test_waiter_outlasts_invalid_data_file(lab):
    holder = lab.start_holder("-n", "4")
    waiter = lab.start_waiter("-v")
    lab.host.write(DATA_FILE_PATH, "GPU=")
    holder.wait()
    wait_until(lambda: "retrying after an error" in waiter.stderr, "the waiter to fail once")
    lab.host.write(DATA_FILE_PATH, "GPU=4")
    assert waiter.readline() == "0"


@pytest.fixture
def fill_state_directory(lab):
    """Puts the state on a small file system, and returns a function that fills it."""
    lab.check_output("mount -t tmpfs -o size=128k,mode=2770,gid=2900 none /run/gpualloc", user="root")
    return lambda: lab.run("cat /dev/zero >/run/gpualloc/filler", user="root")


def test_twenty_waiters_are_served_after_state_directory_was_full(lab, fill_state_directory):
    holder = lab.start_holder("-n", "4")
    waiters = [lab.start_waiter("-v") for _ in range(20)]
    fill_state_directory()
    holder.wait()
    wait_until(lambda: "No space left" in waiters[0].stderr, "the first waiter to fail once")
    lab.host.remove("/run/gpualloc/filler")
    results = [waiter.wait() for waiter in waiters]
    assert [(result.returncode, result.stdout in ("0\n", "1\n", "2\n", "3\n")) for result in results] == [
        (0, True)] * 20


def test_waiter_reports_persistent_error_at_its_timeout(lab, fill_state_directory):
    lab.start_holder()
    fill_state_directory()
    result = lab.run_allocation("--wait=0.2")
    assert result.returncode == 74 and "No space left" in result.stderr
