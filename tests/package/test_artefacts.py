"""The package files, and the portability of the binary that they contain."""
import subprocess

import pytest

from support.host import SOURCE_DIR

CHECK_BINARY = SOURCE_DIR / "packaging/check-binary"


def run_command(*argv, **kwargs):
    return subprocess.run(argv, capture_output=True, text=True, timeout=300, **kwargs)


@pytest.fixture
def bin_directory(package_paths, tmp_path):
    run_command("tar", "-C", tmp_path, "--strip-components=1", "-xzf", package_paths["tarball"], check=True)
    return tmp_path / "bin"


def test_deb_has_no_lintian_errors(package_paths):
    result = run_command("lintian", "--fail-on", "error", package_paths["deb"])
    assert result.returncode == 0, result.stdout + result.stderr


def test_sha256sums_match_packages(package_paths):
    result = run_command("sha256sum", "--check", "SHA256SUMS", cwd=package_paths["deb"].parent, check=True)
    assert result.stdout.count(": OK") == len(package_paths)


def test_packaged_binary_requires_only_glibc_2_28(bin_directory):
    assert run_command(CHECK_BINARY, bin_directory / "gpualloc", "2.28").returncode == 0
    too_old = run_command(CHECK_BINARY, bin_directory / "gpualloc", "2.9")
    assert too_old.returncode == 1 and "GLIBC_2.17" in too_old.stderr


@pytest.mark.parametrize("flags, expected_message", [
    ([], "GLIBC_2.34"), (["-Wl,-rpath,/opt"], "library path"),
    (["-Wl,--no-as-needed", "-lstdc++"], "libstdc++.so.6")])
def test_check_binary_rejects_extra_dependencies(tmp_path, flags, expected_message):
    run_command("g++", "-x", "c++", "-", "-o", tmp_path / "program", *flags,
                input="int main() {}", check=True)
    result = run_command(CHECK_BINARY, tmp_path / "program", "2.28")
    assert result.returncode == 1 and expected_message in result.stderr


def test_packaged_binary_runs_on_glibc_2_28(bin_directory, tmp_path):
    loader = next(SOURCE_DIR.glob("build-release/toolchain/*/sysroot/lib64/ld-2.28.so"), None)
    if not loader:
        pytest.skip("glibc 2.28 comes with the toolchain that scripts/package fetches")
    loader_command = f"{loader} --library-path {loader.parent}"
    libraries = run_command("sh", "-c", f"{loader_command} --list {bin_directory}/gpualloc").stdout
    assert f"{loader.parent}/libc.so.6" in libraries
    (tmp_path / "default.data").write_text("GPU=2\n")
    result = run_command("bash", "-ec", f"""
        {loader_command} bin/gpualloc --dir . -n 2 --pid $$
        {loader_command} bin/gpualloc --dir . --status
        {loader_command} bin/gpualloc --dir . -n 3 || echo refused $?
        {loader_command} bin/gpufree --dir . --pid $$
        {loader_command} bin/gpualloc --dir . --devices 1 -- printenv CUDA_VISIBLE_DEVICES""",
                         cwd=tmp_path, check=True)
    lines = result.stdout.splitlines()
    assert [lines[0], *lines[-2:]] == ["0,1", "refused 69", "1"]
