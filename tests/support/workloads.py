"""A stand-in for a GPU program, and helpers that observe its instances."""
from support.host import wait_until

RUN_DIRECTORY = "/tmp/runs"
# Records its device list in a file named after its PID, and runs until it is killed.
TRAIN_SCRIPT = f"""#!/bin/sh
echo "$CUDA_VISIBLE_DEVICES" >{RUN_DIRECTORY}/.$$
mv {RUN_DIRECTORY}/.$$ {RUN_DIRECTORY}/$$
exec sleep 600 >/dev/null 2>&1
"""


class Workloads:
    """Installs the program `train` on a Lab's host."""

    def __init__(self, lab):
        self.lab, self.host = lab, lab.host
        self.host.mkdir(RUN_DIRECTORY, 0o777)
        self.install_script("train", TRAIN_SCRIPT)

    def install_script(self, name, text):
        self.host.write(f"/usr/local/bin/{name}", text, 0o755)

    def wait_for_runs(self, count):
        """Waits until `count` instances have started. Returns their device lists by PID, oldest first."""
        def list_pids():
            return sorted(int(name) for name in self.host.listdir(RUN_DIRECTORY) if name.isdigit())
        wait_until(lambda: len(list_pids()) >= count, f"{count} instances of train")
        return {pid: self.host.read(f"{RUN_DIRECTORY}/{pid}").strip() for pid in list_pids()}

    def kill_run(self, pid):
        self.host.kill(pid)
        wait_until(lambda: self.host.get_process_state(pid) in (None, "Z"), f"PID {pid} to exit")

    def get_gpus_held_against_other_user(self):
        """Returns the granted GPUs as bob's call sees them. It cannot read alice's environment."""
        table = self.lab.check_output("gpualloc --status --format prometheus", user="bob")
        samples = [line for line in table.splitlines() if line.startswith("gpualloc_gpu_granted_ratio")]
        return [index for index, sample in enumerate(samples) if not sample.endswith(" 0")]
