"""Each documented limit, tested just below and just above.

Every call runs under CPU-time and memory limits that an algorithm quadratic in its input would exceed.
"""
import json
import os
import resource

import pytest

from support.fake_cards import make_mig_cards
from support.fake_driver import FakeDriver
from support.host import USER_IDS
from support.lab import DATA_FILE_PATH, LEDGER_PATH

MIB = 1 << 20
HISTORY_PATH = "/var/lib/gpualloc/node1.history"


def read_child_user_seconds(host):
    """Returns the user-mode CPU time of all the host's processes that have exited and been reaped."""
    return host.call(resource.getrusage, resource.RUSAGE_CHILDREN).ru_utime


def run_with_limits(host, script, user="alice"):
    """Runs `script` in 512 MiB of address space and 2 s of user CPU time, plus 1 s per MiB of ledger.

    Wall time depends on the machine's load, and system time on a virtual machine's page fault cost, so
    neither counts. RLIMIT_CPU includes system time, and only stops a runaway call.
    """
    max_user_seconds = 2 + (host.stat(LEDGER_PATH).st_size // MIB if host.exists(LEDGER_PATH) else 0)
    memory_limit = f"-v {512 * 1024}"
    if "ASAN_OPTIONS" in os.environ:
        # AddressSanitizer slows the binary down and reserves terabytes of address space.
        max_user_seconds *= 10
        memory_limit = ""
    seconds_before = read_child_user_seconds(host)
    limited_script = f"ulimit -t {5 * max_user_seconds} {memory_limit}; {script}; exit $?"
    result = host.run(limited_script, user, timeout=600)
    assert read_child_user_seconds(host) - seconds_before <= max_user_seconds, script
    return result


def check_limited_output(host, script, user="alice"):
    result = run_with_limits(host, script, user)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.strip()


def get_error_message(host, script, exit_code, user="alice"):
    result = run_with_limits(host, script, user)
    assert (result.returncode, result.stdout) == (exit_code, "-1\n")
    return result.stderr


def format_index_range(first, end):
    return ",".join(map(str, range(first, end)))


class LedgerGenerator:
    """Writes large ledgers directly. Every grant is a share of GPU 0 of 4, held by one live process."""

    def __init__(self, host):
        self.host = host
        host.install("GPU=4")
        host.check_output("gpualloc -- true")
        self.header = "".join(host.read(LEDGER_PATH).splitlines(keepends=True)[:2]) + "ALLOC 0\n"
        pid = host.start(["sleep", "infinity"]).pid
        self.process_id = f"{pid}@{host.read(f'/proc/{pid}/stat').split()[21]}"

    def format_grant(self, name, uid, parent=None, kind="user", process=None):
        return (f"{'STEP' if parent else 'JOBID'} {name} 0\nSTAMP {name} 2027-01-02T14:40:18Z\n"
                f"ABOUT {name} kind={kind} uid={uid}{f' parent={parent}' if parent else ''} share=1\n"
                f"HOLDER {name} process={process or self.process_id}\n")

    def format_waiter(self, name, uid):
        return f"WAIT {name} process={self.process_id} uid={uid} usable=0\n"

    def write(self, records):
        self.host.write(LEDGER_PATH, self.header + "".join(records) + "END\n")

    def fill(self, size, **fields):
        """Writes a ledger of exactly `size` bytes, formatted as by gpualloc. Returns the grant count."""
        record_bytes = size - len(self.header + "END\n")
        count = record_bytes // len(self.format_grant("g000000", 10000, **fields)) - 1
        records = [self.format_grant(f"g{n:06}", 10000 + n // 1000, **fields) for n in range(count)]
        note = " note=".ljust(record_bytes - count * len(records[0]), "x")
        self.write([records[0].replace(" share=1", " share=1" + note), *records[1:]])
        assert self.host.stat(LEDGER_PATH).st_size == size
        return count


@pytest.fixture
def ledger_generator(host):
    return LedgerGenerator(host)


def test_gpu_count_of_256_is_allocatable_whole_or_in_parts(host):
    host.install("GPU=256")
    assert check_limited_output(host, "gpualloc -n 256") == format_index_range(0, 256)
    parts = check_limited_output(host, "gpualloc -n 127 --job a; gpualloc -n 129 --job b").replace("\n", ",")
    assert sorted(map(int, parts.split(","))) == list(range(256))
    assert "256 of 256 GPUs free" in check_limited_output(host, "gpualloc --status")
    assert "this node has 256" in get_error_message(host, "gpualloc -n 257", 69)


def test_gpu_count_of_257_is_rejected(host):
    host.install("GPU=257")
    assert "from 0 to 256" in get_error_message(host, "gpualloc", 78)


def test_slice_count_over_256_is_rejected_until_excluded(host):
    host.install()
    cards = make_mig_cards(*[8] * 32, 0)
    driver = FakeDriver(host, cards, log_calls=False)
    uuids = {mig_slice.uuid for card in cards for mig_slice in card.slices}
    assert set(check_limited_output(host, "gpualloc -n 256").split(",")) == uuids

    driver.update(32, slices=make_mig_cards(1)[0].slices)
    assert "257 GPUs and slices, and the limit is 256" in get_error_message(host, "gpualloc", 78)
    host.write(DATA_FILE_PATH, "EXCLUDE=32")
    assert set(check_limited_output(host, "gpualloc -n 256").split(",")) == uuids


def test_entries_per_user_are_limited_to_1024(host, ledger_generator):
    uid = USER_IDS["alice"]
    entries = [ledger_generator.format_grant(f"g{n}", uid) for n in range(400)]
    entries += [ledger_generator.format_grant(f"s{n}", uid, parent=f"s{n - 1}" if n else "g0")
                for n in range(400)]
    entries += [ledger_generator.format_grant("77", uid, kind="hook")]  # exempt from the limit
    entries += [ledger_generator.format_waiter(f"w{n}", uid) for n in range(223)]
    ledger_generator.write(entries)
    script = "gpualloc --devices 1; gpualloc --devices 1; gpualloc --devices 2"
    assert check_limited_output(host, script) == "1\n1\n2"

    ledger_generator.write([*entries, ledger_generator.format_waiter("last", uid)])
    for options in ("", "--wait"):
        assert "1024 grants, steps and waiters" in get_error_message(host, f"gpualloc {options}", 75)
    assert check_limited_output(host, "gpualloc --devices 1", "bob") == "1"
    check_limited_output(host, "gpufree --force --job g399", "root")
    assert check_limited_output(host, "gpualloc --devices 1") == "1"


@pytest.mark.parametrize("filler", ["\n", " ", ";", "# a\n", "GPU = 2;", "GPU= 2#=\r\n", "RESOURCE=a, b "])
def test_data_file_is_limited_to_1_mib(host, filler):
    text = (filler * (MIB // len(filler) - 10) + "\nGPU=2").ljust(MIB)
    host.install(text)
    assert check_limited_output(host, "gpualloc -n 2") == "0,1"
    host.write(DATA_FILE_PATH, text + "\n")
    assert f"{DATA_FILE_PATH} is over the limit of {MIB} bytes" in get_error_message(host, "gpualloc", 78)


@pytest.mark.parametrize("prefix, filler", [
    ("", "K"), ("GPU=", "9"), ("EXCLUDE=", "0-511,"), ("RESOURCE=", "a, "), ("DEFAULT=", "/"),
    ("NVML='", "a")])
def test_invalid_data_file_of_1_mib_gets_short_message(host, prefix, filler):
    host.install((prefix + filler * MIB)[:MIB])
    message = get_error_message(host, "gpualloc", 78)
    assert f"{DATA_FILE_PATH}:1:" in message and len(message) < 300


def test_ledger_is_limited_to_15_mib_for_users_and_16_for_root(host, ledger_generator):
    for user, limit in (("alice", 15 * MIB), ("root", 16 * MIB)):
        ledger_generator.fill(limit - 300)
        assert check_limited_output(host, "gpualloc --devices 1", user) == "1"
        assert limit - 300 < host.stat(LEDGER_PATH).st_size <= limit
        ledger_generator.fill(limit - 30)
        assert "the ledger is at its limit" in get_error_message(host, "gpualloc", 75, user)
        assert host.stat(LEDGER_PATH).st_size == limit - 30


def test_full_ledger_supports_status_and_gpufree(host, ledger_generator):
    count = ledger_generator.fill(16 * MIB)
    # Gives grant g000001 to alice without changing the ledger's size.
    ledger_text = host.read(LEDGER_PATH).replace("01 kind=user uid=10000", "01 kind=user uid=02001", 1)
    # Makes its holder a requester, which gpufree can detach, and shortens the note by as much.
    holder_record = f"HOLDER g000001 process={ledger_generator.process_id}"
    ledger_text = ledger_text.replace(holder_record, holder_record + " asker=1", 1).replace("x" * 8, "", 1)
    host.write(LEDGER_PATH, ledger_text)
    assert check_limited_output(host, "gpualloc --status | grep -c ' ago$'") == str(count)
    count_metrics = "gpualloc --status --format prometheus | grep -c ^gpualloc_grant_start"
    assert check_limited_output(host, count_metrics) == str(count)
    status = json.loads(check_limited_output(host, "gpualloc --status --format json"))
    assert len(status["nodes"][0]["grants"]) == count
    check_limited_output(host, "gpufree --job g000001")
    assert host.read(LEDGER_PATH).count("\nJOBID ") == count - 1


def test_full_ledger_of_dead_holders_is_reaped_in_one_call(host, ledger_generator):
    ledger_generator.fill(16 * MIB, process="30000@1")
    assert check_limited_output(host, "gpualloc -n 4") == "0,1,2,3"
    assert host.read(LEDGER_PATH).count("\nJOBID ") == 1


def test_reaping_500_subshells_among_500_processes_succeeds(host, ledger_generator):
    """Reaping searches all processes for the marker of each dead holder."""
    shell = host.start("for n in {1..500}; do sleep infinity & done; echo started; exit", "alice")
    assert shell.readline() == "started"
    host.wait_until(lambda: host.check_output("pgrep -cx sleep") == "501")
    uid = USER_IDS["alice"]
    ledger_generator.write(
        ledger_generator.format_grant(f"g{n}", uid, process=f"{30000 + n}@1 marker={0x47 << 56 | n + 1:x}")
        for n in range(500))
    # The shell's I/O counters include those of its reaped children.
    output = check_limited_output(host, "gpualloc -n 4 && grep ^syscr: /proc/$$/io", "bob")
    devices, _, read_call_count = output.split()
    assert devices == "0,1,2,3"
    # Reading /proc again for each dead holder would take at least 500 * 500 calls.
    assert int(read_call_count) < 50_000


def test_full_ledger_supports_repair(host, ledger_generator):
    count = ledger_generator.fill(16 * MIB - 1000)
    host.write(LEDGER_PATH, host.read(LEDGER_PATH).removesuffix("END\n"))
    summary = check_limited_output(host, "gpualloc --repair | tail -1", "root")
    assert "is valid, with 1 of 4 GPUs in use" in summary
    assert host.read(LEDGER_PATH).count("\nJOBID ") == count


def test_ledger_over_16_mib_is_rejected_and_unchanged(host, ledger_generator):
    ledger_generator.fill(16 * MIB + 1)
    message = get_error_message(host, "gpualloc", 74, "root")
    assert f"{LEDGER_PATH} is over the limit of {16 * MIB} bytes" in message
    assert host.stat(LEDGER_PATH).st_size == 16 * MIB + 1


def test_history_rotates_at_2_mib_and_keeps_two_files(host):
    def format_history(name, size):
        line = f"2027-01-02T14:40:18Z 2027-01-02T15:40:18Z freed 2002 0 1000000 {name} - .\n"
        return (line * (size // len(line))).rjust(size, "\n")

    def read_history_ids():
        history = json.loads(check_limited_output(host, "gpualloc --history --format json"))
        return [grant["id"] for grant in history["grants"]]

    host.install("GPU=1")
    older, newer = format_history("older", 2 * MIB), format_history("newer", 2 * MIB - 120)
    host.write(f"{HISTORY_PATH}.1", older, 0o660)
    host.write(HISTORY_PATH, newer, 0o660)
    newer_ids = ["newer"] * newer.count("newer") + ["under"]
    check_limited_output(host, "gpualloc --job under; gpufree")
    assert read_history_ids() == ["older"] * older.count("older") + newer_ids
    row_count = check_limited_output(host, "gpualloc --history | grep -c ' freed '")
    assert row_count == str(older.count("older") + len(newer_ids))
    check_limited_output(host, "gpualloc --job over; gpufree")
    assert read_history_ids() == [*newer_ids, "over"]
