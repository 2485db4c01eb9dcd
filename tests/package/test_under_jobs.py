"""Upgrading, removing and purging a package while jobs run on a real Grid Engine."""
import contextlib
import re

import pytest

from support.install_methods import (DEB, PROGRAMS, RPM, TARBALL, assert_replaced_atomically,
                                     prepare_clean_host)

JOB_SCRIPT = 'echo "devices $CUDA_VISIBLE_DEVICES"; hold'


@pytest.fixture(scope="module", params=[DEB, RPM, TARBALL], ids=str)
def install_method(request):
    return request.param


@pytest.fixture(scope="module")
def module_cell(package_paths, install_method, make_cell):
    bin_directory = f"{install_method.prefix}/bin"
    cell = make_cell(config={"shepherd_cmd": f"{bin_directory}/gpualloc-shepherd"})
    prepare_clean_host(cell.master, package_paths.values())
    cell.add_consumable(capacity=4)
    cell.set_hooks(f"root@{bin_directory}/gpualloc --prolog", f"root@{bin_directory}/gpufree --epilog")
    return cell


@pytest.fixture(autouse=True)
def install_gpualloc(cell, install_method):
    install_method.install(cell.master)
    cell.master.write("/etc/gpualloc/default.data", "GPU=4\n")


def start_job(cell, user):
    """Starts a two-GPU job that blocks until it is released. Returns the job and its GPU indexes."""
    job = cell.qsub(JOB_SCRIPT, "-l gpu=2", user=user)
    return job, set(re.search(r"devices (.*)", job.wait_for_output("holding"))[1].split(","))


def run_second_job_and_finish_both(cell, first, first_gpus):
    second, gpus = start_job(cell, "bob")
    assert len(gpus) == len(first_gpus) == 2 and gpus | first_gpus == set("0123")
    for job in (first, second):
        job.release()
        job.wait()
        assert job.wait_until(job.read_accounting, "the accounting record") == [(0, 0)]
    assert cell.get_queues_in_error() == []


def test_upgrade_with_running_job_keeps_its_grant(cell, install_method):
    job_and_gpus = start_job(cell, "alice")
    install_method.install(cell.master)
    run_second_job_and_finish_both(cell, *job_and_gpus)


def test_remove_with_running_job_keeps_hooks_working(cell, install_method):
    job_and_gpus = start_job(cell, "alice")
    # rpm deletes the programs before its %postun script can restore them, so its removal is not atomic.
    atomicity_check = assert_replaced_atomically(cell.master, f"{install_method.prefix}/bin")
    with contextlib.nullcontext() if install_method is RPM else atomicity_check:
        assert "so they stay" in install_method.remove(cell.master).stderr
    assert not cell.master.exists(f"{install_method.prefix}/share/gpualloc")
    run_second_job_and_finish_both(cell, *job_and_gpus)


@pytest.mark.parametrize("install_method", [DEB, TARBALL], ids=str, indirect=True)
def test_purge_with_running_job_is_refused_until_it_ends(cell, install_method):
    job, gpus = start_job(cell, "alice")
    result = install_method.purge(cell.master)
    assert result.returncode != 0 and f"job {job.id}.1 began under" in result.stderr
    run_second_job_and_finish_both(cell, job, gpus)
    assert install_method.purge(cell.master).returncode == 0
    assert not any(cell.master.exists(f"{install_method.prefix}/bin/{program}") for program in PROGRAMS)
