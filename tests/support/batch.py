"""Helpers for tests of batch jobs on a cell that runs gpualloc as its prolog and epilog."""
import re

from support.host import SANITIZER_OPTIONS

ECHO_GPUS = "echo gpus=$CUDA_VISIBLE_DEVICES"


def install_hooks(cell, data_file_text="GPU=4", consumable="JOB", capacity=16):
    """Installs gpualloc on both hosts, sets the prolog and epilog, and defines the consumable gpu (or g).

    The default `capacity` exceeds the GPU count, so that the scheduler also starts jobs for which no GPU is
    free.
    """
    cell.install(data_file_text)
    cell.add_consumable("gpu", consumable, capacity, shortcut="g")
    cell.set_hooks()


def parse_values(output, name):
    """Returns the VALUE of each line `name`=VALUE in `output`."""
    return [line.strip().split("=", 1)[1] for line in output.splitlines() if line.startswith(f"{name}=")]


def parse_gpu_lists(output):
    """Returns the CUDA_VISIBLE_DEVICES that each ECHO_GPUS printed in `output`."""
    return re.findall(r"^gpus=(.*)$", output, re.MULTILINE)


def count_gpus(output):
    """Returns the number of distinct GPUs that the single ECHO_GPUS in `output` printed."""
    (gpu_list,) = parse_gpu_lists(output)
    assert re.fullmatch(r"-1|\d+(,\d+)*", gpu_list), output
    return 0 if gpu_list == "-1" else len(set(gpu_list.split(",")))


def start_blocked_job(cell, options, script=ECHO_GPUS, **qsub_kwargs):
    """Submits a job and returns it once it has run `script` and is blocked until Job.release."""
    job = cell.qsub(f"{script}\nhold", options, **qsub_kwargs)
    job.wait_for_output("holding")
    return job


def start_external_holder(cell, host, gpu_count):
    """Starts a process outside Grid Engine that holds `gpu_count` GPUs until its `wait` is called."""
    holder = host.start(f"exec gpualloc -n {gpu_count} -- sh -c 'echo allocated; cat'", user="bob")
    cell.cleanups.callback(holder.wait)
    assert holder.readline() == "allocated"
    return holder


def get_ledger_path(host):
    return f"/run/gpualloc/{host.name}.alloc"


def read_grants(host):
    """Returns the comma-separated GPUs of each JOBID record in the ledger, without reaping dead grants."""
    path = get_ledger_path(host)
    records = map(str.split, host.read(path).splitlines() if host.exists(path) else [])
    return {tokens[1]: ",".join(tokens[2:]) for tokens in records if tokens[:1] == ["JOBID"]}


def filter_asan_compatible(limits):
    """Omits address-space limits in a sanitizer build, because ASan reserves terabytes at start-up."""
    return [limit for limit in limits if not (SANITIZER_OPTIONS and re.search("_vmem|_data", limit))]


def make_large_environment(variable_count):
    """Returns the variables V0, V1, ... of 2,000 characters each."""
    return {f"V{index}": "x" * 2000 for index in range(variable_count)}


def make_device_injecting_environment():
    """Returns an 800 kB environment that tries in two ways to inject a CUDA_VISIBLE_DEVICES line.

    The shepherd reads the spooled environment with a 10,000-byte buffer, so the tail of LONG becomes a line
    of its own. A newline in a variable's name has the same effect.
    """
    return {**make_large_environment(400), "LONG": "x" * 9994 + "CUDA_VISIBLE_DEVICES=0,1,2,3",
            "Z\nCUDA_VISIBLE_DEVICES": "0,1,2,3"}
