"""Runs gpualloc without a scheduler: installed on a Host (Lab), or with --dir (StateDirectory)."""
import json
import os
import socket
import subprocess

from support.host import BUILD_DIR, wait_until

DATA_FILE_PATH = "/etc/gpualloc/default.data"
LEDGER_PATH = "/run/gpualloc/node1.alloc"
PRINT_DEVICES = ["printenv", "CUDA_VISIBLE_DEVICES"]
# Blocks in a shell builtin: during an exec, /proc/PID/environ, which --repair reads, is briefly empty.
PRINT_DEVICES_AND_BLOCK = ["sh", "-c", "echo $CUDA_VISIBLE_DEVICES; while read -r line; do :; done"]


def parse_job_gpus(ledger_text):
    """Returns the GPU indexes by job ID. Splits the JOBID records on whitespace, as a site's awk would."""
    records = [line.split() for line in ledger_text.splitlines()]
    return {fields[1]: [int(index) for index in fields[2:]] for fields in records if fields[:1] == ["JOBID"]}


class Lab:
    """A shared host with gpualloc installed and no scheduler. Commands run as alice by default."""

    def __init__(self, host, data_file_text="GPU=4"):
        self.host = host
        host.install(data_file_text)

    def run(self, command, user="alice", **kwargs):
        return self.host.run(command, user=user, **kwargs)

    def check_output(self, command, user="alice", **kwargs):
        return self.host.check_output(command, user=user, **kwargs)

    def start(self, command, user="alice", **kwargs):
        return self.host.start(command, user=user, **kwargs)

    def run_allocation(self, *options, user="alice"):
        """Runs `gpualloc OPTIONS -- COMMAND`, where COMMAND prints its GPUs and exits."""
        return self.run(["gpualloc", *options, "--", *PRINT_DEVICES], user=user)

    def start_allocation(self, *options, user="alice"):
        """Starts `gpualloc OPTIONS -- COMMAND`, where COMMAND prints its GPUs and reads stdin until EOF."""
        return self.start(["gpualloc", *options, "--", *PRINT_DEVICES_AND_BLOCK], user=user)

    def start_holder(self, *options, user="alice"):
        """Like start_allocation, but waits for the grant and stores the device list in `process.gpus`."""
        process = self.start_allocation(*options, user=user)
        process.gpus = process.readline()
        return process

    def start_waiter(self, *options, user="alice"):
        """Like start_allocation with --wait. Returns when the ledger has the waiter's record."""
        process = self.start_allocation("--wait", *options, user=user)
        wait_until(lambda: f"WAIT sh-{process.pid} " in self.read_ledger(), f"PID {process.pid} to queue")
        return process

    def read_ledger(self):
        return self.host.read(LEDGER_PATH)

    def get_status(self, *options):
        """Returns the first node of `gpualloc --status --format json`."""
        output = self.check_output(["gpualloc", "--status", "--format", "json", *options])
        return json.loads(output)["nodes"][0]

    def get_granted_gpus(self):
        return [gpu["number"] for gpu in self.get_status()["gpus"] if gpu["granted"]]

    def wait_for_exit(self, pid):
        """Waits until the process has exited and been reaped."""
        wait_until(lambda: self.host.get_process_state(int(pid)) is None, f"PID {pid} to exit")


class StateDirectory:
    """A directory for the built binary's --dir, which needs no root. Scripts call `gpualloc --dir $D`."""

    def __init__(self, path, data_file_text="GPU=4"):
        self.path = path
        self.node_name = socket.gethostname().split(".")[0]
        self.ledger_path = path / f"{self.node_name}.alloc"
        self.data_path = path / "default.data"
        self.data_path.write_text(data_file_text)
        self.data_path.chmod(0o644)
        sanitizer_env = {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")}
        self.env = {"PATH": f"{BUILD_DIR}:/usr/bin:/bin", "D": str(path), "HOME": str(path), **sanitizer_env}

    def run_script(self, script, shell=("bash", "-c"), env=None):
        return self._run_argv([*shell, script], env)

    def run(self, *options, program="gpualloc", env=None):
        return self._run_argv([program, "--dir", self.path, *options], env)

    def _run_argv(self, argv, env):
        return subprocess.run(
            argv,
            env={**self.env, **(env or {})},
            cwd=self.path,
            capture_output=True,
            timeout=60,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            errors="surrogateescape",
        )
