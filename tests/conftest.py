"""Host and cell fixtures for the tests that run the real binary. With CI=true, a skipped test fails."""
import contextlib
import os
import resource

import pytest

from support.cell import Cell
from support.host import Host, UnavailableError
from support.slurm import SlurmHost

# Node ID prefixes, longest run time first. test_source.py compiles gpualloc, and the next three start cells.
SLOW_TEST_PREFIXES = ("tests/package/test_source.py", "tests/package/test_under_jobs.py",
                      "tests/package/test_life_cycle.py", "tests/cell/", "tests/stress/", "tests/package/")

RLIMIT_LOCKS = 10  # the resource module has no name for it


def pytest_configure():
    # gpualloc rejects group- and world-writable configuration, which a permissive umask would create.
    os.umask(0o022)


def pytest_collection_modifyitems(items):
    """Moves the slow files to the front, because xdist assigns files to workers in collection order."""
    items.sort(key=lambda item: [not item.nodeid.startswith(prefix) for prefix in SLOW_TEST_PREFIXES])


@contextlib.contextmanager
def open_factory(resource_class):
    """Yields a function that constructs a `resource_class`, or skips the test if that is unavailable.

    Every constructed instance is closed on exit.
    """
    with contextlib.ExitStack() as instances:
        def make_instance(*args, **kwargs):
            try:
                return instances.enter_context(resource_class(*args, **kwargs))
            except UnavailableError as error:
                pytest.skip(str(error))
        yield make_instance


@pytest.fixture
def make_host():
    """Host factory, for a test that needs several hosts or options: make_host(cgroups="v2")."""
    with open_factory(Host) as make_instance:
        yield make_instance


@pytest.fixture
def host(make_host):
    return make_host()


@pytest.fixture(scope="module")
def make_cell():
    """Cell factory: make_cell(cgroups="v2"). Each cell runs until the end of the module."""
    with open_factory(Cell) as make_instance:
        yield make_instance


@pytest.fixture(scope="module")
def make_slurm():
    """SlurmHost factory. Each host runs until the end of the module."""
    with open_factory(SlurmHost) as make_instance:
        yield make_instance


@pytest.fixture(scope="module")
def module_cell(make_cell):
    """The cell that a module's tests share. A module overrides this fixture to configure the cell."""
    return make_cell()


@pytest.fixture
def cell(module_cell):
    """The module's cell. Cell.clear() prepares it for the next test."""
    yield module_cell
    module_cell.clear()


@pytest.fixture(autouse=True)
def remove_own_marker():
    """A test that captures gpualloc's output gives this process a marker. Later tests must not inherit it."""
    yield
    hard_limit = resource.getrlimit(RLIMIT_LOCKS)[1]
    resource.setrlimit(RLIMIT_LOCKS, (hard_limit, hard_limit))


def fail_if_skipped(report):
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"with CI=true no test may be skipped: {report.longrepr[2]}"


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    fail_if_skipped((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    fail_if_skipped((yield).get_result())
