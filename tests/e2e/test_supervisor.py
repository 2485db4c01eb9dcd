"""`gpualloc -- CMD`: the grant lasts as long as any descendant, and the caller sees only CMD."""
import json
import re
import signal

import pytest

from support.host import wait_until

# Reports each signal that it handles, and exits at the end of its input.
SIGNAL_REPORTER = """#!/usr/bin/python3
import os, signal, sys
signals = {signal.SIGINT, signal.SIGUSR1, signal.SIGRTMIN, signal.SIGRTMIN + 1}
signal.pthread_sigmask(signal.SIG_BLOCK, signals)
print(os.getpid(), flush=True)
while True:
    print(signal.sigwaitinfo(signals).si_signo, flush=True)
"""


def read_parent_pid(host, pid):
    return int(host.read(f"/proc/{pid}/stat").rpartition(") ")[2].split()[1])


def read_history(lab):
    return json.loads(lab.check_output("gpualloc --history --format json"))["grants"]


def start_command(lab, script="echo $$; read -r line", options=("-n", "4")):
    """Returns the proxy process, with the PIDs of the command and the supervisor as attributes."""
    proxy = lab.start(["gpualloc", *options, "--", "sh", "-c", script])
    proxy.command_pid = int(proxy.readline())
    proxy.supervisor_pid = read_parent_pid(lab.host, proxy.command_pid)
    return proxy


@pytest.mark.parametrize("launcher", [
    "nohup train >/dev/null 2>&1 &",
    "setsid -f train",
    "setsid -f setsid -f setsid -f train",
    "env -i CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES setsid -f /usr/local/bin/train <&- >&- 2>&-",
    "ulimit -x unlimited; setsid -f setsid -f train",
    "timeout 600 train &",
    "screen -dmS job train",
    "tmux -L $$ new -d train",
])
def test_command_that_leaves_detached_program_keeps_grant_until_it_exits(lab, workloads, launcher):
    workloads.install_script("launch", f"#!/bin/bash\n{launcher}\n")
    lab.check_output("for n in 1 2 3; do SCREENDIR=$HOME/.screen gpualloc -- launch; done")
    runs = workloads.wait_for_runs(3)
    assert sorted(runs.values()) == ["0", "1", "2"]
    assert workloads.get_gpus_held_against_other_user() == [0, 1, 2]

    for pid in runs:
        workloads.kill_run(pid)
    # The supervisors commit by themselves, so reading the ledger's file must be enough.
    wait_until(lambda: "JOBID" not in lab.read_ledger(), "the supervisors to end the grants")
    wait_until(lambda: len(read_history(lab)) == 3, "the history")
    assert [(grant["how"], grant["exit_status"]) for grant in read_history(lab)] == [("exited", 0)] * 3
    wait_until(lambda: lab.run("pgrep -x gpualloc").returncode == 1, "the supervisors to exit")


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_killed_wrapper_leaves_grant_to_its_child(lab, workloads, signal_number):
    proxy = start_command(lab, "setsid train & echo $$; wait")
    train_pid, = workloads.wait_for_runs(1)
    proxy.kill(signal_number)
    assert proxy.wait().returncode == -signal_number
    assert lab.run_allocation(user="bob").returncode == 75
    lab.wait_for_exit(proxy.command_pid)
    workloads.kill_run(train_pid)
    assert lab.run_allocation("-n", "4", user="bob").returncode == 0


@pytest.mark.parametrize("victim", ["$!", "-- -$!"])
def test_sigkill_frees_gpus_for_the_very_next_call(lab, victim):
    script = f"""set -m; mkfifo ready
        for n in {{1..25}}; do
            gpualloc -n 4 -- sh -c 'echo >ready; exec sleep 600' &
            read -r <ready; kill -KILL {victim}; wait $!
            gpualloc -n 4 -- true || exit
        done"""
    lab.check_output(script)


def test_sigkill_reaches_command_that_executes_setgid_program(lab):
    proxy = start_command(lab, "echo $$; exec gpualloc --rank -- sh -c 'echo; exec sleep 600'")
    proxy.readline()
    proxy.kill()
    lab.wait_for_exit(proxy.command_pid)


def test_returned_call_has_ended_its_grant_with_exit_status(lab):
    assert lab.run("gpualloc -- sh -c 'exit 3'").returncode == 3
    assert "JOBID" not in lab.read_ledger()
    assert lab.run(["gpualloc", "--", "sh", "-c", "kill -USR1 $$"]).returncode == -signal.SIGUSR1
    statuses = [(grant["how"], grant["exit_status"], "end" in grant) for grant in read_history(lab)]
    assert statuses == [("exited", 3, True), ("exited", 128 + signal.SIGUSR1, True)]


def test_file_that_cannot_be_executed_exits_127_and_ends_grant(lab, workloads):
    workloads.install_script("broken", "#!/missing/interpreter\n")
    result = lab.run("gpualloc -- broken")
    assert result.returncode == 127 and "cannot run broken" in result.stderr
    assert "JOBID" not in lab.read_ledger()


def test_killed_supervisor_frees_nothing_early_and_leaks_nothing(lab, workloads):
    proxy = start_command(lab, "setsid -f train; echo $$; read -r line; exit 5")
    train_pid, = workloads.wait_for_runs(1)
    workloads.kill_run(proxy.supervisor_pid)
    assert lab.run_allocation(user="bob").returncode == 75
    assert proxy.wait().returncode == 5
    assert lab.run_allocation(user="bob").returncode == 75
    workloads.kill_run(train_pid)
    assert lab.run_allocation("-n", "4", user="bob").returncode == 0


def test_proxy_without_supervisor_still_relays_signals(lab, workloads):
    proxy = start_command(lab)
    workloads.kill_run(proxy.supervisor_pid)
    lab.wait_for_exit(proxy.supervisor_pid)
    proxy.kill(signal.SIGTERM)
    assert wait_until(proxy.poll) == -signal.SIGTERM
    assert lab.host.get_process_state(proxy.command_pid) is None


@pytest.mark.parametrize("is_stopped_first", [False, True])
def test_proxy_without_supervisor_returns_after_command_was_stopped(lab, workloads, is_stopped_first):
    proxy = start_command(lab)
    if is_stopped_first:
        lab.host.kill(proxy.command_pid, signal.SIGSTOP)
        wait_until(lambda: lab.host.get_process_state(proxy.pid) == "T", "the proxy to stop")
    workloads.kill_run(proxy.supervisor_pid)
    lab.wait_for_exit(proxy.supervisor_pid)
    lab.host.kill(proxy.command_pid, signal.SIGSTOP)
    wait_until(lambda: lab.host.get_process_state(proxy.command_pid) == "T", "the command to stop")
    lab.host.kill(proxy.command_pid, signal.SIGCONT)
    proxy.send("\n")
    assert proxy.wait().returncode == 0


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_lingering_supervisor_is_not_needed_to_free_gpus(lab, workloads, signal_number):
    lab.check_output("gpualloc -n 4 -- setsid -f train")
    train_pid, = workloads.wait_for_runs(1)
    lab.host.kill(read_parent_pid(lab.host, train_pid), signal_number)
    assert lab.run_allocation(user="bob").returncode == 75
    workloads.kill_run(train_pid)
    assert lab.run_allocation("-n", "4", user="bob").returncode == 0


def test_detached_descendant_is_still_inside_grant(lab, workloads):
    script = "setsid -f sh -c 'read -r line <go; gpualloc -n 1 -- train & exec sleep 600' >/dev/null 2>&1"
    lab.check_output(["mkfifo", "go"])
    lab.check_output(["gpualloc", "-n", "2", "--devices", "2,3", "--", "sh", "-c", script])
    lab.check_output("echo >go")
    assert list(workloads.wait_for_runs(1).values()) == ["2"]


@pytest.mark.parametrize("to_group", [False, True])
@pytest.mark.parametrize("launcher", [[], ["setsid", "-w"]])
def test_signal_is_delivered_once(lab, workloads, to_group, launcher):
    """Real-time signals are queued, so a duplicate would be reported before the next signal."""
    workloads.install_script("report", SIGNAL_REPORTER)
    proxy = lab.start(["gpualloc", "--", *launcher, "report"])
    proxy.readline()
    for signal_number in (signal.SIGINT, signal.SIGRTMIN, signal.SIGRTMIN, signal.SIGUSR1):
        proxy.kill(signal_number, group=to_group)
        proxy.kill(signal.SIGRTMIN + 1)
        reported = [int(proxy.readline()), int(proxy.readline())]
        assert sorted(reported) == [signal_number, signal.SIGRTMIN + 1]


def test_stopped_command_stops_proxy_until_it_is_continued(lab):
    proxy = start_command(lab)
    for continued_pid in (proxy.command_pid, proxy.pid, -proxy.pid):
        lab.host.kill(proxy.command_pid, signal.SIGSTOP)
        wait_until(lambda: lab.host.get_process_state(proxy.pid) == "T", "the proxy to stop")
        lab.host.kill(continued_pid, signal.SIGCONT)
        for pid in (proxy.pid, proxy.command_pid):
            wait_until(lambda: lab.host.get_process_state(pid) == "S", f"PID {pid} to continue")
    proxy.send("\n")
    assert proxy.wait().returncode == 0


@pytest.mark.parametrize("launcher", ["", "timeout 600"])
def test_terminal_input_and_job_control_reach_command(terminal, lab, launcher):
    terminal.type_line(f"gpualloc -- {launcher} sed -u s/^/got:/")
    terminal.type_line("first")
    terminal.wait_for_text("got:first")
    terminal.press_key("C-z")
    terminal.wait_for_text("Stopped")
    terminal.type_line("echo stop-status=$?; fg")
    terminal.wait_for_text(f"stop-status={128 + signal.SIGTSTP}")
    terminal.type_line("second")
    terminal.wait_for_text("got:second")
    terminal.press_key("C-c")
    wait_until(lambda: lab.get_granted_gpus() == [], "the grant to end")
    terminal.type_line("echo exit-status=$?")
    terminal.wait_for_text(f"exit-status={128 + signal.SIGINT}")


def test_command_inherits_descriptors_and_signal_settings(lab):
    report = "sh -c 'ls /proc/$$/fd; exec grep -E \"^Sig(Blk|Ign)\" /proc/self/status'"
    prefix = "exec 7</dev/null; env --ignore-signal=CHLD,HUP --block-signal=USR2"
    assert lab.check_output(f"{prefix} gpualloc -- {report}") == lab.check_output(f"{prefix} {report}")
    report = "grep -E '^Sig(Blk|Ign)' /proc/self/status"
    assert lab.check_output(f"{prefix} gpualloc -- {report}") == lab.check_output(f"{prefix} {report}")


def test_supervisor_keeps_no_pipe_or_lock_of_caller(lab, workloads):
    script = """output=$(exec 8>lock; flock 8; gpualloc -- sh -c 'setsid -f train 8>&-; echo started')
        flock lock echo "$output" """
    assert lab.check_output(script) == "started"
    assert lab.get_granted_gpus() == [0]
    # The reader sees the end of the pipe when the command closes it, although the command runs on.
    lab.check_output("cat <(gpualloc -- sh -c 'exec sleep 600 >/dev/null 2>&1')")


def test_supervisor_runs_as_user_and_does_not_wake_while_idle(lab):
    proxy = start_command(lab)

    def read_status(pid):
        return lab.host.read(f"/proc/{pid}/status")

    assert "Gid:\t2001\t2001\t2001\t2001" in read_status(proxy.command_pid)
    assert "Uid:\t2001\t2001\t2001\t2001\nGid:\t2001\t2001\t" in read_status(proxy.supervisor_pid)
    for pid in (proxy.pid, proxy.supervisor_pid):
        # The arguments are the signal set, the result, and a null timeout.
        wait_until(lambda: re.match(r"\d+ 0x\w+ 0x\w+ 0x0 0x8 ", lab.host.read(f"/proc/{pid}/syscall")))
