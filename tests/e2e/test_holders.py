"""Holder identification: which process owns the grant in each form of `X=$(gpualloc)`, and for how long."""
import re
import sys

import pytest

GPUALLOC = "gpualloc --dir $D"
SH_FORMS = [
    f"X=$({GPUALLOC})",
    f"X=`{GPUALLOC}`",
    f'export X="$({GPUALLOC})"',
    f"X=$({GPUALLOC} 2>/dev/null)",
    f"X=$({GPUALLOC} 2>&1)",
    f"X=$({GPUALLOC} | cat)",
    f"X=$({GPUALLOC} | tr , ' ' | cat)",
    f"X=$({GPUALLOC} || exit)",
    f"X=$(timeout 60 {GPUALLOC})",
    f"X=$(timeout 60 nice {GPUALLOC} | cat)",
    f"X=$(env A=1 {GPUALLOC})",
    f"f() {{ {GPUALLOC}; }}; X=$(f)",
    f"f() {{ {GPUALLOC} | cat; true; }}; X=$(f)",
    f"X=$( ({GPUALLOC}) )",
    f"X=$(echo $({GPUALLOC}))",
    f"X=$(sh -c '{GPUALLOC}; true')",
    f"X=$(sh -c '{GPUALLOC} | cat; true')",
    f"X=$({GPUALLOC} </dev/null)",
    f"{GPUALLOC} >file; X=$(cat file)",
    f"timeout 60 {GPUALLOC} >file; X=$(cat file)",
    f'eval "$({GPUALLOC} --format sh)"; X=$CUDA_VISIBLE_DEVICES',
    f"eval $({GPUALLOC} --format sh); X=$CUDA_VISIBLE_DEVICES",
]
CSH_FORMS = [
    f"setenv X `{GPUALLOC}`",
    f'set X = "`{GPUALLOC}`"',
    f"set X = `{GPUALLOC} | cat`",
    f"set X = `{GPUALLOC} |& cat | cat`",
    f"set X = `timeout 60 {GPUALLOC}`",
    f"set X = `{GPUALLOC} || exit`",
    f"{GPUALLOC} >file; set X = `cat file`",
    f"eval `{GPUALLOC} --format csh`; set X = $CUDA_VISIBLE_DEVICES",
]


def read_holder_pids(state_directory):
    """Returns the PID of each grant's first holder."""
    ledger_text = state_directory.ledger_path.read_text()
    return re.findall(r"^ABOUT .*\nHOLDER \S+ process=(\d+)@", ledger_text, re.MULTILINE)


def assert_shell_is_holder(state_directory, shell, form):
    result = state_directory.run_script(f"{form}\necho $$ $X\n{GPUALLOC} --current\ntrue", shell=shell)
    pid, gpus, current = result.stdout.split()
    assert (gpus, current, read_holder_pids(state_directory)) == ("0", "0", [pid]), f"{form}: {result.stderr}"


@pytest.mark.parametrize("shell", ["bash", "dash", "zsh", "ksh"])
def test_holder_in_each_sh_form_is_capturing_shell(state_directory, shell):
    for form in SH_FORMS:
        assert_shell_is_holder(state_directory, (shell, "-c"), form)


def test_holder_in_each_csh_form_is_capturing_shell(state_directory):
    for form in CSH_FORMS:
        assert_shell_is_holder(state_directory, ("tcsh", "-f", "-c"), form)


def test_holder_with_process_substitution_is_shell(state_directory):
    assert_shell_is_holder(state_directory, ("bash", "-c"), f"read X < <({GPUALLOC})")


def test_holder_under_python_subprocess_is_python(state_directory):
    script = ("import os, subprocess\n"
              f"subprocess.check_output('{GPUALLOC} | cat', shell=True); print(os.getpid())")
    pid = state_directory.run_script(script, shell=(sys.executable, "-c")).stdout.strip()
    assert read_holder_pids(state_directory) == [pid]


@pytest.mark.parametrize("shell", ["bash", "dash", "zsh"])
def test_background_subshells_get_separate_grants(state_directory, shell):
    result = state_directory.run_script(
        f"""
        for i in 1 2 3 4; do
            ( X=$({GPUALLOC}); echo $X >>devices; until [ $(wc -l <devices) = 4 ]; do sleep 0.01; done ) &
        done
        wait; cat devices""",
        shell=(shell, "-c"),
    )
    assert sorted(result.stdout.split()) == ["0", "1", "2", "3"]


def test_sibling_scripts_with_shared_stdout_get_separate_grants(state_directory):
    script = f"{GPUALLOC}; echo >>requested; until [ $(wc -l <requested) = 3 ]; do sleep 0.01; done"
    (state_directory.path / "script").write_text(script)
    result = state_directory.run_script("X=$(sh script & sh script & sh script; wait); echo $X")
    assert sorted(result.stdout.split()) == ["0", "1", "2"]


def test_captured_script_grant_is_not_parent_of_sibling_grant(state_directory):
    (state_directory.path / "first").write_text(
        f"{GPUALLOC}; touch requested; until [ -e done ]; do sleep 0.01; done")
    (state_directory.path / "second").write_text(
        f"until [ -e requested ]; do sleep 0.01; done; echo $({GPUALLOC}); touch done")
    assert state_directory.run_script("X=$(sh first & sh second; wait); echo $X").stdout == "0 1\n"


def test_repeated_request_reuses_or_replaces_grant(state_directory):
    result = state_directory.run_script(
        f"""
        A=$({GPUALLOC} -n 2); B=$({GPUALLOC} -n 2 | cat); C=$({GPUALLOC})
        E=$({GPUALLOC} -n 4); F=$({GPUALLOC} -n 1); echo $A $B $C $E $F
        grep ALLOC *.alloc"""
    )
    assert result.stdout.splitlines() == ["0,1 0,1 0,1 0,1,2,3 0", "ALLOC 0"]


def test_failed_replacement_keeps_previous_grant(state_directory):
    result = state_directory.run_script(
        f"A=$({GPUALLOC} -n 2); B=$({GPUALLOC} -n 5); echo $A $B $({GPUALLOC} --current)")
    assert result.stdout.split() == ["0,1", "-1", "0,1"]


def test_job_labels_in_one_shell_get_separate_grants(state_directory):
    result = state_directory.run_script(
        f"""
        A=$({GPUALLOC} --job a); B=$({GPUALLOC} --job 'b "c"')
        echo $A $B $({GPUALLOC} --job a) $({GPUALLOC} --current --job 'b "c"')
        gpufree --dir $D --job a; grep ALLOC *.alloc"""
    )
    assert result.stdout.splitlines() == ["0 1 0 1", "ALLOC 1"]


def test_same_label_from_different_holders_gets_separate_grants(lab):
    first, second = lab.start_holder("--job", "train"), lab.start_holder("--job", "train")
    third = lab.start("gpualloc --job train --pid $$; read -r", user="bob")
    assert [first.gpus, second.gpus, third.readline()] == ["0", "1", "2"]
    lab.check_output("gpufree --job train", user="bob")
    assert lab.get_granted_gpus() == [0, 1]


@pytest.mark.parametrize("command", ["gpufree", "X=$(gpufree)", "gpufree | cat", "timeout 60 gpufree"])
def test_gpufree_in_each_form_releases_shell_grant(lab, command):
    other_holder = lab.start_holder()
    assert lab.check_output(f"X=$(gpualloc -n 2); {command}; gpualloc --current; gpufree") == "-1"
    assert other_holder.poll() is None and lab.get_granted_gpus() == [0]


def test_gpufree_execed_by_subshell_keeps_parent_grant(lab):
    script = "X=$(gpualloc -n 2); (Y=$(gpualloc -n 1); exec gpufree); echo $(gpualloc --current)"
    assert lab.check_output(script) == "0,1"


def test_gpufree_in_child_script_keeps_parent_grant(lab):
    assert lab.check_output("X=$(gpualloc); bash -c 'gpufree; true'; echo $(gpualloc --current)") == "0"


def test_pid_option_sets_holder(lab):
    holder = lab.start(["cat"])
    assert lab.check_output(f"gpualloc -n 2 --pid {holder.pid}") == "0,1"
    assert lab.get_granted_gpus() == [0, 1]
    lab.check_output(f"gpufree --pid {holder.pid}")
    assert lab.get_granted_gpus() == []
    lab.check_output(f"gpualloc --pid {holder.pid}", user="root")
    assert lab.get_status()["grants"][0]["user"] == "alice"
    holder.wait()
    assert lab.get_granted_gpus() == []


def test_allocate_with_init_as_parent_exits_64(lab):
    result = lab.run(["gpualloc"])
    assert (result.returncode, result.stdout, lab.get_granted_gpus()) == (64, "-1\n", [])


@pytest.mark.parametrize("shell", ["bash", "dash", "zsh"])
@pytest.mark.parametrize("background_command", ["sleep 600 &", "(sleep 600 &)", "setsid sleep 600 &"])
def test_loop_with_background_jobs_gets_distinct_gpus(lab, shell, background_command):
    script = f"""for i in 1 2 3 4 5; do
        export CUDA_VISIBLE_DEVICES=$(gpualloc); echo $CUDA_VISIBLE_DEVICES; {background_command}
    done"""
    assert lab.check_output([shell, "-c", script]).split() == ["0", "1", "2", "3", "-1"]


def test_loop_with_finished_jobs_reuses_gpus(lab):
    script = "for i in 1 2 3 4 5; do X=$(gpualloc -n 3); echo $X; /bin/true & wait; done"
    assert lab.check_output(script).split() == ["0,1,2"] * 5


# Allocates a GPU, starts a background process, prints its PID and exits.
SPAWN_ORPHAN = "export CUDA_VISIBLE_DEVICES=$(gpualloc); nohup sleep 600 >/dev/null 2>&1 & echo $!; exit"


def test_grant_of_exited_session_leader_passes_to_survivor(lab):
    orphan_pid = lab.check_output(SPAWN_ORPHAN)
    assert lab.run_allocation(user="bob").stdout == "1\n"
    lab.host.kill(int(orphan_pid))
    lab.wait_for_exit(orphan_pid)
    assert lab.run_allocation(user="bob").stdout == "0\n"


def test_grant_of_exited_nested_script_passes_to_survivor(lab):
    lab.host.write("/tmp/script", SPAWN_ORPHAN)
    parent_shell = lab.start("bash /tmp/script; bash /tmp/script; bash /tmp/script; echo done; exec cat")
    orphan_pids = [parent_shell.readline() for _ in range(4)][:3]
    assert lab.run_allocation(user="bob").stdout == "3\n"
    assert lab.get_granted_gpus() == [0, 1, 2]
    lab.host.kill(int(orphan_pids[1]))
    lab.wait_for_exit(orphan_pids[1])
    lab.host.wait_until(lambda: lab.get_granted_gpus() == [0, 2])


def test_grant_does_not_pass_to_unrelated_orphan_in_group(lab):
    parent_shell = lab.start("""bash -c 'X=$(gpualloc); true'; (sleep 600 &); echo done; exec cat""")
    parent_shell.readline()
    lab.host.wait_until(lambda: lab.get_granted_gpus() == [])


def test_surviving_process_allocates_step_of_inherited_grant(lab):
    lab.start_holder("-n", "2", user="bob")
    lab.check_output(
        "X=$(gpualloc -n 2); (while [ -e /proc/$$ ]; do sleep 0.01; done; "
        "gpualloc -n 1 -- sh -c 'echo $CUDA_VISIBLE_DEVICES >devices.new'; mv devices.new devices) &"
    )
    lab.host.wait_until(lambda: lab.host.exists("/home/alice/devices"))
    assert lab.host.read("/home/alice/devices") == "2\n"


# A background subshell that requests GPUs, with the options in {}, once the file `go` exists.
DEFERRED_ALLOCATION = "(until [ -e go ]; do sleep 0.01; done; gpualloc {} -- printenv CUDA_VISIBLE_DEVICES) &"


@pytest.mark.parametrize("options, expected_gpus", [("", "2"), ("-n 1", "2"), ("-n 2 --wait", "2,3")])
def test_child_started_before_request_gets_separate_gpus(lab, options, expected_gpus):
    script = f"{DEFERRED_ALLOCATION.format(options)} X=$(gpualloc -n 2); echo $X; touch go; wait"
    assert lab.check_output(script).split() == ["0,1", expected_gpus]


def test_child_started_before_step_stays_under_job_grant(lab):
    script = f"{DEFERRED_ALLOCATION.format('-n 1')} X=$(gpualloc -n 1); echo $X; touch go; wait"
    lab.start_holder("-n", "2", user="bob")
    assert lab.check_output(["gpualloc", "-n", "2", "--", "bash", "-c", script]).split() == ["2", "3"]


def test_command_concurrent_with_shell_request_gets_separate_gpu(lab):
    script = "gpualloc -- sh -c 'echo $CUDA_VISIBLE_DEVICES; until [ -e go ]; do sleep 0.01; done' & " \
             "X=$(gpualloc); echo $X; touch go; wait; rm go"
    for _ in range(50):
        assert sorted(lab.check_output(script).split()) == ["0", "1"]


def test_child_started_before_request_does_not_inherit_grant(lab):
    orphan_pid = lab.check_output(f"sleep 600 >/dev/null 2>&1 & {SPAWN_ORPHAN}")
    assert lab.get_status()["grants"][0]["pids"] == [int(orphan_pid)]
    lab.host.kill(int(orphan_pid))
    lab.wait_for_exit(orphan_pid)
    assert lab.get_granted_gpus() == []


def test_pid_option_includes_existing_children(lab):
    script = (f"sleep 600 >/dev/null 2>&1 & {DEFERRED_ALLOCATION.format('')} "
              "gpualloc -n 2 --pid $$; touch go; wait $!")
    assert lab.check_output(script).split() == ["0,1", "0,1"]
    assert lab.get_granted_gpus() == [0, 1]
