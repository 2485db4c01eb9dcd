"""Helpers for the tests of --setup and --check: prepare a host, snapshot it, and parse their output."""
from support.host import BUILD_DIR, SOURCE_DIR

BINARY_PATH = "/usr/local/bin/gpualloc"
SETUP_COMMAND = "gpualloc --setup --yes"

SNAPSHOT_SCRIPT = """
    for directory in /etc/gpualloc /etc/tmpfiles.d /etc/profile.d /etc/csh/login.d /usr/local/bin; do
        find $directory -printf '%p %u:%g %m %l\\n' | sort
    done 2>&1
    stat -c '%n %u:%g %a' /run/gpualloc /var/lib/gpualloc 2>&1
    cat /etc/gpualloc/* 2>&1; grep ^gpualloc: /etc/group; true"""


def install_files_only(host):
    """Installs what `cmake --install` does: the files, but no group, setgid bit or state directories."""
    host.run(f"""sed -i /^gpualloc:/d /etc/group
        rm -rf /etc/gpualloc /run/gpualloc /var/lib/gpualloc {BINARY_PATH}
        ln -sf gpualloc /usr/local/bin/gpufree; ln -sf gpualloc {BINARY_PATH}-shepherd""", check=True)
    host.write(BINARY_PATH, (BUILD_DIR / "gpualloc").read_bytes(), 0o755)
    for name in ("gpualloc.sh", "gpualloc.csh"):
        host.write(f"/usr/local/share/gpualloc/{name}", (SOURCE_DIR / "share" / name).read_bytes())


def snapshot_setup_files(host):
    """Returns a text listing of the files and the group that --setup may change."""
    return host.check_output(SNAPSHOT_SCRIPT)


def run_printed_undo(host, setup_output):
    """Runs the undo commands at the end of --setup's output."""
    host.write("/tmp/undo-script", setup_output.split("which is:\n")[1])
    host.run("sh /tmp/undo-script", check=True)


def get_check_problems(host, options="", user="root"):
    """Runs --check and returns its fixes, keyed by problem. Asserts the corresponding exit status."""
    result = host.run(f"gpualloc --check {options}", user=user)
    lines = result.stdout.splitlines()
    problems = {line.removeprefix("problem: "): lines[index + 1].removeprefix("    fix: ")
                for index, line in enumerate(lines) if line.startswith("problem: ")}
    assert result.returncode == (78 if problems else 0), result
    return problems


def get_single_fix(host, expected_text, **kwargs):
    """Asserts that --check reports exactly one problem, containing `expected_text`, and returns its fix."""
    problems = get_check_problems(host, **kwargs)
    assert [expected_text in problem for problem in problems] == [True], problems
    return next(iter(problems.values()))


def set_host_configuration(cell, **settings):
    """Replaces node1's local configuration, or deletes it if `settings` is empty. Does not notify execd."""
    cell.run("qconf -dconf node1")
    if settings:
        cell.master.write("/tmp/node1", "".join(f"{key} {value}\n" for key, value in settings.items()))
        cell.qconf("-Aconf", "/tmp/node1")
