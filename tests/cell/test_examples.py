"""Submits each job script in examples/jobs unmodified, with stubs for the GPU programs that it runs."""
import re

import pytest

from support.batch import install_hooks
from support.host import HOST_SOURCE_DIR, SOURCE_DIR

GPU_PROGRAM_STUB = '#!/bin/sh\necho "devices $CUDA_VISIBLE_DEVICES $GPU_DEVICE_ORDINAL with $*"\n'
# Emulates --cleanenv: passes only the APPTAINERENV_* variables, without their prefix.
APPTAINER_STUB = """#!/bin/sh
shift 4
exec env -i $(env | sed -n 's/^APPTAINERENV_//p') "$@"
"""
# For each script, one pattern per call of GPU_PROGRAM_STUB, in any order.
EXPECTED_CALLS = {
    "namd.sh": [r"1,2 1,2 with \+p4 \+devices 0,1 simulation.namd"],
    "opencl.sh": ["1 1 with --device 0"],
    "container.sh": ["1 1 with"],
    "mpi.sh": ["1 1 with", "1 1 with", "2 2 with", "2 2 with"],
    "sweep.sh": [rf"([12]) \1 with --rate 0.{digit}" for digit in range(1, 9)],
    "array.sh": [rf"([123]) \1 with input.{task}" for task in range(1, 4)],
}


@pytest.fixture(scope="module")
def module_cell(make_cell):
    cell = make_cell()
    install_hooks(cell, "GPU=4 EXCLUDE=0")
    for program in ("/usr/local/bin/namd3", "/home/alice/solve", "/home/alice/opencl-program"):
        cell.master.write(program, GPU_PROGRAM_STUB, 0o755)
    cell.master.write("/usr/local/bin/apptainer", APPTAINER_STUB, 0o755)
    return cell


def test_example_directory_every_script_has_expected_calls():
    assert {path.name for path in (SOURCE_DIR / "examples/jobs").iterdir()} == set(EXPECTED_CALLS)


@pytest.mark.parametrize("script_name", EXPECTED_CALLS)
def test_example_script_submitted_unmodified_gets_expected_gpus(cell, script_name):
    command = ["qsub", "-sync", "y", "-q", "*@node1", "-j", "y", "-o", f"{script_name}.$TASK_ID.out",
               "-v", "OMPI_MCA_rmaps_base_oversubscribe=1", f"{HOST_SOURCE_DIR}/examples/jobs/{script_name}"]
    cell.master.check_output(command, user="alice", timeout=90)
    output = cell.master.check_output(f"cat {script_name}.*.out", user="alice")
    calls = re.findall(r"^devices (.*)$", output, re.MULTILINE)
    patterns = EXPECTED_CALLS[script_name]
    assert len(calls) == len(patterns), output
    for pattern in patterns:
        matches = [call for call in calls if re.fullmatch(pattern, call.strip())]
        assert len(matches) == patterns.count(pattern), output
