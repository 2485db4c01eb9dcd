"""Fixtures that run gpualloc without a scheduler."""
import pytest

from support.lab import Lab, StateDirectory
from support.terminal import Terminal
from support.workloads import Workloads


@pytest.fixture
def lab(host):
    return Lab(host)


@pytest.fixture
def state_directory(tmp_path):
    return StateDirectory(tmp_path)


@pytest.fixture
def workloads(lab):
    return Workloads(lab)


@pytest.fixture
def terminal(lab):
    return Terminal(lab)
