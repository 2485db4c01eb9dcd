"""The installation methods of docs/install.md, run on a Host, and assertions about an installed host."""
import contextlib
import re
from dataclasses import dataclass

from support.host import SOURCE_DIR
from support.manual import read_code_blocks

INSTALL_PAGE = "docs/install.md"
PROGRAMS = ("gpualloc", "gpufree", "gpualloc-shepherd")
STATE_DIRECTORIES = ("/run/gpualloc", "/var/lib/gpualloc")
INSTALL_TIMEOUT = 180  # seconds

# Usage: DIRECTORY NAME... When stdin closes, prints each inotify event on the NAMEs except IN_MOVED_TO.
INOTIFY_WATCHER = """
import ctypes, os, struct, sys
EVENTS = {0x2: "IN_MODIFY", 0x4: "IN_ATTRIB", 0x40: "IN_MOVED_FROM", 0x100: "IN_CREATE", 0x200: "IN_DELETE"}
libc = ctypes.CDLL(None)
inotify_fd = libc.inotify_init1(os.O_NONBLOCK)
assert libc.inotify_add_watch(inotify_fd, sys.argv[1].encode(), sum(EVENTS)) > 0
print("watching", flush=True)
sys.stdin.read()
data = open(inotify_fd, "rb", buffering=0).read(1 << 20) or b""
while data:
    _, mask, _, size = struct.unpack_from("iIII", data)
    name, data = data[16:16 + size].rstrip(b"\\0").decode(), data[16 + size:]
    if name in sys.argv[2:]:
        print(name, EVENTS[mask])
"""


@dataclass
class InstallMethod:
    name: str  # first column of INSTALL_PAGE's table of remove and purge commands
    heading: str  # of the section with the install commands
    prefix: str

    def __str__(self):
        return self.name.lstrip(".")

    def _read_table_command(self, command_index):
        page_text = (SOURCE_DIR / INSTALL_PAGE).read_text()
        row = re.search(rf"^\| {re.escape(self.name)} \|.*", page_text, re.MULTILINE)
        return row[0].split("`")[1::2][command_index]

    def install(self, host, timeout=INSTALL_TIMEOUT, **kwargs):
        script = read_code_blocks(INSTALL_PAGE)[self.heading]
        return host.run(["bash", "-ec", script], check=True, timeout=timeout, **kwargs)

    def remove(self, host, **kwargs):
        return host.run(self._read_table_command(0), check=True, timeout=INSTALL_TIMEOUT, **kwargs)

    def purge(self, host, **kwargs):
        """Does not check the exit status, because a purge can be refused."""
        return host.run(self._read_table_command(1), timeout=INSTALL_TIMEOUT, **kwargs)


SOURCE = InstallMethod("source", "From source", "/usr/local")
DEB = InstallMethod(".deb", "From the .deb", "/usr")
RPM = InstallMethod(".rpm", "From the .rpm", "/usr")
TARBALL = InstallMethod("tarball", "From the tarball", "/usr/local")


def prepare_clean_host(host, package_paths=()):
    """Mounts a writable overlay on /usr, deletes the gpualloc group and copies the packages to /root."""
    host.check_output("""set -e
        mkdir /srv/.usr /srv/.usr/upper /srv/.usr/work
        mount -t overlay -o lowerdir=/usr,upperdir=/srv/.usr/upper,workdir=/srv/.usr/work overlay /usr
        mount -t tmpfs -o mode=755 tmpfs /usr/local
        sed -i /^gpualloc:/d /etc/group /etc/gshadow
        rm -f /var/lib/man-db/auto-update /etc/dpkg/dpkg.cfg.d/*""")
    # On Debian the rpm database is empty, so dependencies cannot be checked. Only one version of the package
    # is built, so an upgrade must be a reinstall.
    host.write("/usr/local/sbin/rpm", """#!/bin/sh
        if [ "$1" = -U ] && /usr/bin/rpm --quiet -q gpualloc; then shift; set -- --reinstall "$@"; fi
        exec /usr/bin/rpm --nodeps "$@"
        """, 0o755)
    for package_path in package_paths:
        host.write(f"/root/{package_path.name}", package_path.read_bytes())


def find_installed_paths(host):
    """Returns every path named *gpualloc* or *gpufree* in the directories that an installation writes to."""
    return set(host.check_output("""find /srv/.usr/upper /usr/local /etc /run /var/lib/gpualloc \
        -name '*gpualloc*' -o -name '*gpufree*' 2>/dev/null | sed s,^/srv/.usr/upper,/usr,""").split())


@contextlib.contextmanager
def assert_replaced_atomically(host, directory, names=PROGRAMS):
    """Asserts that the block changes the files `names` only by renaming complete files onto them."""
    watcher = host.start(["/usr/bin/python3", "-c", INOTIFY_WATCHER, directory, *names])
    assert watcher.readline() == "watching"
    yield
    result = watcher.wait()
    assert (result.returncode, result.stdout) == (0, "watching\n"), result


def start_shell_holder(host, user):
    """Starts a shell that holds one GPU until its stdin closes. Returns the process and the GPU index."""
    shell = host.start('export CUDA_VISIBLE_DEVICES=$(gpualloc); echo $CUDA_VISIBLE_DEVICES; read', user=user)
    return shell, shell.readline()


def assert_installed_files(host, prefix):
    """Asserts that the programs, group, directories, man pages and completion are installed correctly."""
    paths = [f"{prefix}/bin/gpualloc", *STATE_DIRECTORIES, "/etc/gpualloc"]
    modes = host.check_output(["stat", "-c", "%a %U:%G", *paths])
    assert modes.splitlines() == ["2755 root:gpualloc", *["2770 root:gpualloc"] * 2, "755 root:root"]
    assert re.fullmatch(r"gpualloc:x:\d{1,3}:", host.check_output("getent group gpualloc"))
    for program in PROGRAMS:
        resolved_path = host.check_output(f"realpath $(command -v {program})", user="alice")
        assert resolved_path == f"{prefix}/bin/gpualloc"
    for page in ("1 gpualloc", "1 gpufree", "5 gpualloc-formats"):
        assert host.check_output(f"man -w {page}", user="alice").startswith(prefix)
        assert "NAME" in host.check_output(f"man {page}", user="alice")
    script = ". /usr/share/bash-completion/bash_completion; _completion_loader gpufree; complete -p gpufree"
    assert host.check_output(script, user="alice") == "complete -F _gpualloc gpufree"


def assert_users_share_gpus(host):
    """Asserts that two users get distinct GPUs, and that one cannot free the other's grant."""
    host.write("/etc/gpualloc/default.data", "GPU=2\n")
    alice_shell, alice_gpu = start_shell_holder(host, "alice")
    bob_shell, bob_gpu = start_shell_holder(host, "bob")
    assert {alice_gpu, bob_gpu} == {"0", "1"}
    assert host.run(["gpualloc", "--", "true"], user="bob").returncode == 75
    assert host.run(["gpufree", "--pid", alice_shell.pid], user="bob").returncode == 77
    assert "Permission denied" in host.run("cat /run/gpualloc/node1.alloc", user="bob").stderr
    status_table = host.check_output("gpualloc --status", user="bob")
    assert re.search(rf"^ *{alice_gpu} .*alice", status_table, re.MULTILINE)
    alice_shell.kill()
    alice_shell.wait()
    assert host.check_output("gpualloc -- printenv CUDA_VISIBLE_DEVICES", user="bob") == alice_gpu
    bob_shell.wait()
