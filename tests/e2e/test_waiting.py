"""--wait: first-come order, all-or-nothing grants, and waiters that must not block others."""
import re
import signal
import time

import pytest

# A waiter at queue position N also wakes on a timer, every N times this interval.
RECHECK_SECONDS_PER_POSITION = 0.4


def read_wakeup_count(lab, process):
    status = lab.host.read(f"/proc/{process.pid}/status")
    return int(re.search(r"^voluntary_ctxt_switches:\s+(\d+)", status, re.MULTILINE)[1])


def is_blocked_on_waiter(lab, waiter, earlier_waiter):
    """Returns true if `waiter` has a pidfd for `earlier_waiter` and is blocked in a system call."""
    pidfd_search = lab.host.run(f"grep -qx 'Pid:.{earlier_waiter.pid}' /proc/{waiter.pid}/fdinfo/*")
    return pidfd_search.returncode == 0 and lab.host.read(f"/proc/{waiter.pid}/syscall") != "running\n"


def test_waiters_are_granted_in_arrival_order(lab):
    holder = lab.start_holder("-n", "4")
    waiters = [lab.start_waiter("-n", "4", user=("alice", "bob")[i % 2]) for i in range(5)]
    assert [waiter["pid"] for waiter in lab.get_status()["waiters"]] == [waiter.pid for waiter in waiters]
    assert f"sh-{waiters[1].pid} of bob, for 4 GPUs" in lab.check_output("gpualloc --status")
    for waiter in waiters:
        holder.wait()
        assert waiter.readline() == "0,1,2,3"
        holder = waiter


def test_large_waiter_is_not_starved_by_small_requests(lab):
    holders = [lab.start_holder() for _ in range(4)]
    large, small = lab.start_waiter("-n", "4"), lab.start_waiter(user="bob")
    for holder in holders[:3]:
        holder.wait()
        result = lab.run_allocation(user="bob")
        assert result.returncode == 75 and f"sh-{large.pid} is ahead in the queue" in result.stderr
    assert lab.get_granted_gpus() == [3]
    holders[3].wait()
    assert large.readline() == "0,1,2,3" and small.stdout == ""
    large.wait()
    assert small.readline() == "0"


def test_waiter_does_not_reserve_gpus_it_cannot_use(lab):
    lab.start_holder("--devices", "0")
    lab.start_waiter("--devices", "0")
    assert lab.run_allocation("-n", "3", user="bob").stdout == "1,2,3\n"


def test_single_release_grants_all_waiters_that_fit(lab):
    holder = lab.start_holder("-n", "4")
    waiters = [lab.start_waiter() for _ in range(5)]
    holder.wait()
    assert sorted(waiter.readline() for waiter in waiters[:4]) == ["0", "1", "2", "3"]
    assert [waiter["pid"] for waiter in lab.get_status()["waiters"]] == [waiters[4].pid]


def test_gpufree_wakes_waiter(lab):
    shell = lab.start("X=$(gpualloc -n 4); echo; read; gpufree; read")
    shell.readline()
    waiter = lab.start_waiter(user="bob")
    shell.send("\n")
    assert waiter.readline() == "0" and shell.poll() is None


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL, signal.SIGSTOP])
def test_interrupted_waiter_does_not_block_queue(lab, signal_number):
    holder = lab.start_holder("-n", "2")
    first, second = lab.start_waiter("-n", "4"), lab.start_waiter("-n", "3")
    third = lab.start_waiter("-n", "2", user="bob")
    first.kill(signal_number)
    second.kill(signal_number)
    assert third.readline() == "2,3"
    if signal_number == signal.SIGSTOP:
        holder.wait()
        third.wait()
        first.kill(signal.SIGCONT)
        assert first.readline() == "0,1,2,3"


def test_waiter_for_drained_gpu_is_skipped_until_resume(lab):
    lab.check_output("gpualloc --drain 3 --reason fan", user="root")
    lab.run_allocation()
    waiter = lab.start_waiter("-n", "4")
    assert lab.get_status()["waiters"][0]["passed_over"] is True
    assert lab.run_allocation("-n", "3", user="bob").stdout == "0,1,2\n"
    lab.check_output("gpualloc --resume 3", user="root")
    assert waiter.readline() == "0,1,2,3"


def test_wait_timeout_exits_75_and_leaves_queue(lab):
    lab.start_holder("-n", "4")
    result = lab.run("X=$(gpualloc --wait=100ms); echo $? $X")
    assert result.stdout == "75 -1\n" and "--wait timeout expired" in result.stderr
    assert lab.get_status()["waiters"] == []


def test_waiter_leaves_queue_when_its_shell_exits(lab):
    lab.start_holder("-n", "4", user="bob")
    shell = lab.start("X=$(gpualloc --wait); true")
    lab.host.wait_until(lambda: lab.get_status()["waiters"])
    shell.kill()
    lab.host.wait_until(lambda: not lab.get_status()["waiters"])


def test_two_shells_waiting_for_larger_grants_do_not_deadlock(lab):
    shells = [
        lab.start("X=$(gpualloc -n 2); echo $X; read; X=$(gpualloc -n 4 --wait); echo $X") for _ in range(2)
    ]
    assert sorted(shell.readline() for shell in shells) == ["0,1", "2,3"]
    for shell in shells:
        shell.send("\n")
    assert [shell.readline() for shell in shells] == ["0,1,2,3"] * 2


def test_release_does_not_wake_back_of_queue(lab):
    holder = lab.start_holder("-n", "4")
    front_waiters = [lab.start_waiter("-n", "4") for _ in range(55)]
    start_time = time.monotonic()
    back_waiters = [lab.start_waiter("-n", "4") for _ in range(5)]
    for earlier_waiter, waiter in zip([front_waiters[-1], *back_waiters], back_waiters):
        lab.host.wait_until(lambda: is_blocked_on_waiter(lab, waiter, earlier_waiter))
    counts_before = [read_wakeup_count(lab, waiter) for waiter in back_waiters]
    holder.wait()
    assert front_waiters[0].readline() == "0,1,2,3"
    counts_after = [read_wakeup_count(lab, waiter) for waiter in back_waiters]

    # This is 0 unless the test stalled for a whole timer period of 22 s.
    timer_wakeups = (time.monotonic() - start_time) // (len(front_waiters) * RECHECK_SECONDS_PER_POSITION)
    assert all(after - before <= timer_wakeups for before, after in zip(counts_before, counts_after))


def test_waiter_on_terminal_updates_one_progress_line(lab):
    holder = lab.start_holder("-n", "4", user="bob")
    first = lab.start_waiter("-n", "4", user="bob")
    terminal = lab.start(["script", "-qefc", "gpualloc --wait -- echo started", "/dev/null"])
    lab.host.wait_until(lambda: f"number 2 in the queue; GPU 0-3 held by sh-{holder.pid}" in terminal.stdout)
    holder.wait()
    lab.host.wait_until(lambda: f"number 1 in the queue; GPU 0-3 held by sh-{first.pid}" in terminal.stdout)
    assert first.wait().stderr == ""
    assert terminal.readline().endswith("\r\x1b[Kstarted\r")
