"""Which compute processes on a GPU belong to its grant, and which are strays."""
import pytest

from support.fake_cards import make_pcie_cards
from support.fake_driver import FakeDriver
from support.gpu_jobs import run_in_job, start_holder
from support.lab import Lab


@pytest.fixture
def lab(host):
    return Lab(host, None)


@pytest.fixture
def driver(lab):
    return FakeDriver(lab.host, make_pcie_cards(4), log_calls=False)


def start_daemon(lab, job):
    return int(run_in_job(job, "setsid -f sh -c 'echo $$; exec sleep 600 >/dev/null'"))


def start_container(lab, _job):
    """As with Docker, a daemon outside the job starts the process, as root and in a new PID namespace."""
    daemon = lab.start("exec unshare --pid --fork sh -c 'echo; exec sleep 600'", user="root")
    daemon.readline()
    return int(lab.host.read(f"/proc/{daemon.pid}/task/{daemon.pid}/children"))


def list_stray_pids(lab):
    return [stray["pid"] for gpu in lab.get_status()["gpus"] for stray in gpu["strays"]]


@pytest.mark.parametrize("start_process", [start_daemon, start_container])
def test_process_of_grant_is_no_stray_for_steps_and_fractions(lab, driver, start_process):
    job = start_holder(lab.host, "-n", "0.5")
    driver.update(0, pids=[start_process(lab, job)])
    assert list_stray_pids(lab) == []
    assert run_in_job(job, "gpualloc -n 0.25 -- printenv CUDA_VISIBLE_DEVICES 2>&1") == "0"
    assert lab.run_allocation("-n", "0.5", user="bob").stdout == "0\n"


def test_daemon_of_shell_grant_is_no_stray(lab, driver):
    shell = lab.start(["sh"])
    assert run_in_job(shell, "X=$(gpualloc); echo $X") == "0"
    driver.update(0, pids=[start_daemon(lab, shell)])
    assert list_stray_pids(lab) == []


def test_container_older_than_grant_is_stray(lab, driver):
    container_pid = start_container(lab, None)
    start_holder(lab.host)
    driver.update(0, pids=[container_pid])
    assert list_stray_pids(lab) == [container_pid]


def test_stray_on_granted_gpu_does_not_let_requests_overtake_waiter(lab, driver):
    holder = lab.start_holder()
    driver.update(0, pids=[lab.start(["sleep", "600"], user="bob").pid])
    waiter = lab.start_waiter("-n", "4")
    assert "ahead in the queue" in lab.run_allocation(user="bob").stderr
    driver.update(0, pids=[])
    holder.wait()
    assert waiter.readline() == "0,1,2,3"


@pytest.mark.parametrize("script", ["echo $$; exec sleep 600", "sleep 600 & echo $!; wait"])
def test_pid_option_adopts_gpu_on_which_that_process_computes(lab, driver, script):
    process = lab.start(script)
    driver.update(1, pids=[int(process.readline())])
    assert lab.run("gpualloc --devices 1 --pid $$").returncode == 75
    assert lab.check_output(f"gpualloc --pid {process.pid} --devices 1") == "1"
    assert list_stray_pids(lab) == []


def test_dir_on_installed_node_grants_only_gpus_that_installed_ledger_excludes(lab, driver):
    lab.host.mkdir("/tmp/d", 0o777)
    result = lab.run_allocation("--dir", "/tmp/d")
    assert result.returncode == 77 and "omit --dir" in result.stderr
    lab.host.write("/etc/gpualloc/default.data", "EXCLUDE=2,3")
    assert lab.run_allocation("--dir", "/tmp/d", "--devices", "1").returncode == 77
    assert lab.run_allocation("--dir", "/tmp/d", "--devices", "2").stdout == "2\n"
