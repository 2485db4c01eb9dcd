"""Allocating, releasing and reaping grants, with real processes."""
import json
import re
import signal

import pytest

from support.lab import LEDGER_PATH, PRINT_DEVICES_AND_BLOCK, parse_job_gpus


def test_allocate_with_too_few_free_gpus_grants_nothing(lab):
    holder = lab.start_holder("-n", "3")
    ledger_before = lab.read_ledger()
    result = lab.run("X=$(gpualloc -n 2); echo $? $X", user="bob")
    assert result.stdout == "75 -1\n"
    assert result.stderr == (
        f"gpualloc: requested 2 GPUs, but only 1 is free: GPU 0-2 held by sh-{holder.pid} of alice; "
        "try again later, or add --wait\n"
    )
    assert lab.read_ledger() == ledger_before


def test_ledger_after_allocation_has_awk_readable_records(lab):
    holder = lab.start_holder("-n", "2")
    assert parse_job_gpus(lab.read_ledger()) == {f"sh-{holder.pid}": [0, 1]}
    records = rf"^ALLOC 0 1\nJOBID .*\nSTAMP sh-{holder.pid} 20\d\d-\d\d-\d\dT\d\d:\d\d:\d\dZ$"
    assert re.search(records, lab.read_ledger(), re.MULTILINE)


def test_allocate_after_holder_is_killed_reuses_its_gpus(lab):
    holder = lab.start_holder("-n", "4")
    holder.kill()
    holder.wait()
    assert lab.run_allocation("-n", "4", user="bob").stdout == "0,1,2,3\n"


@pytest.mark.parametrize("other_holder_count", [0, 40])
def test_allocate_with_zombie_holder_reuses_its_gpu(lab, other_holder_count):
    lab.host.write("/etc/gpualloc/default.data", f"GPU={other_holder_count + 1}")
    for _ in range(other_holder_count):
        lab.start_holder()
    parent = lab.start("gpualloc -- true & echo $!; exec cat")
    zombie_pid = int(parent.readline())
    lab.host.wait_until(lambda: lab.host.get_process_state(zombie_pid) in ("Z", None))
    assert lab.run_allocation(user="bob").stdout == f"{other_holder_count}\n"


def test_allocate_with_old_live_grant_does_not_reap_it(lab):
    lab.start_holder("-n", "4")
    lab.host.write(LEDGER_PATH, re.sub(r"(STAMP \S+) \S+", r"\1 2001-01-01T00:00:00Z", lab.read_ledger()))
    assert lab.run_allocation().returncode == 75


def test_allocate_with_stopped_holder_does_not_reap_it(lab):
    holder = lab.start_holder("-n", "4")
    holder.kill(signal.SIGSTOP)
    lab.host.wait_until(lambda: lab.host.get_process_state(holder.pid) == "T")
    assert lab.run_allocation().returncode == 75


@pytest.mark.parametrize("caller_count, count, success_count", [(64, 1, 4), (2, 3, 1)])
def test_allocate_concurrently_grants_distinct_gpus(lab, caller_count, count, success_count):
    command = f"read go; exec gpualloc -n {count} -- sh -c '{PRINT_DEVICES_AND_BLOCK[2]}'"
    processes = [lab.start(command, user=("alice", "bob")[i % 2]) for i in range(caller_count)]
    for process in processes:
        process.send("go\n")
    lab.host.wait_until(lambda: all(process.stdout or process.poll() is not None for process in processes))
    gpus = [gpu for process in processes for gpu in re.findall(r"\d+", process.stdout)]
    assert len(gpus) == len(set(gpus)) == success_count * count
    assert [process.poll() for process in processes].count(75) == caller_count - success_count


def test_liveness_check_handles_parentheses_in_name_and_pid_reuse(lab):
    lab.check_output("cp /bin/bash 'a) b (c'")
    holder = lab.start(["./a) b (c", "-c", "X=$(gpualloc -n 4); echo $X; read"])
    assert holder.readline() == "0,1,2,3"
    assert lab.run_allocation().returncode == 75
    holder.wait()
    lab.host.wait_for_next_tick()  # the process that reuses the PID must have a later start time
    lab.host.write("/proc/sys/kernel/ns_last_pid", str(holder.pid - 1))
    assert lab.start(["cat"]).pid == holder.pid
    assert lab.run_allocation("-n", "4").returncode == 0


def test_allocate_after_reboot_reaps_earlier_grants(lab):
    lab.start_holder("-n", "4")
    lab.host.write(LEDGER_PATH, re.sub(r"boot=\S+", "boot=earlier", lab.read_ledger()))
    assert lab.run_allocation("-n", "4").returncode == 0
    assert " rebooted " in lab.check_output("gpualloc --history")


def test_gpufree_without_grant_succeeds(lab):
    script = "gpufree --job nobody && gpufree --job 1234 && X=$(gpualloc) && gpufree && gpufree; echo $?"
    assert lab.check_output(script) == "0"


def test_gpufree_with_invalid_data_file_releases_grant(lab):
    lab.start("gpualloc --job train --pid $$; read -r").readline()
    lab.host.write("/etc/gpualloc/default.data", "nonsense")
    lab.check_output("gpufree --job train")
    assert parse_job_gpus(lab.read_ledger()) == {}


def test_format_option_prints_devices_in_each_format(state_directory):
    def allocate_with_format(format_name):
        return state_directory.run_script(
            f"A=$(gpualloc --dir $D --job a); X=$(gpualloc --dir $D --job b -n 2 --format {format_name}); "
            'echo "$X"'
        ).stdout

    assert allocate_with_format("list") == "1,2\n"
    assert allocate_with_format("ordinal") == "0,1\n"
    sh_lines = set(allocate_with_format("sh").split("\n"))
    assert {"export CUDA_VISIBLE_DEVICES='1,2';", "export CUDA_DEVICE_ORDER='PCI_BUS_ID';"} <= sh_lines
    assert "setenv CUDA_VISIBLE_DEVICES '1,2';\n" in allocate_with_format("csh")
    assignment = json.loads(allocate_with_format("json"))
    assert (assignment["grant"], assignment["gpus"]) == ("b", [1, 2])
    assert assignment["variables"]["GPU_DEVICE_ORDINAL"] == "1,2"


def test_current_without_grant_allocates_nothing(state_directory):
    result = state_directory.run("--current")
    assert (result.returncode, result.stdout, state_directory.ledger_path.exists()) == (69, "-1\n", False)


def test_verbose_option_logs_to_stderr_only(state_directory):
    result = state_directory.run("-v", "-n", "2")
    assert result.stdout == "0,1\n"
    assert "the holder is " in result.stderr and "chose 0-1" in result.stderr


def test_node_data_file_overrides_default_data_file(state_directory):
    (state_directory.path / f"{state_directory.node_name}.data").write_text("GPU=2 EXCLUDE=0")
    assert state_directory.run().stdout == "1\n"


def test_gpualloc_dir_variable_is_ignored_when_installed(host):
    host.write("/tmp/d/default.data", "GPU=8")
    command = "GPUALLOC_DIR=/tmp/d /srv/build/gpualloc -n 8 -- true"
    assert host.run(command).returncode == 0
    host.install("GPU=4")
    assert host.run(command).returncode == 69
