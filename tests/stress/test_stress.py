"""Runs a short stress test, and tests that the invariant checker detects each category of violation."""
import re

import pytest

from stress_host import DRIVER_PATH, HOST_NAME, LEDGER_PATH, provision_host, start_driver

OPERATION_COUNT = 2000
SEED = 1


@pytest.fixture
def host(make_host):
    return provision_host(make_host(HOST_NAME))


def run_until_violation(host):
    """Runs the driver, which must fail, and returns its error message."""
    result = start_driver(host, OPERATION_COUNT, SEED).wait(120)
    assert result.returncode == 1
    return result.stderr


def test_allocator_keeps_invariants_under_signals_full_disks_and_low_limits(host):
    result = start_driver(host, OPERATION_COUNT, SEED).wait(300)
    assert (result.returncode, result.stderr) == (0, "")
    rows = (line.split(None, 1) for line in result.stdout.splitlines())
    counters = {label: int(count) for count, label in rows}
    assert counters["operations"] >= OPERATION_COUNT
    for label in ("calls: steps", "grants of a fraction", "grants of whole GPUs", "ended: GPUs unavailable",
                  "ended: resource limit", "SIGKILL", "SIGSTOP", "disk filled", "leak checks",
                  "daemons of commands", "daemons of shells", "SIGKILL to a proxy", "SIGSTOP to a proxy",
                  "SIGKILL to a supervisor", "SIGSTOP to a supervisor"):
        assert counters[label] > 0


def test_checker_reports_double_allocation_when_each_user_has_own_ledger(host):
    for program in ("gpualloc", "gpufree"):
        wrapper = f'#!/bin/bash\nexec /usr/local/bin/{program} --dir /tmp/$UID "$@"\n'
        host.write(f"/usr/local/sbin/{program}", wrapper, 0o755)
    for uid in (0, 2001, 2002, 2003, 2004):
        host.mkdir(f"/tmp/{uid}", owner=(uid, uid))
        host.write(f"/tmp/{uid}/default.data", "GPU=16 NVML=none")
    assert run_until_violation(host).startswith("double allocation")


def test_checker_reports_violation_when_daemons_have_no_marker(host):
    # gpualloc cannot store a marker under a finite hard RLIMIT_LOCKS.
    result = host.run(["prlimit", "--locks=1000", DRIVER_PATH, 100 * OPERATION_COUNT, SEED], cwd="/",
                      timeout=300)
    # Which check detects the daemon's lost grant first depends on the timing.
    assert re.match("double allocation|corrupt ledger: a live grant is missing|.* a step outside its parent",
                    result.stderr)


def test_checker_reports_leak_when_grant_never_ends(host):
    host.check_output(["gpualloc", "--pid", host.start(["sleep", "infinity"]).pid])
    assert run_until_violation(host).startswith("leak")


def test_checker_reports_corrupt_ledger_when_ledger_is_truncated(host):
    host.check_output(["gpualloc", "--", "true"])
    host.write(LEDGER_PATH, host.read(LEDGER_PATH).removesuffix("END\n"))
    assert run_until_violation(host).startswith("corrupt ledger")
