"""Grant ownership when processes are reparented or PIDs wrap around."""

# Runs its arguments in a new session as a child subreaper (prctl 36). Prints a line when it has reaped every
# descendant, then blocks on stdin.
SUBREAPER = """
import ctypes, os, subprocess, sys
ctypes.CDLL(None).prctl(36, 1)
subprocess.run(sys.argv[1:], start_new_session=True)
try:
    while True:
        os.wait()
except ChildProcessError:
    print("all ended", flush=True)
sys.stdin.read()
"""


def test_holder_lookup_after_shell_exits_rejects_subreaper(host):
    host.install("GPU=1")
    script = "(while kill -0 $$ 2>/dev/null; do sleep 0.01; done; exec gpualloc) &"
    subreaper = host.start(["python3", "-c", SUBREAPER, "bash", "-c", script], "alice")
    assert [subreaper.readline(), subreaper.readline()] == ["-1", "all ended"]
    assert "no process can hold the GPUs" in subreaper.stderr
    assert host.check_output("gpualloc; exit", user="bob") == "0"


def test_grant_with_continuously_forking_job_is_kept(host):
    host.install("GPU=1")
    fork_loop = "import os\nprint('running', flush=True)\nwhile True:\n    os.fork() and os._exit(0)"
    job = host.start(["gpualloc", "--", "python3", "-S", "-c", fork_loop], "alice")
    assert job.readline() == "running"
    device_lists = host.check_output("for n in {1..300}; do gpualloc; done; true", user="bob", timeout=120)
    assert set(device_lists.split()) == {"-1"}


def test_repeated_allocation_across_pid_wraparound_gets_distinct_gpus(host):
    """Start times have a resolution of one clock tick, so gpualloc orders processes within a tick by PID."""
    host.install("GPU=2")
    pid_max = int(host.read("/proc/sys/kernel/pid_max"))
    for pids_before_wraparound in (1, 2) * 5:
        shell = host.start("echo ready; read; gpualloc; sleep infinity & gpualloc; kill -9 $!; wait; exit")
        assert shell.readline() == "ready"
        # Setting ns_last_pid breaks PID order and reuses the previous iteration's PIDs. The shell and those
        # processes must therefore have an earlier start time than the processes that follow.
        host.wait_for_next_tick()
        host.write("/proc/sys/kernel/ns_last_pid", str(pid_max - 1 - pids_before_wraparound))
        result = shell.wait()
        assert (result.returncode, result.stdout.split()) == (0, ["ready", "0", "1"]), result.stderr
