"""Measures time and peak memory of each command, as a whole setgid process. Run by `scripts/bench calls`."""
# mypy: allow-untyped-calls
import shlex
import statistics
from typing import Any, NamedTuple

from reporting import build_timer_command, parse_costs, print_table
from support import fake_cards
from support.fake_driver import FakeDriver
from support.host import Host, wait_until
from support.lab import Lab

GPUALLOC = "/usr/local/bin/gpualloc"
GPUFREE = "/usr/local/bin/gpufree"
HISTORY_LINE = "2027-01-01T00:00:00Z 2027-01-01T02:00:00Z epilog {uid} 0-1 1000000 {job_id} train .\n"
CONCURRENT_CALLER_COUNT = 500
UNRELATED_PROCESS_COUNT = 2000


class Scenario(NamedTuple):
    title: str
    cards: Any  # None: no driver
    job_count: int = 0
    step_count: int = 0
    round_count: int = 150


class RelativeCost(NamedTuple):
    time_ratio: float  # relative to /bin/true
    peak_mib: float


SCENARIOS = [
    Scenario("2 GPUs, no driver", None, job_count=1),
    Scenario("2 GPUs", fake_cards.make_pcie_cards(2), job_count=1),
    Scenario("16 GPUs, 8 jobs", fake_cards.make_nvswitch_cards(16), job_count=8),
    Scenario("26 slices, 100 steps", fake_cards.make_mig_cards(8, 8, 8, 2), step_count=100),
    Scenario("256 slices, 1,000 steps", fake_cards.make_mig_cards(*[8] * 32), step_count=1000,
             round_count=30),
]


def populate_ledger(lab: Lab, scenario: Scenario) -> None:
    """Starts the scenario's jobs and steps, after one call as root that creates the inventory cache."""
    lab.run_allocation(user="root")
    for _ in range(scenario.job_count):
        lab.start_holder(user="bob")
    if scenario.step_count:
        script = f"for i in $(seq {scenario.step_count}); do gpualloc -n 0.25 -- sleep inf & done; wait"
        lab.start(["gpualloc", "-n", str(scenario.step_count // 4), "--", "bash", "-c", script], user="bob")
        wait_until(lambda: lab.read_ledger().count("\nSTEP ") == scenario.step_count,
                   f"{scenario.step_count} steps", timeout=120)


def time_commands(lab: Lab, round_count: int, commands: dict[str, str]) -> dict[str, RelativeCost]:
    """Times `commands`, keyed by label, interleaved with the /bin/true to which they are compared."""
    timer_command = build_timer_command(round_count, {"true": "/bin/true", **commands})
    costs = parse_costs(lab.check_output(timer_command, timeout=600))
    true_microseconds = costs.pop("true").microseconds
    return {label: RelativeCost(cost.microseconds / true_microseconds, cost.peak_kib / 1024)
            for label, cost in costs.items()}


def measure_scenario(scenario: Scenario) -> dict[str, RelativeCost]:
    format_names = ["sh", "csh", "ordinal", "json", *(["uuid"] if scenario.cards else [])]
    # The commands of a group run in order in each round, and each round ends with the grant released.
    command_groups = [
        {
            "`gpualloc`": GPUALLOC,
            "`gpualloc`, repeated": GPUALLOC,
            "`--current`": f"{GPUALLOC} --current",
            "`--rank`": f"{GPUALLOC} --rank",
            "a step, `-n 1 -- true`": f"{GPUALLOC} -n 1 -- /bin/true",
            "`gpufree`": GPUFREE,
        },
        *({f"`--format {name}`": f"{GPUALLOC} --format {name}", "-": GPUFREE} for name in format_names),
        {"`-- true`": f"{GPUALLOC} -- /bin/true"},
        {f"`--status`, {name}": f"{GPUALLOC} --status --format {name}"
         for name in ("table", "json", "prometheus")},
    ]
    with Host(cgroups=None) as host:
        if scenario.cards:
            FakeDriver(host, scenario.cards, log_calls=False)
        lab = Lab(host, None if scenario.cards else "GPU=2")
        populate_ledger(lab, scenario)
        costs: dict[str, RelativeCost] = {}
        for commands in command_groups:
            costs |= time_commands(lab, scenario.round_count, commands)
        return costs


def benchmark_commands() -> None:
    def format_cost(cost: RelativeCost | None) -> str:
        return f"{cost.time_ratio:.1f} ({cost.peak_mib:.1f})" if cost else ""

    columns = [measure_scenario(scenario) for scenario in SCENARIOS]
    print_table("Each command: time as a multiple of /bin/true, and peak MiB",
                ["", *(scenario.title for scenario in SCENARIOS)],
                [[label, *(format_cost(costs.get(label)) for costs in columns)] for label in columns[-1]])


def measure_tracking_ratios(process_count: int) -> dict[str, float]:
    """Times alice's calls on a host where bob runs `process_count` processes without a grant."""
    # The timer is the shell that captures each list. Each group ends with the grant released.
    command_groups = [
        {"`gpualloc -- true`": f"{GPUALLOC} -- /bin/true"},
        {"printed list": GPUALLOC, "printed list, repeated": GPUALLOC, "`gpufree`": GPUFREE},
        {"-dead shell": f"/bin/sh -c 'list=$({GPUALLOC})'", "printed list, reaping a dead shell": GPUALLOC,
         "-": GPUFREE},
    ]
    with Host(cgroups=None) as host:
        # With one GPU, a call succeeds only if it has reaped the dead shell's grant.
        lab = Lab(host, "GPU=1")
        script = f"for i in $(seq {process_count}); do sleep inf & done; echo started; wait"
        lab.start(["sh", "-c", script], user="bob").readline(timeout=120)
        return {label: cost.time_ratio
                for commands in command_groups for label, cost in time_commands(lab, 300, commands).items()}


def benchmark_process_tracking() -> None:
    def format_goal(label: str) -> str:
        return "2.5" if label.startswith("printed list") else "4" if "true" in label else ""

    few, many = (measure_tracking_ratios(count) for count in (0, UNRELATED_PROCESS_COUNT))
    print_table("Process tracking, no driver: time as a multiple of /bin/true",
                ["", "few processes", f"{UNRELATED_PROCESS_COUNT:,} processes of another user", "goal"],
                [[label, f"{few[label]:.1f}", f"{many[label]:.1f}", format_goal(label)] for label in few])


def benchmark_history() -> None:
    rows = []
    for entry_count in (5_000, 50_000):
        with Host(cgroups=None) as host:
            lab = Lab(host)
            text = "".join(HISTORY_LINE.format(uid=2001 + index % 2, job_id=100_000 + index)
                           for index in range(entry_count // 2))
            for file_name in ("node1.history.1", "node1.history"):
                host.write(f"/var/lib/gpualloc/{file_name}", text, 0o660)
            commands = {name: f"{GPUALLOC} --history --format {name}" for name in ("table", "json")}
            costs = time_commands(lab, 30, commands).values()
            rows.append([f"{entry_count:,}",
                         *(f"{cost.time_ratio:.0f} ({cost.peak_mib:.1f})" for cost in costs)])
    print_table("--history: time as a multiple of /bin/true, and peak MiB", ["grants", "table", "json"], rows)


def measure_concurrent_seconds(command: str) -> float:
    """Returns the time for CONCURRENT_CALLER_COUNT copies of `command`, in which $0 is a live process."""
    with Host(cgroups=None) as host:
        lab = Lab(host)
        loop = f"for i in $(seq {CONCURRENT_CALLER_COUNT}); do {command} >/dev/null & done; wait"
        script = f"TIMEFORMAT=%R; time {{ {loop}; }}"
        seconds = float(lab.run(f"bash -c {shlex.quote(script)} $$; true").stderr)
        assert command == "/bin/true" or lab.read_ledger().count("\nJOBID ") == CONCURRENT_CALLER_COUNT
        return seconds


def benchmark_concurrent_callers() -> None:
    """Every grant outlives its caller, so each caller rewrites a longer ledger than the one before."""
    true_seconds, gpualloc_seconds = (
        statistics.median(measure_concurrent_seconds(command) for _ in range(5))
        for command in ("/bin/true", f"{GPUALLOC} -n 0.005 --job j$i --pid $0"))
    print_table(f"{CONCURRENT_CALLER_COUNT} concurrent callers, seconds", ["/bin/true", "gpualloc", "goal"],
                [[f"{true_seconds:.2f}", f"{gpualloc_seconds:.2f}", f"{2 * true_seconds + 0.5:.2f}"]])


if __name__ == "__main__":
    benchmark_commands()
    benchmark_process_tracking()
    benchmark_history()
    benchmark_concurrent_callers()
