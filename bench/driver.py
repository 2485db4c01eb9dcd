"""Measures calls against the fake driver, which has an H100's latencies. Run by `scripts/bench driver`."""
# mypy: allow-untyped-calls
import time

from reporting import build_timer_command, parse_costs, print_table
from support import fake_cards
from support.fake_driver import FakeDriver
from support.gpu_jobs import run_in_job, start_holder
from support.host import Host
from support.lab import Lab

GPUALLOC = "/usr/local/bin/gpualloc"
GPUFREE = "/usr/local/bin/gpufree"
REMOVE_HEALTH_CACHE = "/bin/rm -f /run/gpualloc/node1.health.0"
ROUND_COUNT = 100
STEP_COUNT = 24


def time_commands(lab: Lab, commands: dict[str, str]) -> dict[str, float]:
    """Returns the median milliseconds by label. Runs as root, which may remove the health cache."""
    timer_command = build_timer_command(ROUND_COUNT, commands)
    costs = parse_costs(lab.check_output(timer_command, user="root", timeout=600))
    return {label: cost.microseconds / 1000 for label, cost in costs.items()}


def measure_node(gpu_count: int, opens_serially: bool = False) -> dict[str, float]:
    with Host(cgroups=None) as host:
        driver = FakeDriver(host, fake_cards.make_nvswitch_cards(gpu_count), log_calls=False)
        driver.update(opens_serially=opens_serially)
        lab = Lab(host, None)
        milliseconds = time_commands(lab, {
            "`/bin/true`": "/bin/true",
            "`gpualloc`, health known": GPUALLOC,
            "-": GPUFREE,
            "`gpualloc -- true`, health known": f"{GPUALLOC} -- /bin/true"})
        milliseconds |= time_commands(lab, {
            "-remove": REMOVE_HEALTH_CACHE, "`gpualloc`, no health result": GPUALLOC, "-": GPUFREE})
        for card_index in range(gpu_count):
            driver.update(card_index, pids=[lab.start_holder("--devices", str(card_index)).pid])
        return milliseconds | time_commands(lab, {"`--status`, all GPUs busy": f"{GPUALLOC} --status"})


def benchmark_calls() -> None:
    columns = {"1 GPU": measure_node(1), "8 GPUs": measure_node(8),
               "8 GPUs, opened one at a time": measure_node(8, opens_serially=True)}
    print_table("Calls with an H100's latencies, ms", ["", *columns],
                [[label, *(f"{column[label]:.2f}" for column in columns.values())]
                 for label in columns["1 GPU"]])


def measure_step_seconds(command: str) -> float:
    """Starts without a health result, so the time includes at least one start of the driver."""
    with Host(cgroups=None) as host:
        driver = FakeDriver(host, fake_cards.make_nvswitch_cards(8), log_calls=False)
        Lab(host, None)
        job = start_holder(host, "-n", "8")
        driver.update(start_ms=1000)
        driver.expire_health()
        start_time = time.monotonic()
        job.send(f"for i in $(seq {STEP_COUNT}); do gpualloc -n 1 --wait -- {command} & done; wait\n")
        run_in_job(job, "echo")
        return time.monotonic() - start_time


def benchmark_steps() -> None:
    print_table(f"{STEP_COUNT} one-second steps on 8 GPUs, with a driver that takes 1 s to start",
                ["steps", "seconds"],
                [["succeed", f"{measure_step_seconds('sleep 1'):.1f}"],
                 ["fail", f"{measure_step_seconds('timeout 1 sleep 2'):.1f}"]])


if __name__ == "__main__":
    benchmark_calls()
    benchmark_steps()
