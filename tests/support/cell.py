"""A real Grid Engine cell on two temporary hosts: node1 (qmaster and execd) and node2 (execd).

The hosts share only /home. The cell has one queue, all.q, and three tightly integrated parallel environments:
smp (one host), mpi (round robin) and fill (fill up).
"""
import contextlib
import itertools
import json
import os
import re
import shlex
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from support import distribution
from support.distribution import BINARY_DIR, IS_OCS, SGE_ROOT, SPOOL_DIR
from support.host import DEFAULT_PATH, Host, UnavailableError, wait_until

QMASTER_LOG_PATH = f"{SPOOL_DIR}/qmaster/messages"
QMASTER_PORT, EXECD_PORT = 6444, 6445
QUEUE = "all.q"
PROLOG = "root@/usr/local/bin/gpualloc --prolog"
EPILOG = "root@/usr/local/bin/gpufree --epilog"
WRAPPER = "/usr/local/bin/gpualloc-shepherd"
CELL_TIMEOUT = 60  # seconds
QMASTER_POLL_INTERVAL = 0.3  # seconds between queries while the qmaster logs nothing

# With log_info, execd logs each configuration that it receives, and the qmaster logs each modification.
# Cell.wait_for_execd_config and CellSnapshot depend on both.
GLOBAL_CONFIG = {"load_report_time": "00:00:01", "mailer": "/bin/true", "loglevel": "log_info",
                 "shell_start_mode": "unix_behavior", "login_shells": "none",
                 "reporting_params": "accounting=true reporting=false accounting_flush_time=00:00:00"}
SCHEDULER_CONFIG = {"schedule_interval": "0:0:1", "flush_submit_sec": "1", "flush_finish_sec": "1",
                    "job_load_adjustments": "NONE", "schedd_job_info": "true"}
# The attributes of a parallel environment that only one scheduler has.
PE_EXTENSIONS = (dict.fromkeys(("ign_sreq_on_mhost", "master_forks_slaves", "daemon_forks_slaves"), "FALSE")
                 if IS_OCS else {"qsort_args": "NONE"})

# `hold` blocks on a FIFO until Job.release writes a line to it. Whichever side comes first creates the FIFO.
JOB_SCRIPT_HEADER = """#!/bin/bash
release_fifo=~/release.$JOB_ID.${SGE_TASK_ID/undefined/1}
hold() { mkfifo $release_fifo 2>/dev/null; echo holding; read -r _ <$release_fifo; }
"""


def parse_config(text):
    """Returns the attributes of a Grid Engine object in qconf's format, as a dictionary."""
    rows = [line.split() for line in text.replace("\\\n", "").splitlines()]
    return {key: " ".join(tokens) for key, *tokens in filter(None, rows) if not key.startswith("#")}


def edit_config(text, changes):
    """Returns `text`, a Grid Engine object in qconf's format, with the attributes in `changes` set."""
    return "".join(f"{key} {value}\n" for key, value in {**parse_config(text), **changes}.items())


@dataclass
class Job:
    """A submitted batch job. `task` parameters select an array task, and are 1 for other jobs."""

    cell: "Cell"
    id: str
    user: str

    def get_states(self):
        """Returns qstat's state (r, qw, Eqw, ...) of each task that is still pending or running."""
        return self.cell.get_job_states().get(self.id, [])

    def read_output(self, task=1):
        """Returns the stdout and stderr written so far, including those of the prolog and epilog."""
        # Outside an array, $TASK_ID in a path becomes 0, or is not expanded.
        for suffix in (f"{self.id}.{task}", f"{self.id}.0", f"{self.id}.$TASK_ID"):
            with contextlib.suppress(FileNotFoundError):
                return self.cell.master.read(f"/home/{self.user}/job.{suffix}")
        return ""

    def read_accounting(self):
        """Returns (failed, exit_status) of each finished run and task."""
        path = f"{SGE_ROOT}/default/common/accounting{'.jsonl' if IS_OCS else ''}"
        lines = self.cell.master.read(path).splitlines() if self.cell.master.exists(path) else []
        if IS_OCS:
            return [(record["failed"], record["exit_status"]) for record in map(json.loads, lines)
                    if str(record["job_number"]) == self.id]
        rows = [line.split(":") for line in lines if line[0] != "#"]
        return [(int(row[11]), int(row[12])) for row in rows if row[5] == self.id]

    @contextlib.contextmanager
    def _add_details_on_timeout(self):
        try:
            yield
        except AssertionError as error:
            details = self.cell.run(["qstat", "-j", self.id]).stdout[-2000:]
            raise AssertionError(f"job {self.id}: {error}\n{self.read_output()}\n{details}") from None

    def wait_until(self, condition, description):
        """Cell.wait_until, with the job's output and `qstat -j` in the timeout message."""
        with self._add_details_on_timeout():
            return self.cell.wait_until(condition, description)

    def wait_for_qmaster(self, condition, description):
        """Cell.wait_for_qmaster, with the job's output and `qstat -j` in the timeout message."""
        with self._add_details_on_timeout():
            return self.cell.wait_for_qmaster(condition, description)

    def wait_for_output(self, text, task=1):
        """Waits until the output contains `text`, and returns the output."""
        self.wait_until(lambda: text in self.read_output(task), repr(text))
        return self.read_output(task)

    def wait_for_state(self, state):
        self.wait_for_qmaster(lambda: state in self.get_states(), f"state {state}")

    def wait(self):
        """Waits until the qmaster has removed the job, and returns its output."""
        self.wait_for_qmaster(lambda: not self.get_states(), "the job to finish")
        return self.read_output()

    def release(self, task=1):
        """Makes the script's current or next `hold` return."""
        self.cell.write_fifo_line(f"{self.user}/release.{self.id}.{task}")

    def delete(self):
        self.cell.run(["qdel", self.id], user=self.user)
        self.wait()


class Cell:
    """A running cell. `config` overrides the initial global configuration, which is faster than `configure`.

    `cleanups` holds callbacks that revert what CellSnapshot does not record, such as mounts and processes.
    CellSnapshot.restore runs them after it has deleted all jobs.
    """

    def __init__(self, slots=16, config=None, cgroups="all"):
        if not distribution.is_installed():
            raise UnavailableError("the cell needs gridengine-master, gridengine-exec and gridengine-client")
        self.cleanups = contextlib.ExitStack()
        self._file_numbers = itertools.count()
        self._qmaster_log_offset = 0
        self._last_wake_second = 0
        self._wake_processes = {}
        with contextlib.ExitStack() as stack:
            self._home_dir = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpualloc-cell-")))
            self._home_dir.chmod(0o755)
            self._open_fifos = stack.enter_context(contextlib.ExitStack())
            shared_directories = {"/home": self._home_dir, **distribution.SHARED_DIRECTORIES}
            self.hosts = [stack.enter_context(Host(name, cgroups, shared_directories))
                          for name in ("node1", "node2")]
            self.master, self.slave = self.hosts
            self._provision_hosts()
            self._initialize_qmaster_spool({**GLOBAL_CONFIG, **(config or {})})
            self._start_qmaster()
            self._add_default_objects(slots)
            self.start_execd(*self.hosts)
            self.wait_until_ready()
            if IS_OCS:  # version 9.1 limits a new host's slots to its cores
                self.qconf("-rattr", "exechost", "complex_values", "slots=9999", "node1", "node2")
            self._resources = stack.pop_all()

    def close(self):
        self._resources.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    # Start-up

    def _provision_hosts(self):
        """Connects the hosts with a veth pair, and creates an empty cell directory and spool on each."""
        endpoints = [["eth0", "netns", str(host.outer_pid)] for host in self.hosts]
        subprocess.run(["ip", "link", "add", *endpoints[0], "type", "veth", "peer", *endpoints[1]],
                       env={"PATH": DEFAULT_PATH}, check=True)
        for host_number, host in enumerate(self.hosts, 1):
            host.write("/etc/hosts", "127.0.0.1 localhost\n192.0.2.1 node1\n192.0.2.2 node2\n")
            host.write("/etc/services", f"sge_qmaster {QMASTER_PORT}/tcp\nsge_execd {EXECD_PORT}/tcp\n")
            host.env.update(SGE_ROOT=SGE_ROOT, SGE_CELL="default", PATH=f"{BINARY_DIR}:{host.env['PATH']}")
            host.check_output(f"""set -e
                ip address add 192.0.2.{host_number}/24 dev eth0; ip link set eth0 up
                mount -t tmpfs -o mode=755 tmpfs {SPOOL_DIR}
                rm -rf {SGE_ROOT}/default /etc/default/gridengine
                install -d -o sgeadmin -g sgeadmin {SGE_ROOT}/default/common \\
                    {SPOOL_DIR}/{{execd,qmaster,spooldb}}
                echo node1 >{SGE_ROOT}/default/common/act_qmaster
                chown -R sgeadmin: {SGE_ROOT}/default""")
            distribution.prepare_root(host)

    def _initialize_qmaster_spool(self, config):
        self.master.write("/tmp/global", edit_config(distribution.read_default_config(self.master), config))
        distribution.initialize_qmaster_spool(self.master, "/tmp/global")

    def _start_qmaster(self):
        # In the foreground (SGE_ND) the qmaster prints every scheduler run, and would block on a full pipe.
        self.qmaster = self.master.start("exec sge_qmaster &>/dev/null", env={"SGE_ND": "1"})
        wait_until(lambda: f":{QMASTER_PORT:04X} " in self.master.read("/proc/net/tcp"), "the qmaster's port")
        wait_until(lambda: self.run(["qconf", "-sh"]).returncode == 0, "the qmaster to accept requests")

    def _add_default_objects(self, slots):
        for option in ("-ah", "-as"):
            self.qconf(option, "node1,node2")
        self.load_object("-Msconf", edit_config(self.qconf("-ssconf"), SCHEDULER_CONFIG))
        for name, allocation_rule in (("smp", "$pe_slots"), ("mpi", "$round_robin"), ("fill", "$fill_up")):
            self._define_pe(name, allocation_rule)
        self.add_queue(QUEUE, slots=slots)

    def start_execd(self, *hosts):
        """Starts execd with a minimal environment, as an init script does, because jobs inherit it."""
        launchers = []
        for host in hosts:
            assignments = [f"{name}={value}" for name, value in host.env.items()]
            launchers.append(host.start(["env", "-i", *assignments, "sge_execd"]))
        for launcher in launchers:
            result = launcher.wait()
            assert result.returncode == 0, f"sge_execd: {result}"

    # Commands, daemons and logs

    def run(self, command, user="root", **kwargs):
        return self.master.run(command, user=user, **kwargs)

    def qconf(self, *arguments):
        return self.master.check_output(["qconf", *arguments], env={"SGE_SINGLE_LINE": "1"})

    def get_version(self):
        """Returns the scheduler's version, such as (8, 1, 9)."""
        return tuple(map(int, re.search(r"(\d+)\.(\d+)\.(\d+)", self.qconf("-help")).groups()))

    def get_spool_dir(self, host):
        return f"{SPOOL_DIR}/execd/{host.name}"

    def list_active_jobs(self, host):
        """Returns the JOB.TASK directories that execd has on `host`."""
        return host.listdir(f"{self.get_spool_dir(host)}/active_jobs")

    def read_execd_pid(self, host):
        return int(host.read(f"{self.get_spool_dir(host)}/execd.pid"))

    def read_qmaster_log(self):
        """Returns what the qmaster has logged since the last reset_qmaster_log."""
        return self.master.read(QMASTER_LOG_PATH)[self._qmaster_log_offset:]

    def reset_qmaster_log(self):
        self._qmaster_log_offset += len(self.read_qmaster_log())

    # Waiting

    def _wake_execds(self):
        """Pings each execd that has a job, once per wall-clock second.

        execd sends at most one report per wall-clock second, and only when its main loop wakes up. Without a
        message that is a full second after the previous wake-up, which would delay the end of every job.
        """
        second = int(time.time())
        if second == self._last_wake_second:
            return
        self._last_wake_second = second
        for host in self.hosts:
            previous_ping = self._wake_processes.get(host)
            if self.list_active_jobs(host) and (previous_ping is None or previous_ping.poll() is not None):
                self._wake_processes[host] = host.start(["qping", "-info", host.name, EXECD_PORT, "execd", 1])
                self._wake_processes[host].close_stdin()

    def wait_until(self, condition, description, timeout=CELL_TIMEOUT):
        """Returns the first true value of `condition`, which may depend on a report from execd."""
        def poll():
            if not (value := condition()):
                self._wake_execds()
            return value

        self._last_wake_second = int(time.time())
        return wait_until(poll, description, timeout)

    def wait_for_qmaster(self, condition, description, timeout=CELL_TIMEOUT):
        """wait_until for a `condition` that queries the qmaster, at a cost of 10 to 20 ms of CPU per query.

        Evaluates `condition` when the qmaster's log grows, and otherwise every QMASTER_POLL_INTERVAL.
        """
        last_log_size, next_poll_time = None, 0

        def poll():
            nonlocal last_log_size, next_poll_time
            log_size = self.master.stat(QMASTER_LOG_PATH).st_size
            if log_size == last_log_size and time.monotonic() < next_poll_time:
                return False
            last_log_size, next_poll_time = log_size, time.monotonic() + QMASTER_POLL_INTERVAL
            return condition()

        return self.wait_until(poll, description, timeout)

    def wait_until_ready(self):
        wait_until(lambda: not any(self.get_queue_states().values()), "every queue instance to be available",
                   CELL_TIMEOUT)

    def wait_for_execd_config(self):
        """Waits until the configuration that each execd last logged equals the qmaster's for that host."""
        def has_config(host, expected):
            log = host.read(f"{self.get_spool_dir(host)}/messages")
            logged = {key: value for value, key in re.findall(r'using "(.*)" for (\w+)\n', log)}
            # qconf inserts blanks where it wraps a long value.
            return logged and all(logged[key].replace(" ", "") == expected[key].replace(" ", "")
                                  for key in logged.keys() & expected.keys())

        global_config = parse_config(self.qconf("-sconf"))
        for host in self.hosts:
            expected = global_config | parse_config(self.read_host_config(host))
            wait_until(lambda: has_config(host, expected), f"execd on {host.name} to load its configuration")

    # Configuration

    def load_object(self, option, text, file_name=None):
        """Passes `text` as a file to a qconf option such as -Mq. -Aconf and -Mconf need `file_name`."""
        path = f"/tmp/{file_name or next(self._file_numbers)}"
        self.master.write(path, text)
        self.qconf(option, path)

    def read_host_config(self, host):
        """Returns the local configuration of `host` in qconf's format, or "" if it has none."""
        result = self.run(["qconf", "-sconf", host.name])
        return result.stdout if result.returncode == 0 else ""

    def configure(self, **changes):
        """Changes the global configuration, and waits until both execds have loaded it."""
        current_config = self.qconf("-sconf")
        if edit_config(current_config, changes) != edit_config(current_config, {}):
            self.load_object("-Mconf", edit_config(current_config, changes), "global")
            self.wait_for_execd_config()

    def add_queue(self, name, **changes):
        self.load_object("-Aq", edit_config(self.qconf("-sq"), {
            "qname": name, "hostlist": "node1 node2", "load_thresholds": "NONE", "pe_list": "smp mpi fill",
            "shell": "/bin/bash", "shell_start_mode": "unix_behavior", **changes}))

    def _define_pe(self, name, allocation_rule, **changes):
        self.load_object("-Ap", edit_config("", {
            "pe_name": name, "slots": 9999, "user_lists": "NONE", "xuser_lists": "NONE",
            "start_proc_args": "NONE", "stop_proc_args": "NONE", "allocation_rule": allocation_rule,
            "control_slaves": "TRUE", "job_is_first_task": "FALSE", "urgency_slots": "min",
            "accounting_summary": "FALSE", **PE_EXTENSIONS, **changes}))

    def add_pe(self, name, allocation_rule, **changes):
        """Defines a parallel environment and attaches it to all.q."""
        self._define_pe(name, allocation_rule, **changes)
        self.qconf("-aattr", "queue", "pe_list", name, QUEUE)

    def set_queue(self, **changes):
        """Modifies all.q. The change applies to the next job that starts."""
        self.load_object("-Mq", edit_config(self.qconf("-sq", QUEUE), changes))

    def set_hooks(self, prolog=PROLOG, epilog=EPILOG):
        """Sets the prolog and epilog of all.q. None removes one."""
        self.set_queue(prolog=prolog or "NONE", epilog=epilog or "NONE")

    def set_wrapper(self, command=WRAPPER):
        self.configure(shepherd_cmd=command or "none")

    def add_consumable(self, name="gpu", consumable="JOB", capacity=4, value_type="INT", shortcut=None,
                       default=0):
        """Defines or redefines a complex, with `capacity` on each host. `consumable` is JOB, YES or NO."""
        rows = [row for row in self.qconf("-sc").splitlines() if row.split()[0] != name]
        rows.append(f"{name} {shortcut or name} {value_type} <= YES {consumable} {default} 0")
        self.load_object("-Mc", "\n".join(rows) + "\n")
        self.qconf("-mattr", "exechost", "complex_values", f"{name}={capacity}",
                   *(host.name for host in self.hosts))

    def install(self, data_file_text=None):
        for host in self.hosts:
            host.install(data_file_text)

    # Jobs

    def qsub(self, script, options="", user="alice", host="node1", env=None, arguments=()):
        """Submits a bash script with master host `host` (None: any). `options` is a string or a list.

        In the script, the command `hold` prints "holding" and blocks until Job.release.
        """
        path = f"/home/{user}/script{next(self._file_numbers)}"
        self.master.write(path, f"{JOB_SCRIPT_HEADER}{script}\n", 0o755)
        option_list = shlex.split(options) if isinstance(options, str) else list(options)
        if host and "-scope" in option_list:  # which excludes -masterq
            option_list += ["-scope", "master", "-q", f"*@{host}"]
        elif host:
            option_list += ["-masterq" if "-pe" in option_list else "-q", f"*@{host}"]
        command = ["qsub", "-terse", "-j", "y", "-o", f"/home/{user}/job.$JOB_ID.$TASK_ID", *option_list,
                   path, *arguments]
        output = self.master.check_output(command, user=user, env=env)
        return Job(self, re.match(r"\d+", output.splitlines()[-1])[0], user)

    def write_fifo_line(self, home_relative_path):
        """Writes a line to a FIFO under /home without blocking. It stays readable until the next clear."""
        with contextlib.suppress(FileExistsError):
            self.master.call(os.mkfifo, f"/home/{home_relative_path}")
        fd = os.open(self._home_dir / home_relative_path, os.O_RDWR)
        self._open_fifos.callback(os.close, fd)
        os.write(fd, b"\n")

    def _run_qstat(self, *options):
        xml = self.master.check_output(["qstat", "-xml", "-u", "*", *options])
        return ElementTree.fromstring(xml.encode(errors="replace"))

    def get_job_states(self):
        """Returns the states of each job's tasks, keyed by job ID."""
        states = {}
        for job in self._run_qstat().iter("job_list"):
            states.setdefault(job.findtext("JB_job_number"), []).append(job.findtext("state"))
        return states

    def get_queue_states(self):
        """Returns each queue instance's state letters: "" if it is available, with E if it is in error."""
        return {queue.findtext("name"): queue.findtext("state", "")
                for queue in self._run_qstat("-f").iter("Queue-List")}

    def get_queues_in_error(self):
        return sorted(name for name, state in self.get_queue_states().items() if "E" in state)

    def clear(self):
        """Deletes every job and clears the error state of every queue. Leaves the configuration unchanged."""
        status = self._run_qstat("-f")
        has_jobs = status.find(".//job_list") is not None
        if has_jobs:
            self.run(["qdel", "-u", "*"])
            self.wait_for_qmaster(lambda: not self.get_job_states(), "every job to be deleted")
        if has_jobs or status.find(".//Queue-List/state") is not None:
            self.run(["qmod", "-cq", "*"])
        self._open_fifos.close()
