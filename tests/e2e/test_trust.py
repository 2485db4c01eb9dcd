"""Protection between users: one user cannot free, forge, block or corrupt another user's grant."""
import re
import signal

import pytest

from support.host import HOST_BUILD_DIR
from support.lab import LEDGER_PATH, PRINT_DEVICES, PRINT_DEVICES_AND_BLOCK, Lab, parse_job_gpus


def test_grant_under_strict_umask_is_visible_to_others_but_protected(lab):
    first = lab.start("umask 077; exec gpualloc --job mine -- sh -c 'umask; exec cat'")
    assert first.readline() == "0077"
    assert lab.run_allocation(user="bob").stdout == "1\n"
    assert re.search(r"^0 +mine.* alice ", lab.check_output("gpualloc --status", user="bob"), re.MULTILINE)
    assert lab.run("gpufree --job mine", user="bob").returncode == 77
    assert lab.run(f"gpufree --pid {first.pid}", user="bob").returncode == 77
    assert lab.run(f"gpualloc --pid {first.pid}", user="bob").returncode == 77
    assert lab.get_granted_gpus() == [0]


def test_shared_dir_under_strict_umask_stays_usable(lab):
    lab.host.mkdir("/tmp/d", 0o777)
    lab.host.write("/tmp/d/default.data", "GPU=4")
    lab.start("umask 077; exec gpualloc --dir /tmp/d --job mine -- sh -c 'echo; exec cat'").readline()
    assert lab.run_allocation("--dir", "/tmp/d", user="bob").stdout == "1\n"
    assert lab.run("gpufree --dir /tmp/d --job mine", user="bob").returncode == 77


def test_shared_dir_with_sticky_bit_reports_cause(lab):
    lab.host.mkdir("/tmp/d", 0o1777)
    lab.host.write("/tmp/d/default.data", "GPU=4")
    lab.start_holder("--dir", "/tmp/d")
    result = lab.run_allocation("--dir", "/tmp/d", user="bob")
    assert result.returncode == 74 and "chmod -t /tmp/d" in result.stderr


def test_state_files_are_inaccessible_to_their_owner(lab):
    lab.start_holder()
    assert lab.host.stat(LEDGER_PATH).st_uid == 2001
    for command in (
        f"echo >>{LEDGER_PATH}",
        f"flock {LEDGER_PATH}.lock true",
        f"rm {LEDGER_PATH}",
        "gpualloc --dir /run/gpualloc -- true",
    ):
        assert "Permission denied" in lab.run(command).stderr, command


@pytest.mark.parametrize("options", ["--drain 0 --reason mine", "--resume 0", "--repair"])
def test_admin_command_as_user_exits_77(lab, options):
    assert lab.run(f"gpualloc {options}").returncode == 77


def test_allocate_as_user_with_hooks_enabled_exits_77(host):
    lab = Lab(host, "GPU=4 HOOKS=yes")
    result = lab.run_allocation()
    assert result.returncode == 77 and "qsub -l gpu=N" in result.stderr
    assert lab.run_allocation(user="root").stdout == "0\n"


def test_missing_state_directories_are_created_only_by_root(lab):
    lab.host.remove("/run/gpualloc")
    lab.host.remove("/var/lib/gpualloc")
    result = lab.run_allocation()
    assert result.returncode == 74 and "--setup as root" in result.stderr
    lab.check_output("umask 077; gpualloc -- true", user="root")
    assert lab.run_allocation().stdout == "0\n"


def test_other_user_grant_on_common_ancestor_is_not_parent(lab):
    as_user = "setpriv --clear-groups --reuid {0} --regid {0}"
    script = f"""{as_user.format(2001)} gpualloc >/dev/null
        {as_user.format(2002)} gpualloc -- {' '.join(PRINT_DEVICES)}; true"""
    assert lab.check_output(script, user="root") == "1"


def test_holder_hidden_by_hidepid_keeps_grant(lab):
    lab.check_output("mount -o remount,hidepid=2 /proc", user="root")
    holder = lab.start_holder("-n", "2")
    orphan_pid = lab.check_output("X=$(gpualloc); set -m; sleep 600 >/dev/null 2>&1 & echo $!")
    assert lab.run(f"test -e /proc/{holder.pid}", user="bob").returncode == 1
    assert lab.run_allocation(user="bob").stdout == "3\n"
    holder.wait()
    lab.host.kill(int(orphan_pid))
    lab.wait_for_exit(orphan_pid)
    assert lab.run_allocation("-n", "4", user="bob").returncode == 0


@pytest.mark.parametrize("mount_option", ["--mount-proc", ""])
def test_allocate_from_other_pid_namespace_exits_77(lab, mount_option):
    lab.start_holder("-n", "2")
    ledger_before = lab.read_ledger()
    result = lab.run(f"unshare --pid --fork {mount_option} gpualloc -- true", user="root")
    assert result.returncode == 77 and "PID namespace" in result.stderr
    assert lab.read_ledger() == ledger_before


@pytest.mark.parametrize("calls_after_lock", [0, 4, 8, 12, 16, "rename"])
@pytest.mark.parametrize("signal_number", [signal.SIGSTOP, signal.SIGKILL])
def test_caller_stopped_or_killed_during_update_preserves_other_grants(lab, calls_after_lock, signal_number):
    first = lab.start_holder()
    interrupted = lab.start(
        [f"{HOST_BUILD_DIR}/tests/interrupt", calls_after_lock, int(signal_number),
         "gpualloc", "--", *PRINT_DEVICES_AND_BLOCK],
        user="root",
    )
    pid = int(interrupted.readline())
    second = lab.start_holder(user="bob")
    assert (first.gpus, second.gpus) == ("0", "1")
    if signal_number == signal.SIGSTOP:
        interrupted.send("\n")
        assert interrupted.readline() == "2"
        assert f"sh-{pid}" in parse_job_gpus(lab.read_ledger())
    assert {f"sh-{first.pid}", f"sh-{second.pid}"} <= set(parse_job_gpus(lab.read_ledger()))
    assert not [name for name in lab.host.listdir("/run/gpualloc") if ".new." in name]


def test_allocate_on_full_disk_preserves_ledger(lab):
    lab.check_output("mount -t tmpfs -o size=64k,mode=2770,gid=2900 none /run/gpualloc", user="root")
    lab.start_holder()
    ledger_before = lab.read_ledger()
    lab.run("cat /dev/zero >/run/gpualloc/filler", user="root")
    result = lab.run("X=$(gpualloc); echo $? $X", user="bob")
    assert result.stdout == "74 -1\n" and "No space left" in result.stderr
    assert lab.read_ledger() == ledger_before and lab.get_granted_gpus() == [0]


@pytest.mark.parametrize("shell_setup", ["ulimit -f 0", "ulimit -n 5", "exec >&- 2>&- <&-"])
def test_caller_rlimits_and_closed_streams_preserve_ledger(lab, shell_setup):
    holder = lab.start_holder(user="bob")
    assert lab.run(f"{shell_setup}; exec gpualloc -v -n 2 --pid $$").returncode in (0, 64, 74, 77)
    assert [grant["id"] for grant in lab.get_status()["grants"]] == [f"sh-{holder.pid}"]


def test_unwritable_history_does_not_fail_allocation(lab):
    lab.host.mkdir("/var/lib/gpualloc/node1.history")
    result = lab.run("X=$(gpualloc) && gpufree && gpualloc -n 4 -- true")
    assert (result.returncode, result.stderr) == (0, "")


def test_state_files_in_read_only_dir_are_not_writable_by_others(lab):
    lab.host.write("/tmp/d/default.data", "GPU=4")
    lab.check_output("X=$(gpualloc --dir /tmp/d); gpufree --dir /tmp/d", user="root")
    assert lab.check_output("find /tmp/d -name 'node1.*' -writable") == ""
    assert "4 of 4 GPUs free" in lab.check_output("gpualloc --dir /tmp/d --status")


def test_nvml_key_in_other_user_data_file_is_rejected(lab):
    lab.host.mkdir("/tmp/d", 0o777)
    lab.check_output("echo GPU=4 NVML=/home/bob/lib.so >/tmp/d/node1.data", user="bob")
    result = lab.run_allocation("--dir", "/tmp/d")
    assert result.returncode == 78 and "names a library" in result.stderr
    assert "cannot use /home/bob/lib.so" in lab.run_allocation("--dir", "/tmp/d", user="bob").stderr
