"""Measures the handoff latency of --wait and the cost of idle waiters, proxies and supervisors.

Run by `scripts/bench waiting`.
Needs root: the script creates a temporary host and runs itself there, as alice, with the argument in-host.
"""
# mypy: allow-untyped-calls
import os
import random
import re
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from reporting import print_table
from support.host import HOST_BUILD_DIR, HOST_SOURCE_DIR, Host

PRINT_PID_AND_BLOCK = ["sh", "-c", "echo $$; exec cat"]  # exits at the end of its stdin
# For each method: the command prefix that holds the resource, and a command that prints a line once it is
# free.
WAIT_METHODS = {
    "`gpualloc --wait`": (["gpualloc", "-n", "8", "--"], ["gpualloc", "--wait", "--", "/bin/echo"]),
    "`flock -n` every 0.1 s": (
        ["flock", "-F", "lock"],
        ["sh", "-c", "until flock -n -F lock /bin/echo; do sleep 0.1; done"],
    ),
    "task-spooler": (["tsp", "-nf"], ["tsp", "-nf", "/bin/echo"]),
    "blocking `flock` (lower bound)": (["flock", "-F", "lock"], ["flock", "-F", "lock", "/bin/echo"]),
}
WAITER_COUNT = 1000
IDLE_SECONDS = 60
SUPERVISOR_IDLE_SECONDS = 10

# Ends a holder, given the process that was started and the PID of its command.
Terminator = Callable[[subprocess.Popen[bytes], int], None]


def close_stdin(holder: subprocess.Popen[bytes], _command_pid: int) -> None:
    assert holder.stdin
    holder.stdin.close()


def kill_command(_holder: subprocess.Popen[bytes], command_pid: int) -> None:
    os.kill(command_pid, signal.SIGKILL)


def kill_proxy(holder: subprocess.Popen[bytes], _command_pid: int) -> None:
    holder.kill()


def measure_handoff_ms(holder_prefix: list[str], waiter_command: list[str],
                       terminate: Terminator = kill_command) -> float:
    """Returns the time from ending the holder to the first output of the waiter's command."""
    with subprocess.Popen([*holder_prefix, *PRINT_PID_AND_BLOCK], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as holder:
        assert holder.stdout
        holder_pid = int(holder.stdout.readline())
        with subprocess.Popen(waiter_command, stdout=subprocess.PIPE) as waiter:
            assert waiter.stdout
            # Lets the waiter block. The random part samples every phase of a polling method's interval.
            time.sleep(0.05 + random.random() * 0.1)
            start_time = time.perf_counter()
            terminate(holder, holder_pid)
            assert waiter.stdout.readline() == b"\n"
            return (time.perf_counter() - start_time) * 1000


def benchmark_handoff_latency() -> None:
    rounds = [[measure_handoff_ms(*commands) for commands in WAIT_METHODS.values()] for _ in range(60)]
    rows = [[name, f"{statistics.median(samples):.2f}"] for name, samples in zip(WAIT_METHODS, zip(*rounds))]
    print_table("Latency from holder exit to the waiter's command", ["", "median ms"], rows)


def benchmark_handoff_by_cause() -> None:
    terminators: dict[str, Terminator] = {
        "normal exit": close_stdin, "SIGKILL to CMD": kill_command, "SIGKILL to the proxy": kill_proxy}
    rounds = [[measure_handoff_ms(*WAIT_METHODS["`gpualloc --wait`"], terminate)
               for terminate in terminators.values()] for _ in range(60)]
    rows = [[name, f"{statistics.median(samples):.2f}", f"{statistics.quantiles(samples, n=10)[-1]:.2f}", "5"]
            for name, samples in zip(terminators, zip(*rounds))]
    print_table("Latency of --wait, by cause of exit", ["", "median ms", "90th percentile", "goal"], rows)


def benchmark_idle_supervisors(host: Host) -> None:
    """Reads /proc as root, because the owner cannot read the memory map of a setgid process."""
    def sum_fields(pid: int, file_name: str, name_pattern: str) -> int:
        text = host.read(f"/proc/{pid}/{file_name}")
        return sum(int(value) for value in re.findall(rf"^{name_pattern}:\s+(\d+)", text, re.MULTILINE))

    def count_context_switches(pid: int) -> int:
        return sum_fields(pid, "status", r"\w+_ctxt_switches")

    proxy = host.start(["gpualloc", "--", "sh", "-c", "echo $PPID; exec cat"], user="alice")
    launcher = ["gpualloc", "--", "sh", "-c", "echo $PPID; setsid sleep inf </dev/null >/dev/null 2>&1 &"]
    pids = {"proxy": proxy.pid, "supervisor": int(proxy.readline()),
            "supervisor of a daemon": int(host.check_output(launcher, user="alice"))}
    time.sleep(1)  # excludes start-up from the measurement
    switch_counts = {pid: count_context_switches(pid) for pid in pids.values()}
    time.sleep(SUPERVISOR_IDLE_SECONDS)
    rows = [[name, f"{sum_fields(pid, 'smaps_rollup', 'Private_(?:Clean|Dirty)') / 1024:.2f}",
             str(count_context_switches(pid) - switch_counts[pid])] for name, pid in pids.items()]
    print_table("Idle processes of `gpualloc -- CMD`",
                ["", "private MiB", f"wake-ups in {SUPERVISOR_IDLE_SECONDS} s"], [*rows, ["goal", "2", "0"]])


def benchmark_utilisation() -> None:
    task_count, task_seconds, gpu_count = 2000, 0.05, 8

    def measure_utilisation(runner: str) -> str:
        start_time = time.perf_counter()
        subprocess.run(f"yes {task_seconds} | head -{task_count} | {runner} sleep", shell=True, check=True)
        return f"{task_count * task_seconds / gpu_count / (time.perf_counter() - start_time):.1%}"

    runners = {"as steps, 16 at a time": "gpualloc -n 8 -- xargs -P 16 -n 1 gpualloc -n 1 --wait --",
               "`xargs -P 8` alone (upper bound)": "xargs -P 8 -n 1"}
    print_table("2,000 tasks of 50 ms on 8 GPUs", ["", "utilisation"],
                [[name, measure_utilisation(runner)] for name, runner in runners.items()])


def read_status_field(pid: int, name: str) -> int:
    return int(re.findall(rf"^{name}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)[0])


def read_cpu_seconds(pids: list[int]) -> float:
    return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in pids) / 1e9


def benchmark_idle_waiters() -> None:
    command = ["gpualloc", "-n", "8", "--wait", "--"]
    holder = subprocess.Popen([*command, *PRINT_PID_AND_BLOCK], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert holder.stdout
    holder.stdout.readline()
    pids = [subprocess.Popen([*command, "sleep", "inf"]).pid for _ in range(WAITER_COUNT)]
    while subprocess.check_output(["gpualloc", "--status"]).count(b" for 8 GPUs") < WAITER_COUNT:
        time.sleep(0.5)
    time.sleep(1)  # excludes the start-up of the last waiters from the measurement
    start_cpu_seconds = read_cpu_seconds(pids)
    time.sleep(IDLE_SECONDS)
    cpu_load = (read_cpu_seconds(pids) - start_cpu_seconds) / IDLE_SECONDS
    peak_kib = max(read_status_field(pid, "VmHWM") for pid in pids)

    switch_counts = {pid: read_status_field(pid, "voluntary_ctxt_switches") for pid in pids}
    holder.kill()
    time.sleep(0.1)
    woken_count = sum(read_status_field(pid, "voluntary_ctxt_switches") > switch_counts[pid] for pid in pids)
    print_table(f"{WAITER_COUNT:,} idle waiters",
                [f"total CPU over {IDLE_SECONDS} s", "maximum peak memory", "woken within 0.1 s of release"],
                [[f"{cpu_load:.2%} of a core", f"{peak_kib / 1024:.1f} MiB", str(woken_count)]])


def main() -> None:
    if sys.argv[1:] == ["in-host"]:
        benchmark_handoff_latency()
        benchmark_handoff_by_cause()
        benchmark_utilisation()
        benchmark_idle_waiters()
        sys.stdout.flush()
        os._exit(0)  # closing the host kills the remaining waiters
    with Host(cgroups=None) as host:
        host.install("GPU=8")
        benchmark_idle_supervisors(host)
    with Host(cgroups=None) as host:
        host.install("GPU=8")
        env = {"PYTHONPATH": f"{HOST_SOURCE_DIR}/tests", "GPUALLOC_BUILD": HOST_BUILD_DIR}
        print(host.check_output(["/usr/bin/python3", f"{HOST_SOURCE_DIR}/bench/waiting.py", "in-host"],
                                user="alice", timeout=600, env=env))


if __name__ == "__main__":
    main()
