"""Tests that scripts/check_architecture.py accepts a valid tree and reports a violation of each rule."""
import subprocess
from pathlib import Path

import pytest

CHECK_SCRIPT = Path(__file__).resolve().parents[1] / "scripts/check_architecture.py"
COMMENT = "// Describes the file.\n"
INCLUDE_CONFIG_LOADER = '#include "gpualloc/store/config_loader.hpp"\n'
OPEN_STATE_DIRECTORY = "auto state = store::StateDirectory::open(path);\n"
VALID_TREE = {
    "src/main.cpp": COMMENT + '#include "gpualloc/cli/run.hpp"\n',
    "src/alloc/node_context.cpp": COMMENT + INCLUDE_CONFIG_LOADER + OPEN_STATE_DIRECTORY,
    "include/gpualloc/alloc/node_context.hpp": "// Wraps StateDirectory::open.\n",
    "include/gpualloc/os/exec.hpp": COMMENT + "struct ExecDetails;\n",
    "include/gpualloc/core/node.hpp": COMMENT + '#include "gpualloc/base/error.hpp"\n',
    "include/gpualloc/store/ledger.hpp": COMMENT + INCLUDE_CONFIG_LOADER + OPEN_STATE_DIRECTORY,
    "include/gpualloc/scheduler/grid_engine/qconf.hpp": "// Runs Grid Engine's qconf.\n",
    "include/gpualloc/cli/run.hpp": "// Runs as the shepherd wrapper.\n",
    "include/gpualloc/cli/repair.hpp": "// --repair: rebuilds the ledger.\n",
}


def run_check(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return subprocess.run([CHECK_SCRIPT, root], capture_output=True, text=True, timeout=60)


def get_only_violation(root, path, text):
    """Adds one file to VALID_TREE. Returns the single violation reported, without the file's path."""
    result = run_check(root, {**VALID_TREE, path: text})
    assert (result.returncode, result.stderr) == (1, "")
    [violation] = result.stdout.splitlines()
    assert violation.startswith(f"{path}:")
    return violation.removeprefix(f"{path}:")


def test_check_accepts_valid_tree(tmp_path):
    result = run_check(tmp_path, VALID_TREE)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_check_rejects_tree_without_sources(tmp_path):
    result = run_check(tmp_path, {})
    assert result.returncode == 1 and "no C++ files" in result.stdout


@pytest.mark.parametrize("layer, included_layer", [
    ("base", "os"), ("core", "os"), ("store", "gpu"), ("alloc", "isolation"), ("isolation", "supervisor"),
    ("setup", "scheduler"), ("scheduler", "cli"), ("cli", "unknown")])
def test_check_reports_include_of_forbidden_layer(tmp_path, layer, included_layer):
    header = f"gpualloc/{included_layer}/other.hpp"
    text = f'{COMMENT}#include "{header}"'
    violation = get_only_violation(tmp_path, f"include/gpualloc/{layer}/a.hpp", text)
    assert violation.startswith(f"2: layer {layer} must not include {header}")


def test_check_reports_relative_include(tmp_path):
    text = COMMENT + '#include "../cli/run.hpp"'
    violation = get_only_violation(tmp_path, "include/gpualloc/os/a.hpp", text)
    assert violation.startswith("2: relative include ../cli/run.hpp")


def test_check_reports_file_outside_layers(tmp_path):
    assert "not in a layer directory" in get_only_violation(tmp_path, "include/gpualloc/util/a.hpp", COMMENT)


def test_check_reports_source_without_header(tmp_path):
    violation = get_only_violation(tmp_path, "src/gpu/nvidia/a.cpp", COMMENT)
    assert violation == "1: no matching header include/gpualloc/gpu/nvidia/a.hpp"


@pytest.mark.parametrize("name", [
    "Grid Engine", "Grid\n// Engine", "grid_engine", "GridEngine", "SGE_ROOT", "sge_root", "qconf", "qstat",
    "qsub", "qrsh", "shepherd", "is_execd_running", "ExecdProcess"])
def test_check_reports_grid_engine_name_in_lower_layer(tmp_path, name):
    violation = get_only_violation(tmp_path, "include/gpualloc/setup/a.hpp", f"{COMMENT}// Uses {name}.\n")
    assert violation.startswith("2: Grid Engine name")


@pytest.mark.parametrize("path", ["include/gpualloc/alloc/node_context.hpp", "include/gpualloc/cli/a.hpp"])
@pytest.mark.parametrize("code", [INCLUDE_CONFIG_LOADER, OPEN_STATE_DIRECTORY], ids=["include", "call"])
def test_check_reports_state_access_outside_node_context(tmp_path, path, code):
    violation = get_only_violation(tmp_path, path, COMMENT + code)
    assert violation.startswith("2: ") and violation.endswith("use NodeContext::open")


@pytest.mark.parametrize("path", ["src/main.cpp", "include/gpualloc/base/a.hpp"])
@pytest.mark.parametrize("text", ["#pragma once\n" + COMMENT, "//\n#pragma once\n", "// ----\n", ""])
def test_check_reports_missing_leading_comment(tmp_path, path, text):
    assert "must begin with a comment" in get_only_violation(tmp_path, path, text)
