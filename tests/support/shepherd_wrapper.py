"""Helpers for tests on a cell that has all of gpualloc's hooks: shepherd wrapper, prolog and epilog."""
from support import batch
from support.cell import BINARY_DIR, CELL_TIMEOUT, WRAPPER
from support.fake_driver import FakeDriver
from support.host import wait_until

WRAPPER_CONFIG = {"shepherd_cmd": WRAPPER}
EXEC_SHEPHERD = f"exec {BINARY_DIR}/sge_shepherd -bg"
SENSOR_PATH = "/usr/local/bin/test-sensor"

# Installed as `print-device-access`. Prints the GPU device files that the caller's cgroup allows it to open.
# No driver is loaded, so opening fails with ENXIO if it is allowed and with EPERM if it is denied.
PRINT_DEVICE_ACCESS_SCRIPT = r"""#!/bin/bash
allowed=
for file in /dev/nvidia[0-9]* /dev/nvidia-caps/* /dev/dri/*; do
    [[ -c $file && $(LC_ALL=C; exec 2>&1 <$file) != *"not permitted"* ]] && allowed+=" ${file##*/}"
done
echo "accessible=${allowed# }"
"""


def install_all_hooks(cell, data_file_text="GPU=4", consumable="JOB", capacity=16):
    """batch.install_hooks, plus `print-device-access`. For a cell that was created with WRAPPER_CONFIG."""
    batch.install_hooks(cell, data_file_text, consumable, capacity)
    for host in cell.hosts:
        host.write("/usr/local/bin/print-device-access", PRINT_DEVICE_ACCESS_SCRIPT, 0o755)


def make_cell_with_drivers(make_cell, consumable="YES", capacity=16, **cell_kwargs):
    """Returns a cell with all hooks, an empty data file, and in `drivers` a four-GPU FakeDriver per host."""
    cell = make_cell(config=WRAPPER_CONFIG, **cell_kwargs)
    cell.drivers = [FakeDriver(host, log_calls=False) for host in cell.hosts]
    install_all_hooks(cell, "", consumable, capacity)
    return cell


def replace_wrapper(host, script):
    """Makes execd run `script` as shepherd_cmd. `bash -p` keeps the effective IDs that execd sets."""
    host.remove(WRAPPER)
    host.write(WRAPPER, f"#!/bin/bash -p\n{script}\n", 0o755)


def start_load_sensor(cell):
    for host in cell.hosts:
        host.write(SENSOR_PATH, "#!/bin/sh\nexec /usr/local/bin/gpualloc --load-sensor\n", 0o755)
    cell.configure(load_sensor=SENSOR_PATH)


def build_qrsh_command(host_name, command):
    """Returns a job script line that runs `command`, which must have no single quote, as a parallel task."""
    return f"qrsh -inherit -nostdin -V {host_name} '{command}'"


def get_live_grants(host):
    """batch.read_grants, after --status has reaped the grants of dead holders."""
    host.check_output(["gpualloc", "--status"], user="bob")
    return batch.read_grants(host)


def wait_for_no_grants(cell, host):
    try:
        cell.wait_until(lambda: not get_live_grants(host), f"every grant on {host.name} to end")
    except AssertionError as error:
        details = host.run(f"cat {batch.get_ledger_path(host)}; ps -eo pid,ppid,stat,supgid,args").stdout
        raise AssertionError(f"{error}\n{details}") from None


def list_job_cgroups(host):
    return host.run("find /sys/fs/cgroup -name 'gpualloc_*'").stdout.split()


def find_wrapper_pids(cell, host):
    """Returns the PIDs of the wrappers that have not yet executed the shepherd.

    A wrapper's probe has the same executable and name, so only children of execd are returned.
    """
    matches = host.run("find /proc/[0-9]*/exe -maxdepth 0 -lname '*/gpualloc' -printf '%h\n' 2>/dev/null")
    gpualloc_pids = [path.split("/")[2] for path in matches.stdout.split()]
    shepherd_pids = host.run(["pgrep", "-x", "sge_shepherd", "-P", cell.read_execd_pid(host)]).stdout.split()
    return [int(pid) for pid in gpualloc_pids if pid in shepherd_pids]


def wait_for_wrapper(job):
    """Returns the PID of the job's wrapper on the master host, once it has written the spool's pid file."""
    cell = job.cell
    (wrapper_pid,) = job.wait_until(lambda: find_wrapper_pids(cell, cell.master), "the wrapper to start")
    job.wait_until(lambda: cell.master.exists(f"/proc/{wrapper_pid}/cwd/pid"), "the wrapper's pid file")
    return wrapper_pid


def start_interactive_job(cell, options, *command, user="alice", program="qrsh"):
    """Submits an interactive job to node1 and returns the client process."""
    return cell.master.start([program, "-now", "no", "-q", "*@node1", *options.split(), *command], user)


def run_in_interactive_shell(shell, line):
    """Enters `line` at an interactive job's prompt, and returns the terminal output from then on."""
    wait_until(lambda: shell.stdout.endswith(("$ ", "> ", "% ")), "a shell prompt", CELL_TIMEOUT)
    start_offset = len(shell.stdout)
    shell.send(f'echo; {line}; echo fin""ished\n')  # the quotes keep the terminal's echo from matching
    wait_until(lambda: "finished" in shell.stdout[start_offset:], f"{line!r} to finish", CELL_TIMEOUT)
    return shell.stdout[start_offset:]
