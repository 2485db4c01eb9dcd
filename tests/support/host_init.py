"""The init process of a Host: creates its namespaces, runs as its PID 1, and executes the test's requests.

host.py runs it as `host_init.py SOCKET_FD`. The parent process stays outside the namespaces and removes the
cgroups at the end. PID 1 exits when the socket closes and the kernel then kills the host's processes, so even
a killed test run leaves nothing behind. Keep imports few: they add to the start-up time of every test.
"""
import ctypes
import fcntl
import os
import pickle
import pwd
import select
import signal
import socket
import stat
import struct
import sys

CLONE_NEWNS, CLONE_NEWCGROUP, CLONE_NEWUTS = 1 << 17, 1 << 25, 1 << 26
CLONE_NEWIPC, CLONE_NEWPID, CLONE_NEWNET = 1 << 27, 1 << 29, 1 << 30
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC, MS_PRIVATE = 1, 32, 1 << 12, 1 << 14, 1 << 18
MNT_DETACH = 2
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
DEVICE_NUMBERS = {
    "null": (1, 3), "zero": (1, 5), "full": (1, 7), "random": (1, 8), "urandom": (1, 9), "tty": (5, 0)}

libc = ctypes.CDLL(None, use_errno=True)


def send_message(connection, message, fds=()):
    data = pickle.dumps(message)
    socket.send_fds(connection, [struct.pack("I", len(data))], fds)
    connection.sendall(data)


def receive_message(connection):
    """Returns the next message and the file descriptors that were sent with it."""
    header, fds, _, _ = socket.recv_fds(connection, 4, 8)
    if not header:
        raise EOFError("the peer closed the host's control socket")
    return pickle.loads(connection.recv(struct.unpack("I", header)[0], socket.MSG_WAITALL)), fds


def check_libc_result(result, operation):
    if result != 0:
        raise OSError(ctypes.get_errno(), f"{operation}: {os.strerror(ctypes.get_errno())}")


def mount(source, target, filesystem_type="", flags=0, options=""):
    os.makedirs(target, exist_ok=True)
    check_libc_result(libc.mount(source.encode(), target.encode(), filesystem_type.encode(),
                                 ctypes.c_ulong(flags), options.encode()), f"mount {target}")


def mount_tmpfs(target, mode="755"):
    mount("tmpfs", target, "tmpfs", options=f"mode={mode}")


def pin_directory(path):
    """Returns a path to the directory that stays valid after a later mount hides `path`."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def mount_overlay(lower_directory, target):
    layer_directory = "/srv/.layers/" + target.replace("/", "-")
    os.makedirs(f"{layer_directory}/upper")
    os.makedirs(f"{layer_directory}/work")
    options = f"lowerdir={lower_directory},upperdir={layer_directory}/upper,workdir={layer_directory}/work"
    mount("overlay", target, "overlay", options=options)


def mount_dev():
    mount_tmpfs("/dev")
    for name, (major, minor) in DEVICE_NUMBERS.items():
        os.mknod(f"/dev/{name}", stat.S_IFCHR, os.makedev(major, minor))
        os.chmod(f"/dev/{name}", 0o666)
    mount("devpts", "/dev/pts", "devpts", options="newinstance,ptmxmode=666,mode=620,gid=5")
    mount_tmpfs("/dev/shm", "1777")
    os.symlink("pts/ptmx", "/dev/ptmx")
    os.symlink("/proc/self/fd", "/dev/fd")
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        os.symlink(f"/proc/self/fd/{fd}", f"/dev/{name}")


def mount_sys(cgroups):
    """Remounts /sys. In a cgroup namespace, a new cgroup mount shows only the host's own subtree."""
    check_libc_result(libc.umount2(b"/sys", MNT_DETACH), "unmount /sys")
    mount("sysfs", "/sys", "sysfs", MS_RDONLY)
    if "v1" in cgroups:
        mount_tmpfs("/sys/fs/cgroup")
        mount("cgroup", "/sys/fs/cgroup/devices", "cgroup", options="devices")
    if "v2" in cgroups:
        mount("cgroup2", "/sys/fs/cgroup/unified" if "v1" in cgroups else "/sys/fs/cgroup", "cgroup2")


def mount_filesystems(config):
    mount("", "/", flags=MS_REC | MS_PRIVATE)
    mount("proc", "/proc", "proc")
    overlays = {target: pin_directory(source) for target, source in config["overlays"].items()}
    bind_mounts = {target: pin_directory(source) for target, source in config["bind_mounts"].items()}
    mount_tmpfs("/srv")
    for path in ("/etc", "/var"):
        mount_overlay(path, path)
    for path, mode in (("/run", "755"), ("/tmp", "1777"), ("/home", "755"), ("/root", "700"),
                       ("/usr/local", "755")):
        mount_tmpfs(path, mode)
    for name in ("bin", "sbin", "lib", "share", "etc"):
        os.mkdir(f"/usr/local/{name}")
    mount_dev()
    mount_sys(config["cgroups"])
    for target, source in bind_mounts.items():
        mount(source, target, flags=MS_BIND)
    for target, source in overlays.items():
        mount_overlay(source, target)
        # Also at the original path, because a build directory contains absolute paths.
        mount(target, config["overlays"][target], flags=MS_BIND)
    mount("", "/", flags=MS_REMOUNT | MS_BIND | MS_RDONLY)


def enter_namespaces(config):
    for path in config["cgroups"].values():
        with open(f"{path}/cgroup.procs", "w") as procs_file:
            procs_file.write("0")
    namespaces = CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWNET
    check_libc_result(libc.unshare(namespaces), "unshare")
    os.setsid()
    os.umask(0o022)
    mount_filesystems(config)
    os.chdir("/")
    socket.sethostname(config["name"])
    with socket.socket() as ioctl_socket:
        fcntl.ioctl(ioctl_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def exec_command(argv, user, env, cwd, stream_fds, exec_pipe_fd):
    """Replaces the forked child with `argv`, run as `user`. Exits with 127 on failure.

    `exec_pipe_fd` is close-on-exec, and stays open until then.
    """
    try:
        signal.set_wakeup_fd(-1)
        for signal_number in (signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ, signal.SIGHUP, signal.SIGQUIT):
            signal.signal(signal_number, signal.SIG_DFL)
        os.setsid()
        account = pwd.getpwnam(user)
        for target_fd, stream_fd in enumerate(stream_fds):
            os.fchown(stream_fd, account.pw_uid, account.pw_gid)  # lets the user open /dev/stderr
            os.dup2(stream_fd, target_fd)
        os.closerange(3, exec_pipe_fd)
        os.closerange(exec_pipe_fd + 1, 1 << 16)
        os.initgroups(user, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)
        os.chdir(cwd or account.pw_dir)
        os.execvpe(argv[0], argv, {"HOME": account.pw_dir, **env})
    except Exception as error:
        os.write(2, f"cannot run {argv[0]}: {error}\n".encode())
    finally:
        os._exit(127)


def read_file(path):
    with open(path, "rb") as file:
        return file.read()


def write_file(path, data, mode):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(data)
    if mode is not None:
        os.chmod(path, mode)


def copy_file(source_path, target_path):
    write_file(target_path, read_file(source_path), None)


def reap_children(status_fds):
    """Reaps all exited children, including orphans, and writes each exit status to its `status_fds` entry."""
    try:
        while True:
            pid, wait_status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                return
            if pid in status_fds:
                with open(status_fds.pop(pid), "w") as status_pipe:
                    status_pipe.write(str(os.waitstatus_to_exitcode(wait_status)))
    except ChildProcessError:
        pass


def serve_requests(connection):
    """Executes each (function, args) request and replies with its result or exception."""
    status_fds = {}

    def spawn(*args):
        *stream_fds, status_fd = received_fds
        exec_read_fd, exec_write_fd = os.pipe()
        pid = os.fork()
        if pid == 0:
            exec_command(*args, stream_fds, exec_write_fd)
        for fd in (*stream_fds, exec_write_fd):
            os.close(fd)
        # Wait for the exec, or the test could observe the child with this process's name and user ID.
        os.read(exec_read_fd, 1)
        os.close(exec_read_fd)
        status_fds[pid] = status_fd
        return pid

    handlers = {"spawn": spawn, "read_file": read_file, "write_file": write_file, "copy_file": copy_file}
    wakeup_read_fd, wakeup_write_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wakeup_write_fd, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    while True:
        readable = select.select([connection, wakeup_read_fd], [], [])[0]
        if wakeup_read_fd in readable:
            os.read(wakeup_read_fd, 1 << 16)
            reap_children(status_fds)
        if connection in readable:
            (function, args), received_fds = receive_message(connection)
            try:
                result = handlers.get(function, function)(*args)
            except Exception as error:
                result = error
            send_message(connection, result)


def run_init(connection, config):
    """The main function of PID 1. Does not return."""
    try:
        outer_pid = int(os.readlink("/proc/self"))
        enter_namespaces(config)
        send_message(connection, outer_pid)
        serve_requests(connection)
    except (EOFError, ConnectionError):
        pass
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


def main():
    connection = socket.socket(fileno=int(sys.argv[1]))
    config, _ = receive_message(connection)
    try:
        for path in config["cgroups"].values():
            os.mkdir(path)
        check_libc_result(libc.unshare(CLONE_NEWPID), "unshare")
        init_pid = os.fork()
        if init_pid == 0:
            run_init(connection, config)
        connection.close()
        os.waitpid(init_pid, 0)
    finally:
        for path in config["cgroups"].values():
            for directory, _, _ in os.walk(path, topdown=False):
                os.rmdir(directory)


if __name__ == "__main__":
    main()
