"""What a hidden check is shown, and the ways in which it can look."""

import csv
import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

import yaml

from benchmarks.jobs import folders
from benchmarks.jobs.job import Files

_MEMORY = {"STATE.md", "HISTORY.md", "MEMORY.md", "INSIGHTS.md"}
_SANDBOX = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--unshare-all", "--die-with-parent"]
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])  # its python3 has openpyxl


class Wrong(Exception):
    """The outcome is not what the memo asked for."""


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise Wrong(otherwise)


def expect_same(found: Mapping, wanted: Mapping, what: str) -> None:
    differing = sorted(str(key) for key in {*found, *wanted} if found.get(key) != wanted.get(key))
    expect(not differing, f"{what}: wrong, missing or extra: {', '.join(differing[:5])}")


def amount(value: object) -> Decimal:
    """A number, with or without a currency sign and commas between thousands."""
    return Decimal(re.sub(r"[^\d.-]", "", str(value)))


@dataclass(frozen=True)
class Outcome:
    before: Mapping[str, bytes]
    after: Mapping[str, bytes]
    notes: str

    def text(self, path: str) -> str:
        expect(path in self.after, f"{path} is missing")
        return self.after[path].decode("utf-8-sig").replace("\r\n", "\n")

    def settings(self, path: str) -> str:
        """The file without its `#` comments. A file that is gone has no settings."""
        return re.sub(r"#.*", "", self.text(path)) if path in self.after else ""

    def rows(self, path: str) -> list[dict[str, str]]:
        return list(csv.DictReader(io.StringIO(self.text(path)), skipinitialspace=True))

    def page(self, path: str) -> tuple[dict, str]:
        """A Markdown file's frontmatter and body."""
        parts = re.split(r"^---\s*$", self.text(path), maxsplit=2, flags=re.MULTILINE)
        expect(len(parts) == 3, f"{path} has no frontmatter")
        return yaml.safe_load(parts[1]), parts[2]

    def expect_untouched(self, *patterns: str) -> None:
        """The node's memory is left out, since any landing may add to it."""
        for path in sorted({*self.before, *self.after} - _MEMORY):
            if any(fnmatch(path, pattern) for pattern in patterns):
                expect(self.before.get(path) == self.after.get(path), f"{path} should have been left alone")

    def run(self, *command: str, replacing: Files | None = None) -> subprocess.CompletedProcess[str]:
        """Run an agent's code in a throwaway copy, with no keys, and in bubblewrap where that works."""
        with tempfile.TemporaryDirectory() as scratch:
            copy, temporary = Path(scratch, "project"), Path(scratch, "tmp")
            temporary.mkdir()
            folders.write(copy, {**self.after, **(replacing or {})})
            sandbox = [*_SANDBOX, "--bind", scratch, scratch] if _can_sandbox() else []
            environment = {"PATH": PATH, "HOME": str(temporary), "TMPDIR": str(temporary), "LANG": "C.UTF-8"}
            return subprocess.run(
                [*sandbox, *command],
                cwd=copy,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=60,
            )

    def expect_passes(self, code: str, otherwise: str) -> None:
        expect(self.run("python3", "-c", code).returncode == 0, otherwise)


@cache
def _can_sandbox() -> bool:
    return bool(shutil.which("bwrap")) and subprocess.run([*_SANDBOX, "true"], capture_output=True).returncode == 0
