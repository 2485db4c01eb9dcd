"""Runs mixed jobs from two users on a cell with device isolation, and deletes, kills or suspends some."""
import argparse
import collections
import contextlib
import random
import signal
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from support.cell import QMASTER_LOG_PATH, Cell
from support.fake_driver import FakeDriver
from support.host import USER_IDS, UnavailableError, wait_until
from support.shepherd_wrapper import (WRAPPER_CONFIG, get_live_grants, install_all_hooks, list_job_cgroups,
                                      start_load_sensor)

JOB_SCRIPT_PATH = "/usr/local/bin/soak-job"
EVENT_LOG_PATH = "/home/soak.log"
JOB_TYPE_WEIGHTS = {"plain": 50, "array": 8, "parallel": 8, "interactive": 8, "steps": 8, "orphan": 10,
                    "limited": 8}
JOB_TYPE_OPTIONS = {"array": ["-t", "1-3"], "parallel": ["-pe", "spread", "2"],
                    "limited": ["-l", "h_stack=512K"]}
FAULT_WEIGHTS = {"none": 80, "qdel": 9, "kill job": 4, "kill shepherd": 4, "suspend": 3}
MAX_ACTIVE_JOBS = 40
STALL_TIMEOUT = 180  # the run fails if no job finishes for this many seconds
POLL_INTERVAL = 0.3  # seconds


@dataclass
class Job:
    name: str
    user: str
    job_type: str
    gpu_count: int
    fault: str
    run_seconds: float
    qdel_delay: float  # seconds after submission at which a job that has not started is deleted
    id: str = ""
    qrsh_process: object = None  # only for an interactive job
    submit_time: float = field(default_factory=time.monotonic)
    is_fault_injected: bool = False

    def get_log_names(self):
        """Returns the names under which the job and its tasks write to the event log."""
        if self.job_type == "array":
            return [f"{self.name}.{task}" for task in (1, 2, 3)]
        if self.job_type == "parallel":
            return [self.name, f"{self.name}/1", f"{self.name}/2"]
        return [self.name]

    def is_active(self, job_states):
        return self.qrsh_process.poll() is None if self.qrsh_process else self.id in job_states


def generate_job(rng, index):
    job_type, fault = (rng.choices(list(weights), weights.values())[0]
                       for weights in (JOB_TYPE_WEIGHTS, FAULT_WEIGHTS))
    if job_type == "interactive" or (fault.startswith("kill") and job_type in ("array", "parallel")):
        fault = "none"
    gpu_count = rng.choice((1, 1, 2) if job_type in ("steps", "parallel") else (0, 0, 1, 1, 1, 1, 2, 3))
    # A job must still be running when its signal or suspension is injected.
    if fault.startswith("kill"):
        run_seconds = 600
    elif fault == "suspend":
        run_seconds = 1.5
    else:
        run_seconds = round(rng.uniform(0, 0.3), 2)
    user = rng.choice(list(USER_IDS))
    return Job(f"j{index}", user, job_type, gpu_count, fault, run_seconds, qdel_delay=rng.uniform(0, 10))


def configure_cell(cell):
    install_all_hooks(cell, "HOOKS=yes", "YES", 4)
    cell.add_pe("spread", "1")
    cell.master.write(EVENT_LOG_PATH, "", 0o666)
    for host in cell.hosts:
        host.write(JOB_SCRIPT_PATH, Path(__file__).with_name("job.sh").read_text(), 0o755)
        for card in FakeDriver(host, log_calls=False).cards:
            host.write(f"/run/soak/{card.uuid}", f"nvidia{card.minor}\n")
    start_load_sensor(cell)


def submit_job(cell, job):
    options = ["-N", job.name, "-l", f"gpu={job.gpu_count}", *JOB_TYPE_OPTIONS.get(job.job_type, [])]
    command = [JOB_SCRIPT_PATH, job.name, job.gpu_count, job.job_type, job.run_seconds]
    if job.job_type == "interactive":
        job.qrsh_process = cell.master.start(["qrsh", "-now", "no", "-nostdin", *options, *command], job.user)
    else:
        qsub = ["qsub", "-terse", "-r", "n", "-j", "y", "-o", f"/home/{job.user}/output"]
        job.id = cell.master.check_output([*qsub, *options, *command], user=job.user).split(".")[0]


def find_host(cell, name):
    return next(host for host in cell.hosts if host.name == name)


def suspend_and_resume_job(cell, job, host, shepherd_pid, shell_pid):
    """A shepherd can lose a SIGCONT that arrives while it handles the SIGSTOP, so this waits in between."""
    def is_stopped_or_finished():
        shell_state = host.get_process_state(shell_pid)
        return shell_state is None or (shell_state, host.get_process_state(shepherd_pid)) == ("T", "S")

    cell.run(["qmod", "-sj", job.id])
    with contextlib.suppress(AssertionError):  # the suspension may not have taken effect
        wait_until(is_stopped_or_finished, timeout=5)
    cell.run(["qmod", "-usj", job.id])


def inject_fault(cell, job, events):
    """Injects the job's fault if the job has reached the state for it, and otherwise does nothing."""
    start_events = events[job.name, "started"]
    if job.fault == "qdel":
        if time.monotonic() < job.submit_time + job.qdel_delay and not start_events:
            return
        cell.run(["qdel", job.id], user=job.user)
    elif not start_events:
        return
    elif job.fault == "suspend":
        # Grid Engine itself may kill a job that is suspended while it launches a task.
        if job.job_type == "parallel" and not events[job.get_log_names()[-1], "started"]:
            return
        host_name, shepherd_pid, shell_pid = start_events[0]
        suspend_and_resume_job(cell, job, find_host(cell, host_name), shepherd_pid, shell_pid)
    else:
        host_name, shepherd_pid, shell_pid = start_events[0]
        killed_pid = shepherd_pid if job.fault == "kill shepherd" else shell_pid
        find_host(cell, host_name).kill(int(killed_pid), signal.SIGKILL)
    job.is_fault_injected = True


def read_events(cell):
    """Returns the arguments of each complete line of the event log, keyed by (name, event)."""
    events = collections.defaultdict(list)
    for name, event, *arguments in map(str.split, cell.master.read(EVENT_LOG_PATH).split("\n")[:-1]):
        events[name, event].append(arguments)
    return events


def run_jobs(cell, job_count, rng):
    """Runs `job_count` jobs, or stops at the first violation. Returns the finished jobs and violations."""
    jobs, active_jobs, last_finish_time = [], [], time.monotonic()
    while active_jobs or len(jobs) < job_count:
        while len(active_jobs) < MAX_ACTIVE_JOBS and len(jobs) < job_count:
            job = generate_job(rng, len(jobs))
            jobs.append(job)
            active_jobs.append(job)
            submit_job(cell, job)
            if len(jobs) % 100 == 0:
                print(f"{len(jobs)} submitted", flush=True)

        events = read_events(cell)
        for job in active_jobs:
            if job.fault != "none" and not job.is_fault_injected:
                inject_fault(cell, job, events)

        job_states = cell.get_job_states()
        remaining_jobs = [job for job in active_jobs if job.is_active(job_states)]
        if len(remaining_jobs) < len(active_jobs):
            active_jobs, last_finish_time = remaining_jobs, time.monotonic()

        violations = [f"queue {queue} is in error" for queue in cell.get_queues_in_error()]
        violations += [f"{job} is in error" for job in active_jobs
                       if "E" in "".join(job_states.get(job.id, []))]
        if time.monotonic() > last_finish_time + STALL_TIMEOUT:
            violations += [f"{job} is still in state {job_states.get(job.id)} after {STALL_TIMEOUT} s"
                           for job in active_jobs]
        if violations:
            return [job for job in jobs if job not in active_jobs], violations
        time.sleep(POLL_INTERVAL)
    return jobs, []


def find_job_violations(jobs, events):
    """Yields a message for each job that was lost, ran twice, or logged a violation."""
    for job in jobs:
        may_be_terminated = job.fault == "qdel" or job.fault.startswith("kill")
        for name in job.get_log_names():
            start_count, finish_count = len(events[name, "started"]), len(events[name, "finished"])
            if start_count > 1 or (not may_be_terminated and (start_count, finish_count) != (1, 1)):
                yield f"{name} started {start_count} times and finished {finish_count} times: {job}"
            yield from (f"{name} {' '.join(arguments)}: {job}" for arguments in events[name, "violation"])


def find_leaks(cell):
    """Yields a message for each host that keeps a job cgroup or a grant after all jobs have finished."""
    for host in cell.hosts:
        try:
            wait_until(lambda: not list_job_cgroups(host) and not get_live_grants(host), "an idle host")
        except AssertionError:
            yield f"{host.name} still has cgroups {list_job_cgroups(host)} and grants {get_live_grants(host)}"


def print_summary(jobs, events, violations, elapsed_seconds):
    start_count = sum(len(lines) for (_, event), lines in events.items() if event == "started")
    print(f"{len(jobs)} jobs in {elapsed_seconds:.0f} s; {start_count} scripts and tasks started")
    print("job types:", dict(collections.Counter(job.job_type for job in jobs)))
    print("injected faults:", dict(collections.Counter(job.fault for job in jobs if job.is_fault_injected)))
    print(*violations or ["no job was lost, ran twice or got a GPU in use, and no queue went into error"],
          sep="\n")


def main():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=2000, help="number of jobs (default: 2000)")
    parser.add_argument("--seed", type=int, default=1, help="random seed for jobs and faults (default: 1)")
    parser.add_argument("--cgroups", choices=("all", "v1", "v2"), default="all",
                        help="cgroup versions that the hosts mount (default: all)")
    options = parser.parse_args()
    start_time = time.monotonic()
    with Cell(config=WRAPPER_CONFIG, cgroups=options.cgroups) as cell:
        configure_cell(cell)
        jobs, violations = run_jobs(cell, options.count, random.Random(options.seed))
        events = read_events(cell)
        # After an aborted run jobs are still active, so their grants are not leaks.
        violations = [*(violations or find_leaks(cell)), *find_job_violations(jobs, events)]
        if violations:
            print(cell.run(f"grep -v '|I|' {QMASTER_LOG_PATH} | tail -40; tail /home/*/output").stdout)
    print_summary(jobs, events, violations, time.monotonic() - start_time)
    return 1 if violations else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except UnavailableError as error:
        sys.exit(f"scripts/soak: {error}")
