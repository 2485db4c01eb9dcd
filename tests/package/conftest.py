"""Fixtures for the packages that scripts/package built, and for hosts to install them on."""
import os
from pathlib import Path

import pytest

from support.host import SOURCE_DIR
from support.install_methods import prepare_clean_host


@pytest.fixture(scope="session")
def package_paths():
    """The path of each package, keyed by "deb", "rpm" and "tarball"."""
    dist_directory = Path(os.environ.get("GPUALLOC_DIST", SOURCE_DIR / "dist"))
    patterns = {"deb": "gpualloc_*.deb", "rpm": "gpualloc-*.rpm", "tarball": "gpualloc-*.tar.gz"}
    paths = {name: next(dist_directory.glob(pattern), None) for name, pattern in patterns.items()}
    if not all(paths.values()):
        pytest.skip(f"no packages in {dist_directory}; run scripts/package")
    return paths


@pytest.fixture
def clean_host(package_paths, host):
    """A host without gpualloc, with the packages in /root."""
    prepare_clean_host(host, package_paths.values())
    return host
