"""Invalid input gives one error message, its exit code, and the device list -1, which hides every GPU."""
import json

import pytest

from support.lab import parse_job_gpus


def assert_allocation_fails(result, exit_code, expected_message):
    assert (result.returncode, result.stdout) == (exit_code, "-1\n"), result.stderr
    assert result.stderr.count("\n") == 1 and expected_message in result.stderr


@pytest.mark.parametrize(
    "options, expected_message",
    [
        (["--bogus"], "no option --bogus"),
        (["2"], "follows -n"),
        (["status"], "written --status"),
        (["-n"], "-n"),
        (["-n", ""], "-n"),
        (["-n", "0"], "-n takes"),
        (["-n", "-1"], "-n takes"),
        (["-n", "1.5"], "-n takes"),
        (["-n", "two"], "-n takes"),
        (["-n", "0,5"], "-n takes"),
        (["-n", "1", "-n", "2"], "-n"),
        (["--wait=soon"], "--wait takes"),
        (["--wait", "10"], "--wait="),
        (["--min-memory", "40"], "its unit"),
        (["--devices", "a"], "--devices takes"),
        (["--format", "table"], "--format here"),
        (["--job", "12"], "begins with a letter"),
        (["--pid", "x"], "--pid takes"),
        (["--pid", "4194304"], "no such process"),
        (["--current", "-n", "1"], "does not go with"),
        (["--yes"], "does not go"),
    ],
)
def test_allocate_with_invalid_options_exits_64(state_directory, options, expected_message):
    assert_allocation_fails(state_directory.run(*options), 64, expected_message)
    assert not state_directory.ledger_path.exists()


def test_allocate_failure_hides_all_gpus_in_each_format(state_directory):
    env = {"CUDA_VISIBLE_DEVICES": "0"}
    for invalid_options in ("-n 5", "--bogus", "-n"):
        command = f"gpualloc --dir $D {invalid_options} --format"
        sh_script = f'eval "$({command} sh)"; echo $CUDA_VISIBLE_DEVICES'
        assert state_directory.run_script(sh_script, env=env).stdout == "-1\n"
        csh_script = f"eval `{command} csh`\necho $CUDA_VISIBLE_DEVICES"
        assert state_directory.run_script(csh_script, ("tcsh", "-fc"), env).stdout == "-1\n"
        assignment = json.loads(state_directory.run_script(f"{command} json").stdout)
        assert assignment["variables"]["CUDA_VISIBLE_DEVICES"] == "-1"


@pytest.mark.parametrize(
    "options, exit_code",
    [
        (["--prolog", "--bogus"], 1),
        (["--prolog"], 1),
        (["--shepherd", "--bogus"], 8),
        (["--epilog", "--bogus"], 0),
        (["--status", "--format", "sh"], 64),
        (["--drain", "0"], 64),
        (["--status", "--history"], 64),
        (["--"], 64),
    ],
)
def test_other_command_failure_uses_own_exit_code_and_empty_stdout(lab, options, exit_code):
    result = lab.run(["gpualloc", *options])
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (exit_code, "", 1)


@pytest.mark.parametrize("program", ["gpualloc", "gpufree"])
def test_help_has_examples_and_fits_80_columns(state_directory, program):
    result = state_directory.run("--help", program=program)
    assert result.returncode == 0 and f"Usage: {program}" in result.stdout and "Examples:" in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80


def test_allocate_more_than_node_has_fails_despite_wait(state_directory):
    assert_allocation_fails(state_directory.run("-n", "5", "--wait"), 69, "this node has 4")


def test_allocate_with_invalid_data_file_leaves_ledger_unchanged(state_directory):
    state_directory.run()
    ledger_before = state_directory.ledger_path.read_bytes()
    state_directory.data_path.write_text("CPU=4\nGPUS=2\n")
    expected_message = f'{state_directory.data_path}:2: there is no key "GPUS"; the nearest is GPU'
    assert_allocation_fails(state_directory.run("-n", "2"), 78, expected_message)
    assert state_directory.ledger_path.read_bytes() == ledger_before


def test_allocate_with_dangling_data_file_link_exits_78(state_directory):
    (state_directory.path / f"{state_directory.node_name}.data").symlink_to("elsewhere")
    assert_allocation_fails(state_directory.run(), 78, "dangling symbolic link")


def test_allocate_with_missing_dir_exits_74(state_directory):
    assert_allocation_fails(state_directory.run_script("gpualloc --dir $D/absent"), 74, "mkdir")


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda text: b"",
        lambda text: text[:-4],
        lambda text: b"\0" * len(text),
        lambda text: text.replace(b"ALLOC 0", b"ALLOC"),
    ],
)
def test_corrupt_ledger_fails_commands_and_is_left_unchanged(state_directory, corrupt):
    state_directory.run()
    corrupted_ledger = corrupt(state_directory.ledger_path.read_bytes())
    state_directory.ledger_path.write_bytes(corrupted_ledger)
    assert_allocation_fails(state_directory.run(), 74, "--repair")
    assert state_directory.run(program="gpufree").returncode == 74
    assert state_directory.run("--status").returncode == 74
    assert state_directory.ledger_path.read_bytes() == corrupted_ledger


def test_legacy_ledger_jobs_are_imported_until_root_frees_them(lab):
    lab.host.write(
        "/run/gpualloc/node1.alloc",
        "// GPUs in use\r\nALLOC 0 2\r\n-----\r\nJOBID 1234 0 2\r\n" "STAMP 1234 12.04.2010 09:30:00\r\n",
        0o660,
    )
    assert lab.start_holder("-n", "2").gpus == "1,3"
    assert parse_job_gpus(lab.read_ledger())["1234"] == [0, 2]
    assert "STAMP 1234 2010-04-12T09:30:00Z" in lab.read_ledger()
    assert lab.run("gpufree --job 1234").returncode == 77
    lab.check_output("gpufree --job 1234", user="root")
    assert lab.get_granted_gpus() == [1, 3]


def test_allocate_with_unavailable_format_grants_nothing(state_directory):
    assert_allocation_fails(state_directory.run("--format", "uuid"), 69, "UUID of GPU 0 is not known")
    assert not state_directory.ledger_path.exists()


def test_gpufree_with_gpu_index_explains_its_own_usage(state_directory):
    result = state_directory.run("0", program="gpufree")
    assert result.returncode == 64
    assert "gpufree --help" in result.stderr and "follows -n" not in result.stderr


def test_data_file_with_no_break_space_is_read(state_directory):
    state_directory.data_path.write_bytes("CPU=4\u00a0GPU=2\n".encode())
    assert state_directory.run("-n", "2", "--", "printenv", "CUDA_VISIBLE_DEVICES").stdout == "0,1\n"
