"""Building, demonstrating and installing from a fresh clone."""
from support.host import HOST_SOURCE_DIR
from support.install_methods import (INSTALL_PAGE, SOURCE, assert_installed_files, assert_replaced_atomically,
                                     assert_users_share_gpus, find_installed_paths, prepare_clean_host)
from support.manual import read_code_blocks

BUILD_TIMEOUT = 3000  # seconds
CLONE_DIR = "/home/alice/gpualloc"


def clone_working_tree(host):
    """Clones a repository made from the working tree, so that uncommitted changes are tested too."""
    host.check_output(f"""set -e
        git init -q --bare /tmp/origin.git
        git() {{ command git -c user.name=test -c user.email=test@localhost "$@"; }}
        git --git-dir=/tmp/origin.git --work-tree={HOST_SOURCE_DIR} add -A
        git --git-dir=/tmp/origin.git --work-tree={HOST_SOURCE_DIR} commit -qm test
        git clone -q file:///tmp/origin.git {CLONE_DIR}""")


def test_fresh_clone_installs_and_runs_demo(host):
    """One test covers scripts/install, scripts/demo and the installation without root, to share one build."""
    prepare_clean_host(host)
    clone_working_tree(host)
    # This build type adds no -O2, which shortens the build. The other tests run optimised binaries.
    host.env["CMAKE_BUILD_TYPE"] = "None"

    SOURCE.install(host, cwd=CLONE_DIR, timeout=BUILD_TIMEOUT)
    with assert_replaced_atomically(host, "/usr/local/bin"):
        SOURCE.install(host, cwd=CLONE_DIR)
    assert host.check_output("git status --porcelain", cwd=CLONE_DIR) == ""

    # The installed files must not depend on the clone.
    host.check_output(f"mv {CLONE_DIR} /root/moved-clone")
    assert_installed_files(host, SOURCE.prefix)
    assert_users_share_gpus(host)
    host.check_output(f"mv /root/moved-clone {CLONE_DIR}")
    SOURCE.remove(host, cwd=CLONE_DIR)
    assert not host.exists("/usr/local/bin/gpualloc")
    assert SOURCE.purge(host, cwd=CLONE_DIR).returncode == 0
    assert find_installed_paths(host) == set()

    # The rest runs as an ordinary user. The link makes it reuse the object files of scripts/install.
    host.check_output("ln -s build-install build && chown -R alice: .", cwd=CLONE_DIR)
    build_as_user = {"user": "alice", "cwd": CLONE_DIR, "timeout": BUILD_TIMEOUT}
    assert "4 of 4 GPUs free" in host.check_output("scripts/demo", **build_as_user)

    host.check_output(["bash", "-ec", read_code_blocks(INSTALL_PAGE)["Without root"]], **build_as_user)
    host.remove(CLONE_DIR)
    assert host.check_output("""set -e; PATH=~/.local/bin:$PATH; echo GPU=2 >default.data
        gpualloc --dir . -n 2; gpufree --dir .; gpualloc --dir . -n 2 -- true""", user="alice") == "0,1"
    shared_files = host.check_output("cd /home/alice/.local/share; echo man/*/* bash-completion/*/* gpu*/*")
    assert shared_files.split() == [
        "man/man1/gpualloc-shepherd.1", "man/man1/gpualloc.1", "man/man1/gpufree.1",
        "man/man5/gpualloc-formats.5", "bash-completion/completions/gpualloc",
        "bash-completion/completions/gpufree", "gpualloc/apptainer.env", "gpualloc/gpualloc.csh",
        "gpualloc/gpualloc.sh"]


def test_configure_without_scdoc_omits_man_pages(host):
    command = f"cmake -S {HOST_SOURCE_DIR} -B build -DBUILD_TESTING=OFF -DSCDOC=OFF"
    assert "No scdoc" in host.check_output(command, timeout=BUILD_TIMEOUT)
    assert "share/man" not in host.read("/root/build/packaging/cmake_install.cmake")
