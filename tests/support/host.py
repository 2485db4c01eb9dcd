"""A disposable host for one test, with its own users, cgroups and namespaces (mount, PID, UTS, IPC, net).

/etc, /var, /run, /tmp, /home, /root, /usr/local and /dev are private; the rest is read-only. The checkout is
mounted at HOST_SOURCE_DIR and the build directory at HOST_BUILD_DIR; writes to them stay in the host.
"""
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from support import host_init

SOURCE_DIR = Path(__file__).resolve().parents[2]
BUILD_DIR = Path(os.environ.get("GPUALLOC_BUILD", SOURCE_DIR / "build")).resolve()
HOST_SOURCE_DIR = "/srv/source"
HOST_BUILD_DIR = "/srv/build"

USER_IDS = {"alice": 2001, "bob": 2002}  # each user has a primary group of the same name and ID
GPUALLOC_GID = 2900
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
SANITIZER_OPTIONS = {key: os.environ[key] for key in ("ASAN_OPTIONS", "UBSAN_OPTIONS") if key in os.environ}
DEFAULT_TIMEOUT = 30  # seconds


class UnavailableError(Exception):
    """This machine lacks something that the test requires. conftest.py skips the test."""


def wait_until(condition, description="the condition", timeout=DEFAULT_TIMEOUT):
    """Polls `condition` and returns its first true value. Fails the test after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    poll_interval = 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout} s waiting for {description}"
        time.sleep(poll_interval)
        poll_interval = min(poll_interval * 1.5, 0.05)
    return value


def find_writable_cgroups():
    """Returns this process's writable cgroup directories, keyed by "v1" (devices controller) and "v2"."""
    memberships = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    directories = {}
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        _, _, _, mount_root, mount_point, *_, filesystem_type, _, options = line.split(" ")
        if filesystem_type == "cgroup2":
            directories["v2"] = Path(mount_point, os.path.relpath(memberships[""], mount_root))
        elif filesystem_type == "cgroup" and "devices" in options.split(","):
            directories["v1"] = Path(mount_point, os.path.relpath(memberships["devices"], mount_root))
    return {version: path for version, path in directories.items() if os.access(path, os.W_OK)}


def decode_bytes(data):
    return data.decode(errors="surrogateescape")


def encode_text(text):
    """Encodes a string; bytes are returned unchanged."""
    return text.encode(errors="surrogateescape") if isinstance(text, str) else text


@dataclass
class CommandResult:
    returncode: int  # -N if signal N terminated the process
    stdout: str
    stderr: str


class Process:
    """A child of the host's PID 1 and a session leader. `pid` is its PID in the host's namespace."""

    def __init__(self, host, argv, user, env, cwd):
        self.host, self.argv, self.returncode = host, argv, None
        child_stdin, self._stdin_fd = os.pipe()
        # The host's PID 1 writes the exit status to the third pipe.
        read_fds, write_fds = zip(os.pipe(), os.pipe(), os.pipe())
        self._stdout_fd, self._stderr_fd, self._status_fd = read_fds
        self._buffers = dict.fromkeys(read_fds, b"")
        self._open_fds = set(read_fds)
        self._lines_read = 0
        self.pid = host.call("spawn", argv, user, env, cwd, fds=[child_stdin, *write_fds])
        for fd in (child_stdin, *write_fds):
            os.close(fd)

    def _read_until(self, is_done, timeout):
        """Reads the pipes until `is_done()` and no data is pending. Returns False on timeout."""
        deadline = time.monotonic() + timeout
        while self._open_fds:
            poller = select.poll()
            for fd in self._open_fds:
                poller.register(fd, select.POLLIN)
            remaining_seconds = deadline - time.monotonic()
            events = poller.poll(0 if is_done() else max(remaining_seconds, 0) * 1000)
            for fd, _ in events:
                data = os.read(fd, 1 << 20)
                self._buffers[fd] += data
                if not data:
                    self._open_fds.remove(fd)
                    os.close(fd)
            if self._buffers[self._status_fd]:
                self.returncode = int(self._buffers[self._status_fd])
            if not events or remaining_seconds < 0:
                break
        return is_done()

    @property
    def stdout(self):
        """Everything written to stdout so far, including the lines that readline returned."""
        self.poll()
        return decode_bytes(self._buffers[self._stdout_fd])

    @property
    def stderr(self):
        self.poll()
        return decode_bytes(self._buffers[self._stderr_fd])

    def poll(self):
        """Returns the exit status, or None while the process is running."""
        self._read_until(lambda: True, 1)
        return self.returncode

    def readline(self, timeout=DEFAULT_TIMEOUT):
        """Returns the next line of stdout, without the newline."""
        has_line = self._read_until(
            lambda: self._buffers[self._stdout_fd].count(b"\n") > self._lines_read, timeout)
        assert has_line, f"no line from {self.argv}: returncode={self.returncode}, stderr={self.stderr!r}"
        self._lines_read += 1
        return self.stdout.split("\n")[self._lines_read - 1]

    def send(self, text):
        with open(self._stdin_fd, "wb", closefd=False) as stream:
            stream.write(encode_text(text))

    def close_stdin(self):
        if self._stdin_fd is not None:
            os.close(self._stdin_fd)
            self._stdin_fd = None

    def kill(self, signal_number=signal.SIGKILL, group=False):
        self.host.kill(-self.pid if group else self.pid, signal_number)

    def wait(self, timeout=DEFAULT_TIMEOUT):
        """Closes stdin and waits for the process to exit. Does not wait for its descendants."""
        self.close_stdin()
        has_exited = self._read_until(lambda: self.returncode is not None, timeout)
        assert has_exited, (
            f"{self.argv} still running after {timeout} s: stdout={self.stdout!r}, stderr={self.stderr!r}")
        return CommandResult(self.returncode, self.stdout, self.stderr)

    def close(self):
        self.close_stdin()
        while self._open_fds:
            os.close(self._open_fds.pop())


class Host:
    """A disposable host. All paths and PIDs in its methods are those of the host's namespaces.

    `cgroups` selects the mounted hierarchies: "all" (those of the machine), "v1" (devices controller), "v2"
    (at /sys/fs/cgroup) or None. `shared_directories` maps host paths to directories of the machine, which
    several hosts can share.
    """

    wait_until = staticmethod(wait_until)

    def __init__(self, name="node1", cgroups="all", shared_directories=None):
        if os.geteuid() != 0:
            raise UnavailableError("creating a test host requires root")
        parent_cgroups = find_writable_cgroups()
        if cgroups not in ("all", None, *parent_cgroups):
            raise UnavailableError(f"this machine has no writable cgroup {cgroups}")
        self.name = name
        self.env = {"PATH": DEFAULT_PATH, **SANITIZER_OPTIONS}  # base environment of every command
        self.cgroups = {version: f"{parent}/gpualloc-test-{uuid.uuid4().hex}"
                        for version, parent in parent_cgroups.items() if cgroups in ("all", version)}
        self._processes = []
        self._lock = threading.Lock()
        self._socket, init_socket = socket.socketpair()
        with init_socket:
            self._init_process = subprocess.Popen(
                [sys.executable, "-I", "-S", host_init.__file__, str(init_socket.fileno())], env={},
                pass_fds=[init_socket.fileno()], stdin=subprocess.DEVNULL, start_new_session=True)
        host_init.send_message(self._socket, {
            "name": name,
            "cgroups": self.cgroups,
            "overlays": {HOST_SOURCE_DIR: str(SOURCE_DIR), HOST_BUILD_DIR: str(BUILD_DIR)},
            "bind_mounts": {target: str(source) for target, source in (shared_directories or {}).items()}})
        # The PID of the host's init process in the machine's namespace.
        self.outer_pid, _ = host_init.receive_message(self._socket)
        self._provision()

    def _provision(self):
        """Creates the test accounts, and hides any gpualloc configuration that the machine has."""
        def replace_accounts(path, account_lines):
            test_accounts = (*USER_IDS, "gpualloc")
            lines = [line for line in self.read(path).splitlines() if line.split(":")[0] not in test_accounts]
            self.write(path, "\n".join(lines + account_lines) + "\n")

        group_ids = {**USER_IDS, "gpualloc": GPUALLOC_GID}
        passwd_lines = [f"{name}:x:{uid}:{uid}::/home/{name}:/bin/bash" for name, uid in USER_IDS.items()]
        replace_accounts("/etc/passwd", passwd_lines)
        replace_accounts("/etc/shadow", [f"{name}:*:::::::" for name in USER_IDS])
        replace_accounts("/etc/group", [f"{name}:x:{gid}:" for name, gid in group_ids.items()])
        for name, uid in USER_IDS.items():
            self.mkdir(f"/home/{name}", owner=(uid, uid))
        self.write("/etc/hosts", f"127.0.0.1 localhost\n127.0.1.1 {self.name}\n")
        self.write("/etc/nsswitch.conf", "passwd: files\ngroup: files\nshadow: files\nhosts: files\n")
        self.remove("/etc/gpualloc")
        self.remove("/var/lib/gpualloc")

    def close(self):
        self._socket.close()
        exit_status = self._init_process.wait(DEFAULT_TIMEOUT)
        assert exit_status == 0, f"host_init.py exited with {exit_status}; cgroups may remain: {self.cgroups}"
        for process in self._processes:
            process.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def call(self, function, *args, fds=()):
        """Calls a standard library function in the host's PID 1: host.call(os.stat, "/run")."""
        with self._lock:
            host_init.send_message(self._socket, (function, args), fds)
            result, _ = host_init.receive_message(self._socket)
        if isinstance(result, Exception):
            raise result
        return result

    def start(self, command, user="root", env=None, cwd=None):
        """Starts `command`, and returns once it has been executed as `user`.

        A string is run by bash, a list directly. `cwd` defaults to the user's home directory.
        """
        argv = ["bash", "-c", command] if isinstance(command, str) else [str(arg) for arg in command]
        process = Process(self, argv, user, {**self.env, "USER": user, "LOGNAME": user, **(env or {})}, cwd)
        self._processes.append(process)
        return process

    def run(self, command, user="root", env=None, timeout=DEFAULT_TIMEOUT, cwd=None, input=None, check=False):
        process = self.start(command, user, env, cwd)
        if input:
            process.send(input)
        result = process.wait(timeout)
        assert not check or result.returncode == 0, f"{command}: {result}"
        return result

    def check_output(self, command, **kwargs):
        """Runs `command`, asserts that it succeeds, and returns its stripped stdout."""
        return self.run(command, check=True, **kwargs).stdout.strip()

    def kill(self, pid, signal_number=signal.SIGKILL):
        self.call(os.kill, pid, int(signal_number))

    def get_process_state(self, pid):
        """Returns the state letter in /proc/PID/stat (R, S, T, Z), or None if the process does not exist."""
        try:
            return self.read(f"/proc/{pid}/stat").rpartition(") ")[2][0]
        except (FileNotFoundError, ProcessLookupError):
            return None

    def wait_for_next_tick(self):
        """Waits until a new process would get a later start time, in clock ticks, than every existing one."""
        def read_uptime():
            return self.read("/proc/uptime").split()[0]

        initial_uptime = read_uptime()
        wait_until(lambda: read_uptime() != initial_uptime, "the next clock tick")

    def read_bytes(self, path):
        return self.call("read_file", str(path))

    def read(self, path):
        return decode_bytes(self.read_bytes(path))

    def write(self, path, content, mode=None):
        """Writes text or bytes, creating missing directories. A new file is root's, 0644 by default."""
        self.call("write_file", str(path), encode_text(content), mode)

    def exists(self, path):
        return self.call(os.path.lexists, str(path))

    def stat(self, path):
        return self.call(os.stat, str(path))

    def listdir(self, path):
        return sorted(self.call(os.listdir, str(path)))

    def mkdir(self, path, mode=0o755, owner=(0, 0)):
        self.call(os.makedirs, str(path), 0o755, True)
        self.call(os.chown, str(path), *owner)
        self.call(os.chmod, str(path), mode)

    def mknod(self, path, major, minor):
        """Creates a character device with mode 0666."""
        self.call(os.makedirs, os.path.dirname(path), 0o755, True)
        self.call(os.mknod, path, 0o020000, os.makedev(major, minor))
        self.call(os.chmod, path, 0o666)

    def remove(self, path):
        """Removes a file or a directory tree, if it exists."""
        if self.exists(path):
            self.call(shutil.rmtree if self.call(os.path.isdir, str(path)) else os.unlink, str(path))

    def install(self, data_file_text=None):
        """Installs the built binary setgid, its state directories and, if given, default.data."""
        binary_path = "/usr/local/bin/gpualloc"
        self.call("copy_file", f"{HOST_BUILD_DIR}/gpualloc", binary_path)
        self.call(os.chown, binary_path, 0, GPUALLOC_GID)
        self.call(os.chmod, binary_path, 0o2755)
        for link_name in ("gpufree", "gpualloc-shepherd"):
            self.remove(f"/usr/local/bin/{link_name}")
            self.call(os.symlink, "gpualloc", f"/usr/local/bin/{link_name}")
        self.mkdir("/etc/gpualloc")
        for state_directory in ("/run/gpualloc", "/var/lib/gpualloc"):
            self.mkdir(state_directory, 0o2770, (0, GPUALLOC_GID))
        if data_file_text is not None:
            self.write("/etc/gpualloc/default.data", data_file_text)
