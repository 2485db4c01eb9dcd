"""The state files across upgrades, host name changes, reboots, file size limits, slow writes and repairs."""
import json
import os
import re
import subprocess
import uuid
from datetime import datetime

import pytest

from support.host import BUILD_DIR, wait_until
from support.lab import DATA_FILE_PATH, LEDGER_PATH, parse_job_gpus

PERSISTENT_DIRECTORY = "/var/lib/gpualloc"
HISTORY_PATH = f"{PERSISTENT_DIRECTORY}/node1.history"
MIRROR_PATH = f"{PERSISTENT_DIRECTORY}/node1.running"
installed_and_dir = pytest.mark.parametrize("options", [[], ["--dir", "/tmp/d"]], ids=["installed", "dir"])


def read_history(lab, *options):
    return json.loads(lab.check_output(["gpualloc", "--history", "--format", "json", *options], user="root"))


def list_end_reasons(lab, *options):
    return [(grant["id"], grant["how"]) for grant in read_history(lab, *options)["grants"]]


def simulate_reboot(host, keep_runtime_directory=False):
    boot_id_path = f"/run/boot_id.{uuid.uuid4()}"
    host.write(boot_id_path, f"{uuid.uuid4()}\n")
    host.run(["mount", "--bind", boot_id_path, "/proc/sys/kernel/random/boot_id"], check=True)
    if not keep_runtime_directory:
        host.run("find /run/gpualloc -mindepth 1 -delete", check=True)


def start_shell_holder(lab, script="X=$(gpualloc)"):
    """Runs `script` in a shell that then blocks. Stores its last background PID in `process.child_pid`."""
    shell = lab.start(f"{script}; echo $!; read")
    shell.child_pid = shell.readline()
    return shell


def test_version1_ledger_is_upgraded_and_keeps_requests_and_unknown_fields(lab):
    request = "gpualloc -n 2 --devices 1-3"
    shell = lab.start(f"X=$({request}); echo $X; read; X=$({request}); echo $X; read")
    devices = shell.readline()
    ledger = lab.read_ledger().replace("VERSION 2", "VERSION 1")
    ledger = ledger.replace(" devices=1-3", " request=2%20GPUs%20among%201-3")
    ledger = ledger.replace(" gpus=4", " gpus=4 x=1")
    lab.host.write(LEDGER_PATH, re.sub(r" marker=\S+", " orphans=7", ledger))
    lab.start_holder(user="bob")
    for text in ("VERSION 2\n", " devices=1-3", " orphans=7", " x=1"):
        assert text in lab.read_ledger()
    shell.send("\n")
    assert shell.readline() == devices
    assert list_end_reasons(lab) == []


def test_history_of_command_has_exact_usage_and_exit_status(lab):
    lab.check_output("gpualloc -n 4 -- sleep 2")
    history = read_history(lab)
    [grant], [usage] = history["grants"], history["users"]
    duration = datetime.fromisoformat(grant["end"]) - datetime.fromisoformat(grant["start"])
    assert (grant["how"], grant["exit_status"]) == ("exited", 0) and duration.seconds >= 2
    assert usage["gpu_hours_least"] == usage["gpu_hours_most"] == round(4 * duration.seconds / 3600, 6)
    table = lab.check_output("gpualloc --history")
    assert re.search(r" \d+s +exited\(0\) +0-3 +alice ", table) and " to " not in table


def test_history_has_status_or_signal_and_ignores_unknown_fields(lab):
    line = "2027-01-02T14:40:18Z 2027-01-02T15:40:18Z freed 2002 0 1000000 a - "
    lab.host.write(HISTORY_PATH, f"{line}.\n{line}x=1 exit_status=9 y= .\n{line}exit_status=1\n", 0o660)
    lab.run("gpualloc -- sh -c 'exit 3'; gpualloc -- sh -c 'kill $$'; X=$(gpualloc); gpufree")
    assert [grant["exit_status"] for grant in read_history(lab)["grants"]] == [None, 9, 3, 143, None]


@installed_and_dir
def test_host_name_change_keeps_grants_drains_and_data_file(lab, options):
    lab.host.write(DATA_FILE_PATH, "GPU=8")
    for directory in ("/tmp/d", "/etc/gpualloc"):
        lab.host.write(f"{directory}/node1.lab.data", "GPU=3")
    lab.check_output("hostname node1.lab", user="root")
    lab.start_holder(*options, "--devices", "0", user="root")
    lab.check_output(["gpualloc", *options, "--drain", "1", "--reason", "fan"], user="root")
    lab.check_output("hostname renamed.example", user="root")
    assert lab.start_holder(*options, user="root").gpus == "2"
    assert lab.run_allocation(*options, user="root").returncode == 75
    assert lab.get_status(*options)["name"] == "node1"
    check_result = lab.run(["gpualloc", "--check", *options], user="root")
    assert " on node1" in check_result.stdout + check_result.stderr


@pytest.mark.parametrize("is_same_machine", [True, False])
def test_host_name_change_across_reboot_follows_machine_id(lab, is_same_machine):
    lab.host.write("/etc/machine-id", uuid.uuid4().hex + "\n")
    lab.check_output("gpualloc --job old -- true; gpualloc --drain 0 --reason fan", user="root")
    lab.check_output("hostname renamed", user="root")
    if not is_same_machine:
        lab.host.write("/etc/machine-id", uuid.uuid4().hex + "\n")
    simulate_reboot(lab.host)
    assert list_end_reasons(lab) == ([("old", "exited")] if is_same_machine else [])
    assert lab.run_allocation("-n", "4").returncode == (75 if is_same_machine else 0)


def test_hosts_with_same_short_name_share_directory_as_two_nodes(make_host, tmp_path):
    (tmp_path / "gpu.lab1.data").write_text("GPU=1")
    (tmp_path / "gpu.lab2.data").write_text("GPU=2")
    hosts = [make_host(name, shared_directories={"/tmp/d": tmp_path}) for name in ("gpu.lab1", "gpu.lab2")]
    for host in hosts:
        host.install()
        simulate_reboot(host)
        assert host.start("gpualloc --dir /tmp/d -- sh -c 'echo started; read x'").readline() == "started"
    for host in hosts:
        nodes = json.loads(host.check_output("gpualloc --dir /tmp/d --status --all --format json"))["nodes"]
        rows = [(node["name"], len(node["gpus"]), len(node["grants"]), node["verified"]) for node in nodes]
        assert rows == [("gpu", 1, 1, host is hosts[0]), ("gpu.lab2", 2, 1, host is hosts[1])]

    for host, host_name, node_name in ((hosts[1], "gpu.lab2", "gpu.lab2"), (hosts[0], "gpu", "gpu")):
        simulate_reboot(host)
        host.check_output(["hostname", host_name])
        (tmp_path / "default.data").write_text("GPU=1")
        assert host.check_output("gpualloc --dir /tmp/d --status").startswith(f"{node_name}: ")
    assert len(list(tmp_path.glob(".node.*"))) == 2


@pytest.mark.parametrize("target", ["../other/node1", "/tmp/node1", ".x/node1", "a b/node1", "node1"])
def test_pin_with_invalid_target_is_rejected(state_directory, target):
    assert state_directory.run("--status").returncode == 0
    [pin_path] = state_directory.path.glob(".node.*")
    pin_path.unlink()
    pin_path.symlink_to(target)
    result = state_directory.run()
    assert result.returncode == 74 and f"{pin_path} is not a symbolic link to NODE/HOST" in result.stderr


def test_check_and_caller_without_write_access_create_no_pin(lab):
    lab.host.write("/tmp/d/default.data", "GPU=2")
    assert lab.get_status("--dir", "/tmp/d")["name"] == "node1"
    lab.run("gpualloc --check --dir /tmp/d", user="root")
    assert lab.host.listdir("/tmp/d") == ["default.data"]


def test_data_file_is_found_by_full_name_then_short_name(lab):
    lab.check_output("hostname node1.cluster.example", user="root")
    for gpu_count, stem in enumerate(["default", "node1", "node1.cluster.example"], 1):
        lab.host.write(f"/etc/gpualloc/{stem}.data", f"GPU={gpu_count}")
        assert len(lab.get_status()["gpus"]) == gpu_count


@pytest.mark.parametrize("keep_runtime_directory", [False, True])
@pytest.mark.parametrize("first_command", ["--history", "--status", "--repair"])
def test_reboot_records_running_and_unreaped_grants_once(lab, first_command, keep_runtime_directory):
    lab.check_output("gpualloc --job ended -- true")
    running = start_shell_holder(lab, "X=$(gpualloc -n 2 --job running)")
    lab.check_output("X=$(gpualloc --job unreaped)")
    running.wait()
    simulate_reboot(lab.host, keep_runtime_directory)
    lab.check_output(["gpualloc", first_command], user="root")
    expected = [("ended", "exited"), ("running", "rebooted"), ("unreaped", "rebooted")]
    assert list_end_reasons(lab) == expected
    simulate_reboot(lab.host)
    assert list_end_reasons(lab) == expected


def test_reboot_with_interrupted_history_update_records_grant_once(lab):
    lab.check_output("X=$(gpualloc --job unreaped)")
    mirror = lab.host.read(MIRROR_PATH)
    simulate_reboot(lab.host)
    lab.check_output("gpualloc --status")
    lab.host.write(MIRROR_PATH, mirror)
    lab.check_output("gpualloc --job new -- true")
    assert list_end_reasons(lab) == [("unreaped", "rebooted"), ("new", "exited")]


@pytest.mark.parametrize("limit_options", ["-S -f 1", "-f 1"], ids=["soft", "hard"])
def test_low_file_size_limit_loses_no_history(lab, limit_options):
    old_line = "2027-01-02T14:40:18Z 2027-01-02T15:40:18Z freed 2002 0 1000000 old - .\n"
    lab.host.write(HISTORY_PATH, old_line * 14, 0o660)  # the next line crosses the limit
    # The lines of these grants exceed the limit too, and one call reaps them all.
    lab.check_output("for n in {1..20}; do X=$(gpualloc -n 0.01 --job r$n); done", user="bob")
    script = "gpualloc --job a -- bash -c 'ulimit -S -f'; X=$(gpualloc --job b); gpufree"
    assert lab.check_output(f"ulimit {limit_options}; {script}") == "1"
    expected_ids = ["old"] * 14 + [f"r{n}" for n in range(1, 21)] + ["a", "b"]
    assert [grant_id for grant_id, _ in list_end_reasons(lab)] == expected_ids
    lab.check_output("gpualloc --job c -- true", user="bob")
    assert [line.split()[6] for line in lab.host.read(HISTORY_PATH).splitlines()] == [*expected_ids, "c"]
    assert not [name for name in lab.host.listdir(PERSISTENT_DIRECTORY) if "spill" in name]


def start_slow_caller(state_directory, label, flush_ms):
    env = {**state_directory.env, "LD_PRELOAD": str(BUILD_DIR / "tests/libslow_flush.so"),
           "SLOW_FLUSH_MS": str(flush_ms), "SLOW_FLUSH_LOG": str(state_directory.path / "flushes")}
    env["ASAN_OPTIONS"] = env.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    argv = ["gpualloc", "--dir", state_directory.path, "--job", label, "--pid", str(os.getpid())]
    return subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize("flush_ms", [300, 700])
def test_callers_with_slow_flush_all_finish(state_directory, flush_ms):
    callers = [start_slow_caller(state_directory, label, flush_ms) for label in "abc"]
    outputs = [caller.communicate(timeout=60) for caller in callers]
    assert [caller.returncode for caller in callers] == [0, 0, 0], outputs
    assert sorted(parse_job_gpus(state_directory.ledger_path.read_text()).values()) == [[0], [1], [2]]
    assert (state_directory.path / "flushes").stat().st_size >= 3


def test_caller_that_is_always_bypassed_times_out(state_directory):
    caller = start_slow_caller(state_directory, "a", 2000)

    def bypass_caller():
        for path in state_directory.path.glob("*.alloc.new.*"):
            path.unlink(missing_ok=True)
        return caller.poll() is not None

    # Each attempt lasts 2 s, which leaves this process time to remove every file.
    wait_until(bypass_caller, "the caller to time out", timeout=60)
    assert caller.returncode == 75 and "for 10 s" in caller.communicate()[1]


@pytest.mark.parametrize("all_options", [[], ["--all"]], ids=["node", "all"])
@pytest.mark.parametrize("suffix", ["alloc", "drains", "data"])
def test_metrics_of_unreadable_node_report_unverified(state_directory, suffix, all_options):
    (state_directory.path / f"{state_directory.node_name}.{suffix}").write_text("invalid")
    result = state_directory.run("--status", "--format", "prometheus", *all_options)
    samples = [line for line in result.stdout.splitlines() if not line.startswith("#")]
    assert (result.returncode, samples) == (0, [f'gpualloc_verified{{node="{state_directory.node_name}"}} 0'])
    assert f".{suffix}" in result.stderr
    assert state_directory.run("--status").returncode in (74, 78)


@pytest.mark.parametrize("fault", ["rm -r /run/gpualloc", "rm /run/gpualloc/*", f"echo x > {LEDGER_PATH}",
                                   "rm -r /run/gpualloc /var/lib/gpualloc"])
def test_repair_after_lost_state_recovers_shell_from_environment_of_its_child(lab, fault):
    shell = start_shell_holder(
        lab, "export CUDA_VISIBLE_DEVICES=$(gpualloc --devices 2); sh -c 'echo >/tmp/ready; read x' <&0 & :")
    wait_until(lambda: lab.host.exists("/tmp/ready"), "the shell's child to start")
    lab.check_output(fault, user="root")
    assert "is valid, with 1 of 4 GPUs in use" in lab.check_output("gpualloc --repair", user="root")
    [grant] = lab.get_status()["grants"]
    assert (grant["user"], grant["gpus"], grant["pids"]) == ("alice", [2], [shell.pid])


def test_repair_keeps_marker_so_that_later_daemon_holds_grant(lab):
    holder = lab.start(["gpualloc", "--", "sh", "-c", "echo; read x; env -i setsid sleep 1000 & echo $!"])
    holder.readline()
    lab.check_output("rm -r /run/gpualloc; gpualloc --repair", user="root")
    holder.send("\n")
    daemon_pid = int(holder.readline())
    holder.wait()
    assert lab.get_granted_gpus() == [0]
    lab.host.kill(daemon_pid)
    lab.wait_for_exit(daemon_pid)
    assert lab.get_granted_gpus() == []


def test_repair_reports_idle_shell_as_unknown_holder_until_it_is_granted(lab):
    shell = start_shell_holder(lab, "export CUDA_VISIBLE_DEVICES=$(gpualloc)")
    lab.check_output("rm -r /run/gpualloc /var/lib/gpualloc", user="root")
    for _ in range(2):  # the second repair finds a ledger that parses
        output = lab.check_output("gpualloc --repair", user="root")
        assert f"unknown holder: PID {shell.pid} (alice, bash)" in output and "is valid" not in output
    lab.check_output(f"gpualloc --pid {shell.pid} --devices 0", user="root")
    assert "is valid, with 1 of 4 GPUs in use" in lab.check_output("gpualloc --repair", user="root")


def test_repair_without_ledger_adopts_unmarked_process(lab):
    lab.start(["sh", "-c", "echo; read x"], env={"CUDA_VISIBLE_DEVICES": "3"}).readline()
    lab.check_output("gpualloc --repair", user="root")
    assert lab.get_granted_gpus() == [3]
