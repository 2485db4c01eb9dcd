"""Device isolation (FENCE): a job can open only the device files of its own GPUs, on cgroup v1 and v2."""
import pytest

from support import fake_cards
from support.batch import ECHO_GPUS, parse_gpu_lists, parse_values, start_blocked_job, start_external_holder
from support.shepherd_wrapper import (EXEC_SHEPHERD, build_qrsh_command, get_live_grants, list_job_cgroups,
                                      make_cell_with_drivers, replace_wrapper, run_in_interactive_shell,
                                      start_interactive_job, wait_for_no_grants)

pytestmark = pytest.mark.usefixtures("assert_no_queue_errors")

# The minor number of each GPU index. They differ, so that a test fails if one is used for the other.
MINORS = [2, 3, 0, 1]
PRINT_DEVICE_ACCESS = f"{ECHO_GPUS}; print-device-access"
SPAWN_ORPHAN = "setsid sleep infinity </dev/null >/dev/null 2>&1 & echo orphan=$!"


def set_fake_cards(cell, cards):
    for driver in cell.drivers:
        driver.cards = cards
        driver.reload()


def replace_fake_cards(cell, cards):
    """set_fake_cards for the current test only."""
    cell.cleanups.callback(set_fake_cards, cell, cell.drivers[0].cards)
    set_fake_cards(cell, cards)


@pytest.fixture(scope="module", params=["v1", "v2"])
def module_cell(request, make_cell):
    cell = make_cell_with_drivers(make_cell, cgroups=request.param)
    set_fake_cards(cell, fake_cards.make_pcie_cards(minors=MINORS))
    return cell


def parse_device_access(output):
    """Returns (CUDA_VISIBLE_DEVICES, accessible device files) for each PRINT_DEVICE_ACCESS in `output`."""
    return list(zip(parse_values(output, "gpus"), parse_values(output, "accessible")))


def wait_for_no_cgroups(cell):
    """A hook may leave the removal of a cgroup to a child process, which can outlive the job."""
    cell.wait_until(lambda: not list_job_cgroups(cell.master), "the job cgroups on node1 to be removed")


@pytest.mark.parametrize("has_wrapper", [True, False])
def test_isolation_batch_job_opens_only_own_gpus_numbered_from_zero(cell, has_wrapper):
    if not has_wrapper:
        replace_wrapper(cell.master, EXEC_SHEPHERD)
    jobs = [start_blocked_job(cell, f"-l gpu={gpu_count}", PRINT_DEVICE_ACCESS) for gpu_count in (1, 2, 0)]
    one_gpu_access, two_gpu_access, no_gpu_access = (parse_device_access(job.read_output()) for job in jobs)
    grants = get_live_grants(cell.master)
    assert (grants[jobs[0].id], one_gpu_access) == ("0", [("0", "nvidia2")])
    minors = sorted(MINORS[int(index)] for index in grants[jobs[1].id].split(","))
    assert two_gpu_access == [("0,1", " ".join(f"nvidia{minor}" for minor in minors))]
    assert no_gpu_access == [("-1", "")]
    access_outside_jobs = cell.master.check_output("print-device-access", user="bob")
    assert access_outside_jobs == "accessible=nvidia0 nvidia1 nvidia2 nvidia3"
    cgroups = [path for path in list_job_cgroups(cell.master) if any(f"_{job.id}_" in path for job in jobs)]
    assert len(cgroups) == 3
    for job in jobs:
        job.release()
    for job in jobs:
        job.wait()
    wait_for_no_cgroups(cell)


def test_isolation_parallel_tasks_are_isolated_on_both_hosts(cell):
    start_external_holder(cell, cell.slave, 1)
    script = "; ".join(build_qrsh_command(host.name, PRINT_DEVICE_ACCESS) for host in cell.hosts)
    output = cell.qsub(script, "-pe mpi 2 -l gpu=1").wait()
    assert parse_device_access(output) == [("0", "nvidia2"), ("0", "nvidia3")]


def test_isolation_task_with_invalid_data_file_opens_no_gpu(cell):
    cell.slave.write("/etc/gpualloc/default.data", "GPUS=4")
    output = cell.qsub(build_qrsh_command("node2", PRINT_DEVICE_ACCESS), "-pe mpi 2 -l gpu=1").wait()
    assert parse_device_access(output) == [("-1", "")]


def test_isolation_interactive_shell_opens_only_own_gpu(cell):
    start_external_holder(cell, cell.master, 1)
    shell = start_interactive_job(cell, "-l gpu=1", program="qlogin")
    line = f'eval "$(gpualloc --current --format sh)"; {PRINT_DEVICE_ACCESS}'
    assert parse_device_access(run_in_interactive_shell(shell, line)) == [("0", "nvidia3")]


def test_isolation_mig_slice_opens_its_card_and_own_capability_files(cell):
    cards = fake_cards.make_mig_cards(2, None)
    replace_fake_cards(cell, cards)
    cell.install("RESOURCE=gpu:1g.10gb")
    jobs = [start_blocked_job(cell, "-l gpu=1", PRINT_DEVICE_ACCESS) for _ in range(2)]
    device_files = "nvidia0 nvidia-cap{} nvidia-cap{}"
    assert [parse_device_access(job.read_output()) for job in jobs] == [
        [(mig_slice.uuid, device_files.format(*cards[0].get_capability_minors(mig_slice)))]
        for mig_slice in cards[0].slices]


def test_isolation_amd_gpu_opens_only_its_card_and_render_node(cell):
    replace_fake_cards(cell, fake_cards.make_amd_cards())
    cell.install("EXCLUDE=0,2,3")
    output = cell.qsub(f"{PRINT_DEVICE_ACCESS}; echo rocr=$ROCR_VISIBLE_DEVICES", "-l gpu=1").wait()
    assert parse_device_access(output) == [("0", "card1 renderD129")]
    assert parse_values(output, "rocr") == ["0"]


def test_isolation_steps_devices_and_ranks_use_job_local_indexes(cell):
    cell.install("EXCLUDE=0,1")
    print_devices = "sh -c 'echo gpus=$CUDA_VISIBLE_DEVICES $NVIDIA_VISIBLE_DEVICES'"
    output = cell.qsub(f"""gpualloc --devices 1 -- {print_devices}
        gpualloc --devices 0 -- gpualloc --current --format uuid
        gpualloc -n 1 -- sh -c 'gpualloc --current; gpualloc --rank -- printenv SGE_GPU'
        for rank in 0 1 2; do LOCAL_RANK=$rank gpualloc --rank -- {print_devices}; done
        gpualloc --devices 2 -- true 2>/dev/null; echo $?""", "-l gpu=2").wait()
    first_uuid, second_uuid = (card.uuid for card in cell.drivers[0].cards[2:])
    assert output.splitlines() == [
        f"gpus=1 {second_uuid}", first_uuid, "0", "0",
        f"gpus=0 {first_uuid}", f"gpus=1 {second_uuid}", f"gpus=0 {first_uuid}", "69"]


def test_isolation_status_inside_job_does_not_hide_gpus_from_other_jobs(cell):
    job = start_blocked_job(cell, "-l gpu=1", "gpualloc -n 1 -- gpualloc --status >/dev/null")
    output = cell.qsub(PRINT_DEVICE_ACCESS, "-l gpu=3").wait()
    assert parse_device_access(output) == [("0,1,2", "nvidia0 nvidia1 nvidia3")]
    assert get_live_grants(cell.master) == {job.id: "0"}


def test_epilog_job_with_orphan_kills_it_and_removes_cgroup(cell):
    (orphan_pid,) = parse_values(cell.qsub(SPAWN_ORPHAN, "-l gpu=4").wait(), "orphan")
    assert cell.master.get_process_state(orphan_pid) is None
    wait_for_no_cgroups(cell)
    assert get_live_grants(cell.master) == {}


@pytest.mark.parametrize("config_line", ["prolog=none", "epilog=none"])
def test_isolation_job_that_disables_a_hook_is_still_isolated_and_cleaned_up(cell, config_line):
    job = cell.qsub(f"{PRINT_DEVICE_ACCESS}; {SPAWN_ORPHAN}", "-l gpu=1", arguments=[f"\n{config_line}"])
    output = job.wait()
    assert parse_device_access(output) == [("0", "nvidia2")]
    assert parse_gpu_lists(cell.qsub(ECHO_GPUS, "-l gpu=4").wait()) == ["0,1,2,3"]
    assert cell.master.get_process_state(parse_values(output, "orphan")[0]) is None
    wait_for_no_cgroups(cell)


def test_load_sensor_job_without_epilog_kills_orphans_and_removes_cgroups(cell):
    def run_sensor_and_check_cgroups(host):
        return host.check_output(["gpualloc", "--load-sensor"], input="\n") and not list_job_cgroups(host)

    script = f"{build_qrsh_command('node2', SPAWN_ORPHAN)}; echo orphan=$$; echo shepherd=$PPID"
    job = start_blocked_job(cell, "-pe mpi 2 -l gpu=1", script)
    cell.master.kill(int(parse_values(job.read_output(), "shepherd")[0]))
    job.wait()
    for host, orphan_pid in zip((cell.slave, cell.master), parse_values(job.read_output(), "orphan")):
        cell.wait_until(lambda: run_sensor_and_check_cgroups(host), f"no job cgroup on {host.name}")
        cell.wait_until(lambda: host.get_process_state(orphan_pid) is None, f"PID {orphan_pid} to exit")
        wait_for_no_grants(cell, host)


def test_isolation_disabled_in_data_file_leaves_all_gpus_accessible(cell):
    cell.install("FENCE=no EXCLUDE=0")
    output = cell.qsub(PRINT_DEVICE_ACCESS, "-l gpu=1").wait()
    assert parse_device_access(output)[0][1] == "nvidia0 nvidia1 nvidia2 nvidia3"


@pytest.fixture
def hide_cgroups(cell):
    """Makes cgroups unavailable on node1. Afterwards clears the queue error, which is expected here."""
    cell.master.check_output("mount -t tmpfs none /sys/fs/cgroup")
    yield
    cell.master.check_output("umount /sys/fs/cgroup")
    cell.clear()


def test_prolog_without_cgroups_rejects_job_with_message(cell, hide_cgroups):
    job = cell.qsub("echo ran", "-l gpu=1")
    job.wait_for_qmaster(cell.get_queues_in_error, "the queue's error state")
    (message,) = job.read_output().splitlines()
    assert "device isolation (FENCE) failed" in message and "FENCE=no" in message
    assert get_live_grants(cell.master) == {}


def test_wrapper_without_cgroups_or_prolog_reports_to_qmaster_log(cell, hide_cgroups):
    cell.set_hooks(None, None)
    job = cell.qsub("echo ran", "-l gpu=1")
    job.wait_until(lambda: "device isolation (FENCE) failed" in cell.read_qmaster_log(),
                   "the reason in the qmaster's log")
    assert job.read_output() == ""
