"""Measures the cost of the hooks on a real Grid Engine cell. Run by `scripts/bench cell`, as root.

bench/timer.cpp runs as a real job's hook. It alternates the measured commands with /bin/true and reports the
median time of each process. The GPUs come from the data file or from a fake /proc, except in one table.

With $GPUALLOC_OCS_ROOT, it only compares the hooks on that Open Cluster Scheduler with those on Debian's.
"""
# mypy: allow-untyped-calls
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from reporting import Cost, build_timer_command, parse_costs, print_table
from support import fake_cards
from support.cell import WRAPPER, Cell
from support.distribution import BINARY_DIR, IS_OCS
from support.fake_driver import FakeDriver
from support.host import DEFAULT_PATH, HOST_SOURCE_DIR, UnavailableError
from support.shepherd_wrapper import EXEC_SHEPHERD, WRAPPER_CONFIG, install_all_hooks, replace_wrapper

TRUE = "/bin/true"
PROLOG = "/usr/local/bin/gpualloc --prolog"
EPILOG = "/usr/local/bin/gpufree --epilog"
HOOK_COMMANDS = {"true": TRUE, "prolog": PROLOG, "epilog": EPILOG}
BASELINE_DIR = f"{HOST_SOURCE_DIR}/bench/baseline"
DATA_FILE_PATH = "/etc/gpualloc/default.data"
ARRAY_TASK_COUNT = 500
SENSOR_REPORT_COUNT = 100_000


def run_timer_as_prolog(cell: Cell, timer_command: str) -> dict[str, Cost]:
    script = f"#!/bin/sh\nexport PATH={BASELINE_DIR}:{DEFAULT_PATH}\nexec {timer_command}\n"
    cell.master.write("/usr/local/bin/timer-prolog", script, 0o755)
    cell.set_hooks("root@/usr/local/bin/timer-prolog", None)
    return parse_costs(cell.qsub("true", "-l gpu=1").wait())


def run_timer_as_wrapper(cell: Cell, timer_command: str) -> dict[str, Cost]:
    cell.set_hooks(None, None)
    replace_wrapper(cell.master, f"{timer_command} >/tmp/timer-output 2>&1; {EXEC_SHEPHERD}")
    cell.qsub("true", "-l gpu=1").wait()
    replace_wrapper(cell.master, EXEC_SHEPHERD)
    return parse_costs(cell.master.read("/tmp/timer-output"))


def compute_time_ratios(costs: dict[str, Cost]) -> dict[str, float]:
    """Returns each time as a multiple of the one labelled "true"."""
    return {label: cost.microseconds / costs["true"].microseconds for label, cost in costs.items()}


def benchmark_hooks_without_isolation(cell: Cell) -> None:
    costs = run_timer_as_prolog(cell, build_timer_command(1000, HOOK_COMMANDS))
    ratios = compute_time_ratios(costs)
    print_table("Prolog and epilog without device isolation (goal: 2.5 × and 5 MiB each)",
                ["", "ms", "× true", "MiB"],
                [[label, f"{cost.microseconds / 1000:.2f}", f"{ratios[label]:.2f}",
                  f"{cost.peak_kib / 1024:.1f}"] for label, cost in costs.items()])


def benchmark_hooks_with_driver(cell: Cell) -> None:
    """The usage file makes each epilog see a job that succeeded, which keeps the cached health."""
    cell.master.write(DATA_FILE_PATH, "FENCE=no")
    timer_command = build_timer_command(200, HOOK_COMMANDS)
    costs = run_timer_as_prolog(
        cell, "sh -c 'cd \"$SGE_JOB_SPOOL_DIR\"; echo exit_status=0 >usage; chown --reference=. usage; "
              f"exec \"$@\"' sh {timer_command}")
    print_table("Prolog and epilog with an H100's latencies and known health (goal: 2.5 ×)", ["", "× true"],
                [[label, f"{ratio:.2f}"] for label, ratio in compute_time_ratios(costs).items()])


def benchmark_hooks_against_baseline(cell: Cell) -> None:
    baseline_prolog, baseline_epilog = f"{BASELINE_DIR}/prolog", f"{BASELINE_DIR}/epilog"
    hook_pairs = {
        "gpualloc": (PROLOG, EPILOG),
        "baseline, qstat binary": (f"{baseline_prolog} {BINARY_DIR}/qstat", baseline_epilog),
        "baseline, Debian's qstat script": (f"{baseline_prolog} /usr/bin/qstat", baseline_epilog)}
    # An unreported /bin/true warms the caches that the scripts evict, before the measured one.
    commands = {"-": TRUE, "true": TRUE}
    for name, (prolog, epilog) in hook_pairs.items():
        commands |= {f"{name} prolog": prolog, f"{name} epilog": epilog}
    costs = run_timer_as_prolog(cell, build_timer_command(40, commands))
    totals = {name: costs[f"{name} prolog"].microseconds + costs[f"{name} epilog"].microseconds
              for name in hook_pairs}
    print_table("Prolog plus epilog, compared with typical site scripts", ["", "ms", "× true", "× gpualloc"],
                [[name, f"{total / 1000:.1f}", f"{total / costs['true'].microseconds:.1f}",
                  f"{total / totals['gpualloc']:.1f}"] for name, total in totals.items()])


def measure_all_hooks(cell: Cell, fence_value: str) -> list[float]:
    """Returns, as multiples of /bin/true: wrapper, prolog, epilog, all three, and wrapper plus epilog."""
    # Moving a process between cgroups is much cheaper right after another move, so each call follows a pause.
    round_count, pause_seconds = 21, 0.08
    wrapper_commands = {"true": TRUE, "wrapper": f"/usr/local/bin/gpualloc --shepherd -- {TRUE}"}
    cell.master.write(DATA_FILE_PATH, f"NVML=none FENCE={fence_value}")
    hook_ratios = compute_time_ratios(
        run_timer_as_prolog(cell, build_timer_command(round_count, HOOK_COMMANDS, pause_seconds)))
    wrapper_ratios = compute_time_ratios(
        run_timer_as_wrapper(cell, build_timer_command(round_count, wrapper_commands, pause_seconds)))
    wrapper = wrapper_ratios["wrapper"] - 1  # excludes the /bin/true that it executes as the shepherd
    prolog, epilog = hook_ratios["prolog"], hook_ratios["epilog"]
    return [wrapper, prolog, epilog, wrapper + prolog + epilog, wrapper + epilog]


def measure_isolation_rows(cell: Cell, cgroup_version: str) -> list[list[str]]:
    isolated, not_isolated = measure_all_hooks(cell, "yes"), measure_all_hooks(cell, "no")
    kernel_overhead = [with_cgroup - without for with_cgroup, without in zip(isolated, not_isolated)]
    rows = {"FENCE=yes": isolated, "FENCE=no": not_isolated, "kernel overhead": kernel_overhead}
    return [[f"{cgroup_version}, {name}", *(f"{ratio:.1f}" for ratio in ratios)]
            for name, ratios in rows.items()]


def read_cpu_seconds(cell: Cell) -> float:
    """Returns the CPU time of both hosts, from usage_usec, the first field of cpu.stat."""
    return sum(int(Path(host.cgroups["v2"], "cpu.stat").read_text().split()[1]) for host in cell.hosts) / 1e6


def measure_array_job(cell: Cell, has_hooks: bool) -> tuple[float, float]:
    """Returns the wall time and the cell's CPU time for one array job, in seconds."""
    if has_hooks:
        cell.set_wrapper(WRAPPER)
        cell.set_hooks()
    else:
        # gpualloc's wrapper bypasses Debian's slow shepherd script, so the reference run does too.
        cell.set_wrapper(f"{BINARY_DIR}/sge_shepherd")
        cell.set_hooks(None, None)
    start_time, start_cpu_seconds = time.monotonic(), read_cpu_seconds(cell)
    cell.master.check_output(["qsub", "-sync", "y", "-b", "y", "-o", "/dev/null", "-j", "y", "-l", "gpu=1",
                              "-t", f"1-{ARRAY_TASK_COUNT}", TRUE], user="alice", timeout=200)
    result = (time.monotonic() - start_time, read_cpu_seconds(cell) - start_cpu_seconds)
    cell.wait_for_qmaster(lambda: not cell.get_job_states(), "the array job to finish")
    return result


def benchmark_array_job(cell: Cell) -> None:
    cell.install("NVML=none")
    wall_times: dict[bool, list[float]] = {False: [], True: []}
    cpu_times: dict[bool, list[float]] = {False: [], True: []}
    for has_hooks in (False, True, True, False) * 2:  # this order cancels a linear drift
        wall_seconds, cpu_seconds = measure_array_job(cell, has_hooks)
        wall_times[has_hooks].append(wall_seconds)
        cpu_times[has_hooks].append(cpu_seconds)
    rows = [[name, ", ".join(f"{seconds:.1f}" for seconds in wall_times[has_hooks]),
             f"{statistics.mean(wall_times[has_hooks]) / statistics.mean(wall_times[False]):.3f}",
             f"{statistics.mean(cpu_times[has_hooks]) * 1000 / ARRAY_TASK_COUNT:.1f}"]
            for has_hooks, name in ((False, "no hooks"), (True, "all hooks, FENCE=yes"))]
    print_table(f"Array of {ARRAY_TASK_COUNT} × {TRUE} on 32 slots, scheduled every second (goal: within 5%)",
                ["", "s per run", "ratio", "cell CPU ms per job"], rows)


def benchmark_load_sensor(cell: Cell) -> None:
    rows = []
    command = "/bin/sh -c 'exec gpualloc --load-sensor </tmp/requests >/tmp/reports'"
    for report_count, library in ((100, "none"), (SENSOR_REPORT_COUNT, "none"), (2000, "fake")):
        cell.master.write(DATA_FILE_PATH, "NVML=none" if library == "none" else "")
        cell.master.write("/tmp/requests", "\n" * report_count)
        timer_output = cell.master.check_output(build_timer_command(1, {"sensor": command}), timeout=200)
        cost = parse_costs(timer_output)["sensor"]
        assert cell.master.read("/tmp/reports") == "begin\nnode1:gpu:4\nend\n" * report_count
        rows.append([f"{report_count:,}", library, f"{cost.peak_kib / 1024:.1f}",
                     f"{cost.microseconds / report_count:.0f}"])
    print_table("Load sensor (goal: 5 MiB)", ["reports", "library", "peak MiB", "µs per report"], rows)


def measure_scheduler_hook_costs() -> list[float]:
    """Returns measure_all_hooks without device isolation, whose kernel cost would hide a difference."""
    with Cell(config=WRAPPER_CONFIG, cgroups="v2") as cell:
        install_all_hooks(cell)
        replace_wrapper(cell.master, EXEC_SHEPHERD)
        FakeDriver(cell.master, log_calls=False)
        return measure_all_hooks(cell, "no")


def benchmark_open_cluster_scheduler() -> None:
    # The scheduler is selected at import time, so the reference run needs its own process.
    reference_ratios = json.loads(subprocess.check_output([sys.executable, __file__, "--hook-costs"],
                                                          env={**os.environ, "GPUALLOC_OCS_ROOT": ""}))
    ratios = measure_scheduler_hook_costs()
    rows = {"Son of Grid Engine": reference_ratios, "Open Cluster Scheduler": ratios,
            "ratio": [ratio / reference for ratio, reference in zip(ratios, reference_ratios)]}
    print_table("Hooks by scheduler, as multiples of /bin/true (goal: a ratio of 1.5)",
                ["", "wrapper", "prolog", "epilog", "all three", "wrapper and epilog"],
                [[name, *(f"{value:.2f}" for value in values)] for name, values in rows.items()])


def benchmark_grid_engine() -> None:
    isolation_rows = []
    for cgroup_version in ("v1", "v2"):
        with Cell(config=WRAPPER_CONFIG, cgroups=cgroup_version) as cell:
            install_all_hooks(cell)
            replace_wrapper(cell.master, EXEC_SHEPHERD)
            if cgroup_version == "v1":
                benchmark_hooks_without_isolation(cell)
                benchmark_hooks_against_baseline(cell)
            FakeDriver(cell.master, log_calls=False)
            isolation_rows += measure_isolation_rows(cell, cgroup_version)
            if cgroup_version == "v2":
                benchmark_load_sensor(cell)
            else:
                benchmark_hooks_with_driver(cell)
    print_table("Hooks with device isolation (FENCE), as multiples of /bin/true (goal: 12 for all three)",
                ["cgroup", "wrapper", "prolog", "epilog", "all three", "wrapper and epilog"], isolation_rows)
    print("Here both wrapper and prolog allocate and create the cgroup. In a real job only one does.\n")
    with Cell(cgroups="v2") as cell:
        install_all_hooks(cell)
        for host in cell.hosts:
            FakeDriver(host, fake_cards.make_pcie_cards(16), log_calls=False)
        benchmark_array_job(cell)


if __name__ == "__main__":
    try:
        if sys.argv[1:] == ["--hook-costs"]:
            print(json.dumps(measure_scheduler_hook_costs()))
        elif IS_OCS:
            benchmark_open_cluster_scheduler()
        else:
            benchmark_grid_engine()
    except UnavailableError as error:
        sys.exit(f"scripts/bench cell: {error}")
