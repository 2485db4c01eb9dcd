"""Helpers that allocate GPUs on a Host through the installed binary, without a scheduler."""
import contextlib
import re


def get_job_environment(host, *options, user="alice", env=None):
    """Returns the environment of a command run by `gpualloc OPTIONS --`. Its grant has ended on return."""
    result = host.run(["gpualloc", *options, "--", "env"], user=user, env=env, check=True)
    return dict(line.split("=", 1) for line in result.stdout.splitlines())


def get_granted_devices(host, *options, user="alice"):
    """Returns the CUDA_VISIBLE_DEVICES of a command run by `gpualloc OPTIONS --`."""
    return get_job_environment(host, *options, user=user)["CUDA_VISIBLE_DEVICES"]


def try_allocate(host, *options, user="alice"):
    """Runs `$(gpualloc OPTIONS)` in a shell that then exits. Returns gpualloc's exit code and output."""
    script = 'devices=$(gpualloc "$@"); exit_code=$?; echo "$devices"; exit $exit_code'
    return host.run(["sh", "-c", script, "sh", *options], user=user)


def start_holder(host, *options, user="alice"):
    """Starts a shell under `gpualloc OPTIONS --`, for run_in_job. Its `gpus` is its CUDA_VISIBLE_DEVICES."""
    job = host.start(["gpualloc", *options, "--", "sh"], user=user)
    job.gpus = run_in_job(job, "echo $CUDA_VISIBLE_DEVICES")
    return job


def run_in_job(job, command):
    """Runs `command`, which must print exactly one line, in a start_holder shell. Returns that line."""
    with contextlib.suppress(BrokenPipeError):  # readline reports the exit code and stderr of a dead job
        job.send(command + "\n")
    return job.readline()


def get_status_row(host, gpu_index):
    """Returns the --status row of GPU `gpu_index` and its indented detail lines, joined by single spaces."""
    table = host.check_output("gpualloc --status", user="bob")
    row = re.search(rf"^ ?{gpu_index} .*(\n {{3}}.*)*", table, re.MULTILINE)
    assert row, table
    return " ".join(row[0].split())
