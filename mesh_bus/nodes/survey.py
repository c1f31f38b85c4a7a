"""What is in a node that its repo's HEAD does not have."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from mesh_bus.git.run import git, records
from mesh_bus.nodes import tree


@dataclass
class Survey:
    """Paths are relative to the node. A file that was deleted has no status."""

    head: str = ""
    dirty: dict[str, os.stat_result | None] = field(default_factory=dict)
    ignored: dict[str, os.stat_result | None] = field(default_factory=dict)
    ignored_folders: set[str] = field(default_factory=set)
    nested_repos: set[str] = field(default_factory=set)
    tracked: set[str] = field(default_factory=set)


def survey(root: Path, top: Path | None, skipped: Collection[str]) -> Survey:
    """Without a repo every file is dirty. So is every file of a nested repo, where git is never asked."""
    if top is None:
        return Survey(dirty=dict(tree.walk(root, "", skipped)))
    found = _ask_git(root, top, "", skipped)
    for folder in found.nested_repos:
        found.dirty.update(tree.walk(root, folder, skipped))
    return found


def is_committed(root: Path, top: Path | None, path: str) -> bool:
    """Whether HEAD has this file just as it is now, or lacks it as the disk does."""
    if top is None:
        return tree.look(root, path) is None
    found = _ask_git(root, top, path, ())
    return path not in found.dirty and (path in found.tracked or tree.look(root, path) is None)


def prefix_of(root: Path, top: Path) -> str:
    return "" if root == top else f"{root.relative_to(top)}/"


def _ask_git(root: Path, top: Path, only: str, skipped: Collection[str]) -> Survey:
    prefix = prefix_of(root, top)
    scope = ("--", prefix + only) if prefix or only else ()
    found = Survey()
    options = ("--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "--ignore-submodules=all")
    for record in records(git(top, "status", *options, "--untracked-files=all", "--ignored=matching", *scope)):
        if record.startswith("# branch.oid ") and "(initial)" not in record:
            found.head = record.split()[2]
        elif record[0] != "#":
            path = record.split(" ", {"1": 8, "u": 10}.get(record[0], 1))[-1][len(prefix) :]
            if not tree.within(path.rstrip("/"), skipped):
                _note(found, root, path, ignored=record[0] == "!")
    for record in records(git(top, "ls-files", "-z", "-v", "--stage", *scope)):
        path = record.partition("\t")[2][len(prefix) :]
        found.tracked.add(path)
        if record.startswith("H 1") and record[3] != "6":  # a file or a link, and no flag on it
            continue
        if tree.within(path, skipped):
            continue
        if record.startswith("160000", 2):
            if os.path.realpath(root / path) == str(root / path):
                found.nested_repos.add(path)
        elif status := tree.look(root, path):  # assume-unchanged and skip-worktree hide edits from `git status`
            found.dirty[path] = status
    return found


def _note(found: Survey, root: Path, path: str, *, ignored: bool) -> None:
    if path.endswith("/") or not path:
        (found.ignored_folders if ignored else found.nested_repos).add(path.rstrip("/") or ".")
    else:
        (found.ignored if ignored else found.dirty)[path] = tree.look(root, path)
