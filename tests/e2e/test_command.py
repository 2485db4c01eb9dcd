"""`gpualloc -- CMD`: CMD inherits the GPUs and the caller's process state, but no gpualloc privilege."""
import signal

import pytest


def test_command_inherits_environment_but_not_setgid_group(lab):
    env = {
        "LD_LIBRARY_PATH": "/opt/lib",
        "TMPDIR": "/scratch",
        "MULTILINE": "a\nb='c'",
        "CUDA_VISIBLE_DEVICES": "3",
    }
    entries = lab.run(["gpualloc", "--", "env", "-0"], env=env).stdout.split("\0")
    assert {
        "LD_LIBRARY_PATH=/opt/lib",
        "TMPDIR=/scratch",
        "MULTILINE=a\nb='c'",
        "CUDA_DEVICE_ORDER=PCI_BUS_ID",
    } <= set(entries)
    assert [entry for entry in entries if entry.startswith("CUDA_VISIBLE")] == ["CUDA_VISIBLE_DEVICES=0"]
    assert lab.check_output("gpualloc -- grep ^Gid: /proc/self/status").split()[1:] == ["2001"] * 4


@pytest.mark.parametrize("shell_setup", ["", "trap '' XFSZ ALRM PIPE CHLD; umask 027; exec 7</dev/null;"])
def test_command_inherits_signals_descriptors_and_umask(lab, shell_setup):
    for command in ("grep -E '^(SigIgn|SigBlk|Umask)' /proc/self/status", "ls /proc/self/fd"):
        expected_output = lab.check_output(f"{shell_setup} exec {command}")
        assert lab.check_output(f"{shell_setup} exec gpualloc --wait -- {command}") == expected_output


def test_command_keeps_arguments_and_exit_status(lab):
    process = lab.start(["gpualloc", "--", "sh", "-c", "echo $1; exit 75", "sh", "--format"])
    assert process.wait().stdout == "--format\n" and process.returncode == 75
    holder = lab.start_holder("-n", "4")
    holder.kill(signal.SIGTERM)
    assert lab.host.wait_until(holder.poll) == -signal.SIGTERM
    assert lab.get_granted_gpus() == []


@pytest.mark.parametrize(
    "program, exit_code",
    [("no-such-program", 127), ("./absent", 127), ("", 127), ("/etc/passwd", 126), ("/etc", 126)],
)
def test_command_not_executable_fails_before_waiting(lab, program, exit_code):
    lab.start_holder("-n", "4", user="bob")
    ledger_before = lab.read_ledger()
    result = lab.run(["gpualloc", "--wait", "--", program])
    assert (result.returncode, result.stdout, lab.read_ledger()) == (exit_code, "", ledger_before)


def test_command_with_missing_interpreter_leaves_no_grant(lab):
    lab.host.write("/tmp/script", "#!/no/such/interpreter\n", 0o755)
    assert lab.run(["gpualloc", "--", "/tmp/script"]).returncode == 127
    assert lab.get_granted_gpus() == []


def test_command_with_rejected_request_does_not_run(lab):
    result = lab.run_allocation("-n", "5")
    assert (result.returncode, result.stdout) == (69, "")
