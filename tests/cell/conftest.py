"""Fixtures that start every test from the configuration that its module's `module_cell` fixture created."""
import pytest

from support.cell_snapshot import CellSnapshot
from support.distribution import IS_OCS

collect_ignore = [] if IS_OCS else ["test_open_cluster_scheduler.py"]


def pytest_configure(config):
    config.addinivalue_line("markers", "debian_grid_engine: not collected for Open Cluster Scheduler")


def pytest_collection_modifyitems(items):
    if IS_OCS:
        items[:] = [item for item in items if not item.get_closest_marker("debian_grid_engine")]


@pytest.fixture(scope="module")
def cell_snapshot(module_cell):
    return CellSnapshot(module_cell)


@pytest.fixture
def cell(module_cell, cell_snapshot):
    """The module's cell, with no jobs, no queue in error, and the changes of earlier tests reverted.

    Restoring before a test, not after it, saves the wait for job deletion after the module's last test.
    """
    cell_snapshot.restore()
    return module_cell


@pytest.fixture
def assert_no_queue_errors(cell):
    """Fails a test that leaves a queue instance in the error state."""
    yield
    assert cell.get_queues_in_error() == []
