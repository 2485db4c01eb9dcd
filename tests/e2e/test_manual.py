"""Runs the example commands of the README, the user documentation and the man pages unmodified."""
import re

import pytest

from support.fake_cards import make_amd_cards, make_pcie_cards
from support.fake_driver import FakeDriver
from support.host import BUILD_DIR, HOST_SOURCE_DIR, SOURCE_DIR
from support.manual import read_code_blocks, read_heading_anchors, read_man_examples

STUB_PROGRAM = '#!/bin/sh\necho "$CUDA_VISIBLE_DEVICES" >>/tmp/device_lists\n'
# Sections that this file does not run as examples, with the test that covers each.
TESTED_ELSEWHERE = {
    "Try it": "test_demo_script_prints_expected_grants", "Install": "tests/package", "Test": ".ci/run",
    "tmux": "test_recipes.py", "Docker": "test_recipes.py"}

EXAMPLES = {
    **{
        f"README.md: {heading}": text
        for heading, text in read_code_blocks("README.md").items()
        if heading not in TESTED_ELSEWHERE
    },
    **{
        f"{page}: {heading}": text
        for page in ("docs/users.md", "docs/monitoring.md")
        for heading, text in read_code_blocks(page).items()
        if heading not in TESTED_ELSEWHERE
    },
    **{
        f"{page}: {number}": text
        for page in ("docs/man/gpualloc.1.scd", "docs/man/gpufree.1.scd")
        for number, text in enumerate(read_man_examples(page))
    },
}


@pytest.fixture
def example_lab(lab):
    """A Lab with stubs for the programs that the examples run. Each stub logs its CUDA_VISIBLE_DEVICES."""
    for path in ("/usr/local/bin/python", "/home/alice/solve", "/home/alice/train"):
        lab.host.write(path, STUB_PROGRAM, 0o755)
    lab.check_output("touch a.in b.in c.in /tmp/device_lists")
    return lab


def run_example(example_lab, shell, text):
    result = example_lab.run([*shell, text], env={"OMPI_MCA_rmaps_base_oversubscribe": "1"})
    assert (result.returncode, result.stderr) == (0, "")
    device_lists = example_lab.host.read("/tmp/device_lists").split("\n")[:-1]
    assert all(re.fullmatch(r"[0-3](,[0-3])*", gpus) for gpus in device_lists), device_lists
    assert bool(device_lists) == bool(re.search(r"python|\./solve|\./train", text))


@pytest.mark.parametrize("name", EXAMPLES)
def test_documented_sh_example_succeeds(example_lab, name):
    run_example(example_lab, ["bash", "-ec"], EXAMPLES[name])


def test_documented_csh_example_succeeds(example_lab):
    (text,) = read_code_blocks("docs/users.md", "csh").values()
    run_example(example_lab, ["tcsh", "-fec"], text)


def test_topology_example_changes_placement(lab):
    lab.host.install("GPU=4\n")
    stub_script = f"#!/bin/sh\ncat {HOST_SOURCE_DIR}/examples/nodes/linked-pairs.topo\n"
    lab.host.write("/usr/local/bin/nvidia-smi", stub_script, 0o755)
    assert lab.run_allocation("-n", "2").stdout == "0,1\n"
    lab.check_output(["bash", "-ec", read_code_blocks("docs/placement.md")["`TOPOLOGY=`"]], user="root")
    assert lab.run_allocation("-n", "2").stdout == "0,2\n"


@pytest.mark.parametrize("line_index, make_cards", [(0, make_pcie_cards), (1, make_amd_cards)])
def test_docker_examples_pass_gpu_uuid(host, line_index, make_cards):
    host.install()
    card = FakeDriver(host, make_cards()).cards[1]
    host.write("/usr/local/bin/docker", '#!/bin/sh\nprintenv "$4"\n', 0o755)
    command = read_code_blocks("docs/gpus.md")["Containers"].splitlines()[line_index]
    assert host.check_output(f"gpualloc --devices 1 -- {command}", user="alice")[-12:] == card.uuid[-12:]


def test_help_examples_appear_in_documentation(state_directory):
    examples = state_directory.run("--help").stdout.split("Examples:\n")[1].split("\n\n")[0]
    manual = "".join(EXAMPLES.values())
    assert not [line for line in examples.split("\n") if line.strip() not in manual]


def test_help_options_appear_in_man_page(state_directory):
    page = (SOURCE_DIR / "docs/man/gpualloc.1.scd").read_text() + "*--epilog*"
    options = set(re.findall(r"--[a-z][a-z-]+", state_directory.run("--help").stdout))
    assert len(options) > 20 and not [option for option in options if f"*{option}*" not in page]


@pytest.mark.parametrize("name", ["ratio.data", "lab.data", "no-gpu.data"])
def test_example_data_file_is_accepted(lab, name):
    lab.check_output(f"""set -e; cd /etc/gpualloc
        install -m 644 {HOST_SOURCE_DIR}/examples/nodes/* .; cp {name} default.data""", user="root")
    assert len(lab.get_status()["gpus"]) == (0 if name == "lab.data" else 4)


def test_demo_script_prints_expected_grants(state_directory):
    result = state_directory.run_script(f"{SOURCE_DIR}/scripts/demo", env={"GPUALLOC_BUILD": str(BUILD_DIR)})
    assert result.returncode == 0 and result.stderr.count("\n") == 1, result.stderr
    assert re.findall(r"(\d) of 4 GPUs free", result.stdout) == ["1", "3", "4"]
    assert re.findall(r"^(-1|\d(?:,\d)*)$", result.stdout, re.MULTILINE) == ["0,2", "1", "-1"]


def test_documentation_links_resolve_to_files_and_headings():
    for page in [SOURCE_DIR / "README.md", SOURCE_DIR / "CHANGELOG.md", *SOURCE_DIR.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target_path = page.parent / target if target else page
            assert target_path.exists(), f"{page.name}: {target}"
            if anchor:
                assert anchor in read_heading_anchors(target_path), f"{page.name}: {target}#{anchor}"


@pytest.mark.parametrize("page", ["docs/architecture.md", "docs/security.md"])
def test_documented_source_files_exist(page):
    text = (SOURCE_DIR / page).read_text().replace("`GE/", "`scheduler/grid_engine/")
    paths = re.findall(r"`([a-z_/]+\.(?:cpp|hpp|py|sh|spec))`", text)
    roots = [SOURCE_DIR, SOURCE_DIR / "src", SOURCE_DIR / "include/gpualloc"]
    assert paths and not [path for path in paths if not any((root / path).exists() for root in roots)]
