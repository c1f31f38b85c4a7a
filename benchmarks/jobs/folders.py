"""Writes a job's project to disk, and reads back what became of it."""

import os
import subprocess
from pathlib import Path

from benchmarks.jobs.job import Files, Project, as_bytes

_OWN_GIT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def write(folder: Path, files: Files) -> None:
    for name, content in files.items():
        path, data = folder / name, as_bytes(content)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        if data.startswith(b"#!"):
            path.chmod(0o755)


def create(folder: Path, project: Project) -> None:
    write(folder, project.files)
    (folder / "memos/incoming").mkdir(parents=True)
    for arguments in (
        ["init", "--quiet", "--initial-branch=main"],
        ["config", "user.name", "Operator"],
        ["config", "user.email", "operator@example.com"],
        ["config", "core.autocrlf", "false"],
        ["add", "--all"],
        ["commit", "--quiet", "--message", "Import the project"],
    ):
        subprocess.run(["git", *arguments], cwd=folder, env=_git_environment(), check=True)
    write(folder, project.uncommitted)


def read(folder: Path) -> dict[str, bytes]:
    """The project's own files: not git's, the memos or Python's caches."""
    found = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if path.is_file() and name.parts[0] not in (".git", "memos") and "__pycache__" not in name.parts:
            found[name.as_posix()] = path.read_bytes()
    return found


def _git_environment() -> dict[str, str]:
    return {"PATH": os.environ["PATH"], **_OWN_GIT}
