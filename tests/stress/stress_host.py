"""Prepares a temporary host for stress_driver. As a script, runs the driver there and prints its counters.

Usage: stress_host.py OPERATION_COUNT SEED
"""
import resource
import signal
import sys
import time

from support.host import BUILD_DIR, GPUALLOC_GID, Host

HOST_NAME = "stress"
LEDGER_PATH = f"/run/gpualloc/{HOST_NAME}.alloc"
DRIVER_PATH = "/usr/local/bin/stress_driver"
LONG_RUN_TIMEOUT = 7 * 86400  # seconds


def provision_host(host):
    """Installs gpualloc and the driver, and puts the state on file systems small enough to fill quickly."""
    host.install("GPU=16 NVML=none")
    for directory, size in (("/run/gpualloc", "256k"), ("/var/lib/gpualloc", "5m")):
        host.check_output(f"mount -t tmpfs -o size={size},mode=2770,gid={GPUALLOC_GID} tmpfs {directory}")
    # The driver is copied, so that a rebuild during a long run does not replace it.
    host.write(DRIVER_PATH, (BUILD_DIR / "tests/stress/stress_driver").read_bytes(), 0o755)
    return host


def start_driver(host, operation_count, seed):
    return host.start([DRIVER_PATH, operation_count, seed], cwd="/")


def main(operation_count, seed):
    start_time = time.monotonic()
    with Host(HOST_NAME) as host:
        driver = start_driver(provision_host(host), operation_count, seed)
        # On SIGTERM the driver finishes its round and prints its counters.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: driver.kill(signal.SIGTERM))
        result = driver.wait(timeout=LONG_RUN_TIMEOUT)
        usage = host.call(resource.getrusage, resource.RUSAGE_CHILDREN)
    print(f"{result.stdout}{usage.ru_utime + usage.ru_stime:9.0f} s of CPU time\n"
          f"{time.monotonic() - start_time:9.0f} s of wall time, with seed {seed}")
    print(result.stderr or "no double allocation, no leak, no corrupt ledger")
    return result.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
