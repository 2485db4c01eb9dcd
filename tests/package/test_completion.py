"""Bash completion, driven through an interactive bash on a pseudo-terminal."""
import os
import re
import subprocess

import pytest

from support.host import BUILD_DIR, SOURCE_DIR

BASHRC = f"""
. /usr/share/bash-completion/bash_completion
. {SOURCE_DIR}/share/completion.bash
bind -x '"\\C-t": echo "$READLINE_LINE" >line; exit'
"""
INSERT_COMPLETIONS_KEY, SAVE_LINE_KEY = "\x1b*", "\x14"
HOOK_OPTIONS = {"--prolog", "--epilog", "--shepherd", "--load-sensor"}


@pytest.fixture
def get_completions(tmp_path):
    """A function that returns the completion candidates for the last token of a command line."""
    (tmp_path / "bashrc").write_text(BASHRC)
    (tmp_path / "shared").mkdir()

    def complete_line(line):
        master_fd, slave_fd = os.openpty()
        os.write(master_fd, f"{line}{INSERT_COMPLETIONS_KEY}{SAVE_LINE_KEY}\n".encode())
        try:
            subprocess.run(["bash", "--rcfile", "bashrc", "-i"], stdin=slave_fd, stdout=slave_fd,
                           stderr=slave_fd, cwd=tmp_path, env={"PATH": "/usr/bin:/bin", "TERM": "dumb"},
                           timeout=60, start_new_session=True)
        finally:
            os.close(master_fd)
            os.close(slave_fd)
        return set((tmp_path / "line").read_text()[re.match(".*[ =]", line).end():].split())
    return complete_line


@pytest.mark.parametrize("line, expected_candidates", [
    ("gpualloc --st", "--status"),
    ("gpualloc -n 2 --m", "--model --min-memory"),
    ("gpualloc --format ", "list uuid ordinal sh csh json"),
    ("gpualloc --format=", "list uuid ordinal sh csh json"),
    ("gpualloc --status --format=p", "prometheus"),
    ("gpualloc --history --format ", "table json"),
    ("gpualloc --status --", "--format --all --dir --verbose"),
    ("gpualloc --drain 0 --r", "--reason"),
    ("gpualloc --dir s", "shared"),
    ("gpualloc -n ", ""),
    ("gpualloc --wait=", ""),
    ("gpualloc -n 1 -- printen", "printenv"),
    ("/usr/local/bin/gpufree --", "--job --pid --force --dir --verbose --help --version"),
])
def test_completion_offers_expected_candidates(get_completions, line, expected_candidates):
    assert {candidate.rstrip("/") for candidate in get_completions(line)} == set(expected_candidates.split())


@pytest.mark.parametrize("program", ["gpualloc", "gpufree"])
def test_completion_covers_help_options_except_hook_commands(program):
    def find_options(text):
        return set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", text))

    help_text = subprocess.check_output([BUILD_DIR / program, "--help"], text=True)
    completed_options = find_options((SOURCE_DIR / "share/completion.bash").read_text())
    assert find_options(help_text) - completed_options <= HOOK_OPTIONS
