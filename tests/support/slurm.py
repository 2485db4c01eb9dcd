"""A one-node Slurm cluster with four GPU device files, in a disposable host."""
import os

from support.host import HOST_BUILD_DIR, Host, UnavailableError, wait_until

GPU_COUNT = 4
NVIDIA_MAJOR = 195
SLURM_CONFIG = """
ClusterName=test
SlurmctldHost=node1(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
MailProg=/bin/true
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/spool
SlurmctldLogFile=/run/slurm/slurmctld.log
SlurmdLogFile=/run/slurm/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin={task_plugin}
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
GresTypes=gpu
NodeName=node1 NodeAddr=127.0.0.1 CPUs=16 Gres=gpu:4
PartitionName=main Nodes=node1 Default=YES
"""
CGROUP_CONFIG = "CgroupPlugin=cgroup/v1\nCgroupMountpoint=/sys/fs/cgroup\nConstrainDevices=yes\n"


class SlurmHost(Host):
    """gpualloc is on PATH, but is neither setgid nor set up. `constrains_devices` requires cgroup v1."""

    def __init__(self, constrains_devices: bool = False) -> None:
        if not os.path.exists("/usr/sbin/slurmctld"):
            raise UnavailableError("Slurm is not installed; run scripts/dependencies cell")
        super().__init__("node1", cgroups="v1" if constrains_devices else None)
        try:
            self._start_daemons(constrains_devices)
        except BaseException:
            self.close()
            raise

    def _start_daemons(self, constrains_devices):
        self.check_output(f"ln -sf {HOST_BUILD_DIR}/gpualloc {HOST_BUILD_DIR}/gpufree /usr/local/bin")
        # Slurm's getaddrinfo fails unless an interface other than loopback has an address.
        self.check_output("ip link add eth0 type veth peer eth1 && ip address add 192.0.2.1/24 dev eth0")
        for index in range(GPU_COUNT):
            self.mknod(f"/dev/nvidia{index}", NVIDIA_MAJOR, index)
        self.mkdir("/run/slurm/state")
        self.mkdir("/run/slurm/spool")
        self.write("/etc/slurm/slurm.conf",
                   SLURM_CONFIG.format(task_plugin="task/cgroup" if constrains_devices else "task/none"))
        self.write("/etc/slurm/gres.conf", f"Name=gpu File=/dev/nvidia[0-{GPU_COUNT - 1}]\n")
        self.write("/etc/slurm/cgroup.conf", CGROUP_CONFIG)
        self.check_output("slurmctld && slurmd")
        wait_until(lambda: self.run("sinfo -h -o %t").stdout.strip() == "idle", "the Slurm node to be idle")

    def submit(self, script_path, *options, user="alice"):
        """Returns the id of the job, which writes to slurm-ID.out in the user's home directory."""
        return self.check_output(["sbatch", "--parsable", *options, script_path], user=user)

    def wait_for_output(self, job_id, user="alice", timeout=60):
        wait_until(lambda: not self.check_output(["squeue", "-h", "-j", job_id]), "the job to end", timeout)
        return self.read(f"/home/{user}/slurm-{job_id}.out")

    def run_batch_script(self, script: str, *options: str, timeout: float = 60) -> str:
        self.write("/tmp/job.sh", f"#!/bin/bash\n{script}\n")
        return self.wait_for_output(self.submit("/tmp/job.sh", *options), timeout=timeout)
