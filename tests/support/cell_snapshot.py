"""Records a cell's configuration and files, and restores them between the tests that share the cell.

Only what has changed is restored. Modified Grid Engine objects are identified from the qmaster's log, and
modified files by their inode number and ctime, so the check itself runs no command.
"""
import os
import re
import shutil
import stat
from dataclasses import dataclass
from pathlib import Path

from support.cell import QUEUE, parse_config

# Files and directory trees that tests or --setup modify on each host.
CONFIG_PATHS = ("/etc/gpualloc", "/etc/group", "/etc/gshadow", "/etc/profile.d", "/etc/csh",
                "/etc/tmpfiles.d", "/usr/local/bin", "/usr/local/site", "/tmp", "/dev/log")
STATE_PATHS = ("/run/gpualloc", "/var/lib/gpualloc")

# Example: root@node1 modified "all.q" in cluster queue list
MODIFICATION_LOG_LINE = re.compile(r'(?:added|modified|removed) ".*" (?:to|in|from) (.*) list$', re.MULTILINE)


@dataclass
class SavedFile:
    status: os.stat_result
    content: object  # bytes for a regular file, the target for a symbolic link, None for a directory

    @classmethod
    def read(cls, path):
        status = path.lstat()
        if stat.S_ISLNK(status.st_mode):
            return cls(status, os.readlink(path))
        return cls(status, None if stat.S_ISDIR(status.st_mode) else path.read_bytes())

    def is_unchanged(self, path):
        if not os.path.lexists(path):
            return False
        status = path.lstat()
        return (status.st_ino, status.st_ctime_ns) == (self.status.st_ino, self.status.st_ctime_ns)

    def restore(self, path):
        if stat.S_ISDIR(self.status.st_mode):
            path.mkdir(exist_ok=True)
        else:
            path.unlink(missing_ok=True)  # an executable that is running cannot be opened for writing
            if stat.S_ISLNK(self.status.st_mode):
                path.symlink_to(self.content)
            else:
                path.write_bytes(self.content)
        os.lchown(path, self.status.st_uid, self.status.st_gid)
        if not path.is_symlink():
            path.chmod(stat.S_IMODE(self.status.st_mode))  # after lchown, which clears the setgid bit
        self.status = path.lstat()


class FileSnapshot:
    """The files and directory trees at `paths` on `host`, including which of them do not exist."""

    def __init__(self, host, paths):
        self._roots = [Path(f"/proc/{host.outer_pid}/root{path}") for path in paths]
        self._saved_files = {path: SavedFile.read(path) for path in self._list_files(self._roots)}

    @classmethod
    def _list_files(cls, paths):
        """Yields the existing `paths` and their descendants, each directory before its entries."""
        for path in filter(os.path.lexists, paths):
            yield path
            if not path.is_symlink() and path.is_dir():
                yield from cls._list_files(list(path.iterdir()))

    def restore(self):
        for path in self._list_files(self._roots):
            if path in self._saved_files:
                continue
            if not path.is_symlink() and path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        for path, saved_file in self._saved_files.items():
            if not saved_file.is_unchanged(path):
                saved_file.restore(path)


class CellSnapshot:
    """The state of an idle cell: its configurations, queue, complexes, administrative hosts and files."""

    def __init__(self, cell):
        self._cell = cell
        self._global_config = cell.qconf("-sconf")
        self._host_configs = {host: cell.read_host_config(host) for host in cell.hosts}
        self._queue = cell.qconf("-sq", QUEUE)
        self._complexes = cell.qconf("-sc")
        self._capacities = {host: parse_config(cell.qconf("-se", host.name))["complex_values"]
                            for host in cell.hosts}
        self._file_snapshots = [FileSnapshot(cell.master, ["/home"])]
        for host in cell.hosts:
            config = parse_config(self._global_config) | parse_config(self._host_configs[host])
            # A running load sensor writes the state directories at any time, so they cannot be restored.
            # Tests on such a cell revert their drains through Cell.cleanups.
            has_load_sensor = config["load_sensor"].lower() != "none"
            paths = CONFIG_PATHS if has_load_sensor else CONFIG_PATHS + STATE_PATHS
            self._file_snapshots.append(FileSnapshot(host, paths))
        cell.reset_qmaster_log()

    def restore(self):
        """Deletes all jobs, runs Cell.cleanups, and reverts every change since the snapshot."""
        cell = self._cell
        cell.clear()
        cell.cleanups.close()
        # A hook that finds no ledger imports the jobs in execd's spool, so those must be gone first.
        cell.wait_until(lambda: not any(map(cell.list_active_jobs, cell.hosts)), "execd to remove its jobs")

        modified_lists = set(MODIFICATION_LOG_LINE.findall(cell.read_qmaster_log()))
        if "cluster queue" in modified_lists:
            self._restore_queues()
        if "administrative host" in modified_lists:
            cell.qconf("-ah", ",".join(host.name for host in cell.hosts))
        if "configuration" in modified_lists:
            self._restore_configurations()
        if modified_lists & {"complex entry", "exechost"}:
            self._restore_complexes()
        # Files come last, because execd runs a test's scripts until it has loaded the restored configuration.
        for file_snapshot in self._file_snapshots:
            file_snapshot.restore()
        cell.reset_qmaster_log()

    def _restore_queues(self):
        self._cell.load_object("-Mq", self._queue + "\n")
        for name in self._cell.qconf("-sql").split():
            if name != QUEUE:
                self._cell.qconf("-dq", name)

    def _restore_configurations(self):
        for host, saved_config in self._host_configs.items():
            if self._cell.read_host_config(host) == saved_config:
                continue
            if saved_config:
                self._cell.load_object("-Mconf", saved_config, host.name)
            else:
                self._cell.qconf("-dconf", host.name)
        # execd notices a created or deleted host configuration only when the global one is saved too.
        self._cell.load_object("-Mconf", self._global_config + "\n", "global")
        self._cell.wait_for_execd_config()

    def _restore_complexes(self):
        # The qmaster refuses to remove a complex for which a host has a capacity.
        self._cell.qconf("-rattr", "exechost", "complex_values", "NONE",
                         *(host.name for host in self._capacities))
        self._cell.load_object("-Mc", self._complexes + "\n")
        for host, capacities in self._capacities.items():
            if capacities != "NONE":
                self._cell.qconf("-rattr", "exechost", "complex_values", capacities, host.name)
