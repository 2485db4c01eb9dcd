#!/usr/bin/python3
"""Checks src/ and include/gpualloc/ against the architecture rules, and prints each violation.

Usage: scripts/check_architecture.py [REPOSITORY_ROOT]
The exit status is 1 if any rule is violated.
"""
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# Lowest first. A layer may include itself and the layers before it.
LAYERS = ("base", "os", "core", "store", "gpu", "alloc", "isolation", "supervisor", "setup", "scheduler",
          "cli")
# core makes no system calls, so that its decisions can be tested with plain data.
FORBIDDEN_DEPENDENCIES = {("core", "os")}
GRID_ENGINE_LAYERS = ("scheduler", "cli")

SOURCE_DIRECTORY = Path("src")
HEADER_DIRECTORY = Path("include/gpualloc")
MAIN_SOURCE = SOURCE_DIRECTORY / "main.cpp"
# NodeContext::open runs the trust check. Other code must get the configuration and the state through it.
NODE_CONTEXT_SOURCE = SOURCE_DIRECTORY / "alloc/node_context.cpp"

INCLUDE_PATTERN = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">]+)[">]', re.MULTILINE)
# "Grid Engine" may be wrapped over two comment lines. "execd" must not match ExecDetails.
GRID_ENGINE_PATTERN = re.compile(
    r"(?i:grid[\s/*_-]*engine|qconf|qstat|qsub|qrsh|shepherd|(?<![a-z])(?:sge|execd)(?![a-z]))"
    r"|(?:Sge|Execd)(?![a-z])")
STATE_ACCESS_PATTERN = re.compile(
    r'^[ \t]*#[ \t]*include[ \t]*["<]gpualloc/store/config_loader\.hpp[">]|\bStateDirectory::open\b',
    re.MULTILINE)
COMMENT_PATTERN = re.compile(r"//.*")


@dataclass(frozen=True)
class SourceFile:
    """A C++ source or header. `path` is relative to the repository root."""

    path: Path
    layer: str
    text: str

    def format_violation(self, message: str, offset: int = 0) -> str:
        """Prefixes `message` with the path and the number of the line that contains `offset`."""
        line_number = self.text.count("\n", 0, offset) + 1
        return f"{self.path}:{line_number}: {message}"


def read_source_files(root: Path) -> Iterator[SourceFile]:
    for directory in (SOURCE_DIRECTORY, HEADER_DIRECTORY):
        for absolute_path in sorted((root / directory).rglob("*.[ch]pp")):
            path = absolute_path.relative_to(root)
            layer = "cli" if path == MAIN_SOURCE else path.relative_to(directory).parts[0]
            yield SourceFile(path, layer, absolute_path.read_text(encoding="utf-8"))


def check_include_direction(file: SourceFile) -> Iterator[str]:
    if file.layer not in LAYERS:
        yield file.format_violation(f"not in a layer directory; expected one of {', '.join(LAYERS)}")
        return
    allowed_layers = [layer for layer in LAYERS[:LAYERS.index(file.layer) + 1]
                      if (file.layer, layer) not in FORBIDDEN_DEPENDENCIES]
    for match in INCLUDE_PATTERN.finditer(file.text):
        header = match[1]
        components = header.split("/")
        if ".." in components:
            yield file.format_violation(f"relative include {header}; use gpualloc/LAYER/...", match.start())
        elif components[0] == "gpualloc" and components[1] not in allowed_layers:
            yield file.format_violation(
                f"layer {file.layer} must not include {header}; allowed layers: {', '.join(allowed_layers)}",
                match.start())


def check_matching_header(file: SourceFile, root: Path) -> Iterator[str]:
    if file.path == MAIN_SOURCE or file.path.suffix != ".cpp" or SOURCE_DIRECTORY not in file.path.parents:
        return
    header = HEADER_DIRECTORY / file.path.relative_to(SOURCE_DIRECTORY).with_suffix(".hpp")
    if not (root / header).is_file():
        yield file.format_violation(f"no matching header {header}")


def check_grid_engine_names(file: SourceFile) -> Iterator[str]:
    if file.layer in GRID_ENGINE_LAYERS:
        return
    for match in GRID_ENGINE_PATTERN.finditer(file.text):
        yield file.format_violation(
            f"Grid Engine name {match[0]!r} is allowed only under scheduler/ and cli/", match.start())


def check_state_access(file: SourceFile) -> Iterator[str]:
    if file.layer == "store" or file.path == NODE_CONTEXT_SOURCE:
        return
    # Comments become spaces, which preserves the offsets.
    code = COMMENT_PATTERN.sub(lambda comment: " " * len(comment[0]), file.text)
    for match in STATE_ACCESS_PATTERN.finditer(code):
        yield file.format_violation(
            f"{match[0]} is allowed only in store/ and {NODE_CONTEXT_SOURCE}; use NodeContext::open",
            match.start())


def check_leading_comment(file: SourceFile) -> Iterator[str]:
    if not re.match(r"(//|/\*)[\s/*-]*\w", file.text):
        yield file.format_violation("the file must begin with a comment that says what it does")


def find_violations(root: Path) -> Iterator[str]:
    files = list(read_source_files(root))
    if not files:
        yield f"{root}: no C++ files under {SOURCE_DIRECTORY} or {HEADER_DIRECTORY}"
    for file in files:
        yield from check_include_direction(file)
        yield from check_matching_header(file, root)
        yield from check_grid_engine_names(file)
        yield from check_state_access(file)
        yield from check_leading_comment(file)


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1]
    violations = list(find_violations(root))
    for violation in violations:
        print(violation)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
