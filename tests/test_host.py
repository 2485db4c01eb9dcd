"""Isolation and process control of the test Host, in which the other tests run as root."""
import os
import signal
from pathlib import Path

import pytest

from support.host import HOST_BUILD_DIR, HOST_SOURCE_DIR, SOURCE_DIR, Host


def test_host_write_does_not_reach_machine(host):
    directories = ("/etc", "/var/lib", "/run", "/tmp", "/usr/local/bin", "/dev", HOST_SOURCE_DIR, SOURCE_DIR)
    for directory in directories:
        host.write(f"{directory}/written-in-a-host", "text")
        assert not Path(directory, "written-in-a-host").exists()
    assert not (SOURCE_DIR / "written-in-a-host").exists()
    assert "Read-only" in host.run("touch /usr/written-in-a-host").stderr
    assert not host.exists("/dev/log")


def test_host_run_as_user_has_home_environment_and_build(host):
    result = host.run(f"id -un; pwd; hostname; echo $X >/dev/stderr; cd {HOST_BUILD_DIR} && exit 3",
                      user="alice", env={"X": "a b"})
    assert (result.returncode, result.stdout, result.stderr) == (3, "alice\n/home/alice\nnode1\n", "a b\n")


def test_host_start_controls_process_and_reaps_orphans(host):
    process = host.start(["cat"], user="bob")
    process.send("one\n")
    assert process.readline() == "one"
    process.kill()
    assert process.wait().returncode == -signal.SIGKILL
    orphan_pid = int(host.check_output("sleep 100 & echo $!"))
    host.kill(orphan_pid)
    host.wait_until(lambda: host.get_process_state(orphan_pid) is None)


@pytest.mark.parametrize("cgroups, expected_types", [("v1", ["cgroup"]), ("v2", ["cgroup2"]), (None, [])])
def test_host_cgroups_option_mounts_only_selected_version(make_host, cgroups, expected_types):
    mount_table = make_host(cgroups=cgroups).read("/proc/mounts")
    mounted_types = [line.split()[2] for line in mount_table.splitlines()]
    assert [name for name in mounted_types if name.startswith("cgroup")] == expected_types


def test_host_close_kills_processes_and_removes_cgroups(host):
    with Host("node2", cgroups="v2") as second_host:
        second_host.check_output("cd /sys/fs/cgroup; mkdir -p a/b; echo $$ >a/b/cgroup.procs; sleep 100 &")
        sleep_pid = Path(second_host.cgroups["v2"], "a/b/cgroup.procs").read_text().strip()
        assert os.path.exists(f"/proc/{sleep_pid}")
    assert not os.path.exists(second_host.cgroups["v2"])
    assert not os.path.exists(f"/proc/{sleep_pid}")
