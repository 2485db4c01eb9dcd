"""--status and --history in each format, including the escaping of user-supplied text."""
import json
import re

import pytest

from support.fake_cards import make_pcie_cards
from support.fake_driver import FakeDriver
from support.lab import Lab

SPECIAL_CHARACTERS = 'a "b" \\ $(c)\n\x1b[31m\x9b\u202e\udcff'


def run_on_terminal(lab, command, **env):
    output = lab.check_output(["script", "-qec", command, "/dev/null"], env={"TERM": "xterm", **env})
    return output.replace("\r", "")


@pytest.fixture
def busy_lab(host):
    """A node with held, shared, stray and drained GPUs and a waiter. Names contain control characters."""
    driver = FakeDriver(host, make_pcie_cards(model="NVIDIA RTX PRO 6000 Blackwell Server Edition"))
    lab = Lab(host, None)
    job = lab.start_holder("--job", SPECIAL_CHARACTERS + "x" * 30)
    lab.start_holder("-n", "0.5", "--", "gpualloc", "-n", "0.25", user="bob")
    host.write('/tmp/c\n\x1b[2J"', host.read_bytes("/bin/cat"), 0o755)
    stray = lab.start(['/tmp/c\n\x1b[2J"'], user="bob")
    long_reason = SPECIAL_CHARACTERS + " and so on" * 20
    lab.check_output(["gpualloc", "--drain", "3", "--reason", long_reason], user="root")
    driver.update(0, pids=[job.pid], utilisation=63, used_mib=12288)
    driver.update(2, pids=[stray.pid])
    lab.start_waiter("-n", "2")
    return lab


def test_status_table_shows_gpu_job_user_and_age(lab):
    lab.start_holder("-n", "2", "--job", "train")
    assert re.fullmatch(
        r"node1: 2 of 4 GPUs free\nGPU  JOB +USER +SINCE\n0    train sh  alice  \d+s ago\n"
        r"1    train sh  alice  \d+s ago\n2    free\n3    free",
        lab.check_output("gpualloc --status"),
    )


def test_status_on_pipe_is_printable_within_80_columns(busy_lab):
    table = busy_lab.check_output("gpualloc --status")
    assert all(line.isprintable() and len(line) <= 80 for line in table.split("\n")), table
    for expected_text in (
        "63%",
        "held but idle",
        '(bob, c\\x0A\\x1B[2J") outside any grant',
        'drained: a "b"',
        "Waiting",
    ):
        assert expected_text in table


def test_status_on_terminal_has_bars_and_honours_no_color(busy_lab):
    coloured = run_on_terminal(busy_lab, "gpualloc --status")
    plain_text = run_on_terminal(busy_lab, "gpualloc --status", NO_COLOR="1")
    assert "\x1b[33m" in coloured and "[|||| ] 63%" in plain_text
    assert all(line.isprintable() and len(line) <= 80 for line in plain_text.split("\n"))
    assert len(re.sub(r"\x1b\[\d+m", "", coloured).split("\n")) == len(plain_text.split("\n"))


def test_status_json_is_ascii_and_preserves_text(busy_lab):
    text = busy_lab.check_output("gpualloc --status --format json")
    node = json.loads(text)["nodes"][0]
    assert text.isascii() and text.isprintable()
    assert [gpu["state"] for gpu in node["gpus"]] == ["held", "shared", "stray", "drained"]
    assert node["gpus"][3]["drained"].startswith(SPECIAL_CHARACTERS[:-1])
    assert [(grant["user"], grant["share"]) for grant in node["grants"]] == [
        ("alice", 1),
        ("bob", 0.5),
        ("bob", 0.25),
    ]


def test_json_fields_are_all_documented(busy_lab):
    def collect_keys(value):
        if isinstance(value, dict):
            children = [item for name, item in value.items() if name != "variables"]
            return set(value).union(*map(collect_keys, children))
        return set().union(*map(collect_keys, value)) if isinstance(value, list) else set()

    field_names = collect_keys(json.loads(busy_lab.check_output("gpualloc --status --format json")))
    busy_lab.host.kill(busy_lab.get_status()["waiters"][0]["pid"])
    busy_lab.host.wait_until(lambda: not busy_lab.get_status()["waiters"])
    busy_lab.check_output("X=$(gpualloc -n 0.1); gpufree; gpualloc -n 0.1 -- true")
    for options in ("--history", "-n 0.1", "-n 9"):
        output = busy_lab.check_output(f"echo $(gpualloc {options} --format json)")
        field_names |= collect_keys(json.loads(output))
    page = busy_lab.host.read("/srv/source/docs/monitoring.md")
    assert len(field_names) > 30 and not [key for key in field_names if f"`{key}`" not in page]


def test_status_prometheus_passes_promtool_and_is_documented(busy_lab):
    metrics = busy_lab.check_output("gpualloc --status --format prometheus")
    result = busy_lab.run("promtool check metrics", input=metrics + "\n")
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
    for sample in (
        'gpualloc_gpus{node="node1",state="drained"} 1',
        'gpualloc_waiters{node="node1"} 1',
        'gpualloc_gpu_utilisation_ratio{node="node1",gpu="0"} 0.63',
    ):
        assert sample in metrics.split("\n")
    page = busy_lab.host.read("/srv/source/docs/monitoring.md")
    assert not [name for name in re.findall(r"# TYPE (\w+)", metrics) if f"`{name}`" not in page]


def test_status_all_lists_every_node_and_marks_unverified(lab):
    lab.host.write("/tmp/d/default.data", "GPU=2")
    lab.host.write("/tmp/d/node3.alloc", "invalid")
    node2_script = "hostname node2.example; gpualloc --dir /tmp/d --job remote --pid $$"
    lab.check_output(["unshare", "--uts", "--pid", "--fork", "--mount-proc", "sh", "-c", node2_script],
                     user="root")
    lab.start_holder("--dir", "/tmp/d", "-n", "2", user="root")
    ledger_before = lab.host.read("/tmp/d/node2.alloc")
    table = lab.check_output("gpualloc --dir /tmp/d --status --all")
    assert "node1: 0 of 2 GPUs free\n" in table and "node3.alloc is damaged" in table
    assert re.search(r"node2: 1 of 2 GPUs free \(.*not verified from here\)\n.*\n0 +remote ", table)
    nodes = json.loads(lab.check_output("gpualloc --dir /tmp/d --status --all --format json"))["nodes"]
    assert [(node["name"], node["verified"]) for node in nodes] == [
        ("node1", True),
        ("node2", False),
        ("node3", False),
    ]
    assert lab.host.read("/tmp/d/node2.alloc") == ledger_before


def test_history_distinguishes_freed_from_reaped(lab):
    lab.check_output("X=$(gpualloc -n 2 --job first); gpufree")
    script = 'X=$(gpualloc --job "$0"); gpualloc -n 1 -- true; exit'
    lab.check_output(["sh", "-c", script, SPECIAL_CHARACTERS], user="bob")
    freed_grant, reaped_grant = json.loads(lab.check_output("gpualloc --history --format json"))["grants"]
    assert (freed_grant["id"], freed_grant["user"], freed_grant["gpus"]) == ("first", "alice", [0, 1])
    assert freed_grant["how"] == "freed" and "end" in freed_grant
    assert reaped_grant["how"] == "reaped" and "end" not in reaped_grant and "ended_by" in reaped_grant
    lines = lab.check_output("gpualloc --history").split("\n")
    assert "<=" not in lines[1] and re.search(r"<=\d+s +reaped", lines[2])
    assert all(map(str.isprintable, lines))


def test_history_sums_gpu_hours_and_skips_truncated_line(lab):
    lab.host.write(
        "/var/lib/gpualloc/node1.history",
        "2027-01-01T00:00:00Z 2027-01-01T02:00:00Z epilog 2001 0-1 1000000 7 train .\n"
        "2027-01-01T00:00:00Z 2027-01-01T03:00:00Z reaped 2001 2 500000 8 - .\n"
        "2027-01-01T00:00:00Z 2027-01-01T03:00:00Z freed 2001 2 50",
        0o660,
    )
    lab.check_output("X=$(gpualloc); gpufree", user="bob")
    result = lab.run("gpualloc --history")
    assert re.search(r"^alice +2  4.00 to 5.50\nbob +1  0.00$", result.stdout, re.MULTILINE)
    assert "1 damaged line" in result.stderr
