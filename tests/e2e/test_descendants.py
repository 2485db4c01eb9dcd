"""The printed device list: every program that the shell then starts keeps the grant, however it detaches."""
import textwrap

import pytest

from support.host import wait_until

EXPORT = "export CUDA_VISIBLE_DEVICES=$(gpualloc)"
WRAPPER = '#!/bin/sh\ndevices=$(gpualloc "$@")\necho "$devices"\n'


def run_python(lab, program):
    return lab.start(["/usr/bin/python3", "-c", textwrap.dedent(program)])


@pytest.mark.parametrize("shell", ["bash", "dash", "zsh", "ksh"])
@pytest.mark.parametrize("launcher", [
    "setsid -f train",
    "setsid -f sh -c 'train &'",
    "timeout 600 train &",
    "tmux -L $n new -d train",
    "(env -i setsid /usr/bin/env CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES /usr/local/bin/train &)",
])
def test_loop_of_detached_programs_gets_distinct_gpus_held_after_logout(lab, workloads, shell, launcher):
    lab.check_output([shell, "-c", f"for n in 1 2 3 4; do {EXPORT}; {launcher}\ndone"])
    runs = workloads.wait_for_runs(4)
    assert sorted(runs.values()) == ["0", "1", "2", "3"]
    assert workloads.get_gpus_held_against_other_user() == [0, 1, 2, 3]

    pid, devices = next(iter(runs.items()))
    workloads.kill_run(pid)
    assert lab.run_allocation("--wait=20", user="bob").stdout.strip() == devices


def test_program_that_resets_its_limits_is_found_in_the_session(lab, workloads):
    lab.check_output(f"for n in 1 2; do {EXPORT}; (ulimit -x unlimited; exec train) & done")
    assert sorted(workloads.wait_for_runs(2).values()) == ["0", "1"]
    assert workloads.get_gpus_held_against_other_user() == [0, 1]


def test_shell_that_cannot_be_marked_gets_warning(lab):
    result = lab.run(f"ulimit -x 100; {EXPORT}; echo $CUDA_VISIBLE_DEVICES; ulimit -x")
    assert result.stdout == "0\n100\n" and "use gpualloc -- CMD" in result.stderr


def test_program_keeps_every_labelled_grant_that_preceded_it(lab, workloads):
    lab.check_output("A=$(gpualloc --job a); B=$(gpualloc --job b); CUDA_VISIBLE_DEVICES=$A setsid -f train;"
                     "C=$(gpualloc --job c)")
    workloads.wait_for_runs(1)
    assert workloads.get_gpus_held_against_other_user() == [0, 1]


def test_hidden_detached_program_keeps_grant(lab, workloads):
    lab.check_output("mount -o remount,hidepid=2 /proc", user="root")
    lab.check_output(f"{EXPORT}; setsid -f train")
    pid, = workloads.wait_for_runs(1)
    assert workloads.get_gpus_held_against_other_user() == [0]
    workloads.kill_run(pid)
    lab.wait_for_exit(pid)
    assert workloads.get_gpus_held_against_other_user() == []


def test_waiting_request_is_served_by_the_exit_of_its_own_shells_program(lab, workloads):
    request = "export CUDA_VISIBLE_DEVICES=$(gpualloc -n 4 --wait | cat)"
    shell = lab.start(f"for n in 1 2; do {request}; setsid -f train; done")
    first_pid, = workloads.wait_for_runs(1)
    wait_until(lambda: "\nWAIT " in lab.read_ledger(), "the second request to queue")
    workloads.kill_run(first_pid)
    assert shell.wait().returncode == 0
    assert list(workloads.wait_for_runs(2).values()) == ["0,1,2,3"] * 2


def test_threads_of_one_process_get_distinct_gpus(lab, workloads):
    run_python(lab, """
        import os, subprocess, threading
        barrier = threading.Barrier(3)
        def run_task():
            devices = subprocess.check_output(["gpualloc", "-n", "1"], text=True).strip()
            barrier.wait()
            subprocess.Popen(["train"], env={**os.environ, "CUDA_VISIBLE_DEVICES": devices})
        for thread in [threading.Thread(target=run_task) for _ in range(3)]:
            thread.start()
        """).wait()
    assert sorted(workloads.wait_for_runs(3).values()) == ["0", "1", "2"]
    assert workloads.get_gpus_held_against_other_user() == [0, 1, 2]


@pytest.mark.parametrize("release", ["pass", "subprocess.run('gpufree')"])
def test_thread_pool_reuses_gpus_and_never_shares_one(lab, release):
    result = run_python(lab, f"""
        import concurrent.futures, subprocess
        def run_task(_):
            devices = subprocess.check_output(["gpualloc", "-n", "1", "--wait"], text=True).strip()
            subprocess.run(["flock", "-n", "gpu" + devices, "sleep", "0.02"], check=True)
            {release}
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            list(pool.map(run_task, range(24)))
        """).wait()
    assert result.returncode == 0, result.stderr
    assert lab.get_granted_gpus() == []


def test_gpufree_from_another_thread_releases_nothing(lab):
    process = run_python(lab, """
        import subprocess, threading
        subprocess.check_output("gpualloc")
        thread = threading.Thread(target=subprocess.run, args=["gpufree"])
        thread.start(), thread.join(), print(flush=True), input()
        """)
    process.readline()
    assert lab.get_granted_gpus() == [0] and "other threads" in process.stderr


@pytest.mark.parametrize("shell", ["bash", "dash", "zsh", "ksh"])
@pytest.mark.parametrize(
    "command", ["pick", "pick 2>/dev/null", "timeout 60 pick", "pick_twice", "pick_function"])
def test_list_echoed_by_wrapper_is_held_by_shell(lab, workloads, shell, command):
    workloads.install_script("pick", WRAPPER)
    workloads.install_script("pick_twice", WRAPPER.replace("gpualloc", "pick"))
    script = f"""pick_function() {{ devices=$(gpualloc); echo "$devices"; }}
        for n in 1 2; do
            export CUDA_VISIBLE_DEVICES=$({command}); echo $CUDA_VISIBLE_DEVICES
            read -r line; setsid -f train
        done"""
    process = lab.start([shell, "-c", script])
    assert process.readline() == "0"
    assert workloads.get_gpus_held_against_other_user() == [0]
    process.wait()
    assert sorted(workloads.wait_for_runs(2).values()) == ["0", "1"]
    assert workloads.get_gpus_held_against_other_user() == [0, 1]


def test_captured_job_scripts_hold_one_grant_and_enclose_nothing(lab, workloads):
    workloads.install_script("job", f"#!/bin/sh\n{EXPORT}\necho done\n")
    script = """for n in 1 2 3 4 5; do log=$(job); done
        gpualloc -n 3 -- printenv CUDA_VISIBLE_DEVICES; gpufree; gpualloc -n 4 -- true"""
    assert lab.check_output(script) == "1,2,3"


def test_bare_call_at_prompt_prints_note_and_encloses_no_command(terminal, workloads):
    terminal.type_line("gpualloc")
    terminal.wait_for_text("this shell now holds GPU 0; run gpufree to release it")
    terminal.type_line("for n in 1 2 3; do gpualloc --wait -- train & done")
    assert sorted(workloads.wait_for_runs(3).values()) == ["1", "2", "3"]
    terminal.type_line("echo current=$(gpualloc --current); gpufree; echo released=$?")
    terminal.wait_for_text("current=0\nreleased=0")
    assert workloads.get_gpus_held_against_other_user() == [1, 2, 3]


@pytest.mark.parametrize("launcher", ["train &", "setsid -f train;"])
@pytest.mark.parametrize("release", ["gpufree", "gpufree --job big", "gpufree --pid $$"])
def test_gpufree_keeps_grant_until_its_program_exits(lab, workloads, launcher, release):
    shell = lab.start(f"X=$(gpualloc --job big); {launcher} {release}; sleep 600 & echo $?; read -r")
    assert shell.readline() == "0"
    pid, = workloads.wait_for_runs(1)
    assert f"big keeps GPU 0 until PID {pid} " in shell.stderr
    assert workloads.get_gpus_held_against_other_user() == [0]
    workloads.kill_run(pid)
    assert workloads.get_gpus_held_against_other_user() == []


@pytest.mark.parametrize("user", ["alice", "root"])
def test_gpufree_of_running_command_needs_force_from_root(lab, user):
    lab.start_holder("--job", "big")
    result = lab.run("gpufree --job big", user=user)
    assert result.returncode == 0 and "gpufree --force --job big" in result.stderr
    assert lab.run("gpufree --force --job big").returncode == 77
    assert lab.get_granted_gpus() == [0]
    lab.check_output("gpufree --force --job big", user="root")
    assert lab.get_granted_gpus() == []


def test_gpufree_restores_limit_of_shell(lab):
    assert lab.check_output(f"{EXPORT}; gpufree; ulimit -x") == "unlimited"


def test_repeated_request_does_not_return_gpu_of_running_step(lab, workloads):
    output = lab.check_output(f"{EXPORT}; gpualloc -n 1 -- setsid -f train; {EXPORT}; "
                              "echo $CUDA_VISIBLE_DEVICES")
    assert list(workloads.wait_for_runs(1).values()) == ["0"]
    assert output == "1"
