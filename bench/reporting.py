"""Builds command lines for bench/timer.cpp, parses its output, and prints result tables as Markdown."""
import shlex
from typing import NamedTuple

from support.host import HOST_BUILD_DIR

TIMER_PATH = f"{HOST_BUILD_DIR}/tests/timer"


class Cost(NamedTuple):
    microseconds: float  # median wall time
    peak_kib: int


def print_table(title: str, header: list[str], rows: list[list[str]]) -> None:
    print(f"### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def build_timer_command(round_count: int, commands: dict[str, str], pause_seconds: float = 0) -> str:
    """Returns a shell command that times `commands`, keyed by label, in turn.

    The timer omits commands labelled "-" from its output. `pause_seconds` elapse before each command.
    """
    pause = f"- /bin/sleep {pause_seconds} ';' " if pause_seconds else ""
    arguments = " ';' ".join(f"{pause}{shlex.quote(label)} {command}" for label, command in commands.items())
    return f"{TIMER_PATH} {round_count} {arguments}"


def parse_costs(timer_output: str) -> dict[str, Cost]:
    rows = [line.split("\t") for line in timer_output.splitlines()]
    assert rows and all(len(row) == 3 for row in rows), timer_output
    return {label: Cost(float(microseconds), int(peak_kib)) for label, microseconds, peak_kib in rows}
