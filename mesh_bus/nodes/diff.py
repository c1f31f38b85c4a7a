"""A session's changes as a unified diff, for a person to read."""

import difflib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from mesh_bus.errors import GitError
from mesh_bus.git.commit import attributes
from mesh_bus.git.run import git, git_on
from mesh_bus.nodes import tree
from mesh_bus.nodes.mirror import copy_of
from mesh_bus.nodes.survey import prefix_of
from mesh_bus.text import one_line

FILES = 200
FILE_BYTES = 256_000
TOTAL_CHARACTERS = 1_000_000

# A side of a diff: the content, or why it is not shown, or None if there was no such file.
Side = bytes | str | None
_LINK = "a link"
_LARGE = "too large to show"


def diff(root: Path, paths: Sequence[str], old: Mapping[str, Side]) -> str:
    parts: list[str] = []
    room = TOTAL_CHARACTERS
    for path in paths[:FILES]:
        part = _one(path, old.get(path), _on_disk(root, path))
        parts.append(part if len(part) <= room else f"{one_line(path)}: changed; {_LARGE}\n")
        room -= len(parts[-1])
    if len(paths) > FILES:
        parts.append(f"... and {len(paths) - FILES} more files\n")
    return "".join(parts)


def saved_side(mirror: Path, fingerprint: str) -> Side:
    if not fingerprint:
        return None
    copy = copy_of(mirror, fingerprint)
    return _LINK if fingerprint.startswith("link") else _on_disk(copy.parent, copy.name)


def committed_sides(root: Path, top: Path, commit: str, paths: Sequence[str]) -> dict[str, Side]:
    """These files as the commit has them. What a filter stored may be ciphertext, and is not shown."""
    prefix = prefix_of(root, top)
    sides: dict[str, Side] = {}
    blobs: dict[str, str] = {}
    try:
        for record in git_on(top, "ls-tree", "-z", "--long", commit, paths=[prefix + path for path in paths]):
            details, path = record.split("\t", 1)
            mode, kind, blob, size = details.split()
            if kind == "blob" and mode != "120000" and int(size) <= FILE_BYTES:
                blobs[path] = blob
            elif kind == "blob":
                sides[path] = _LINK if mode == "120000" else _LARGE
        for path in attributes(top, blobs, "filter") | attributes(top, blobs, "filter", staged=True):
            sides[path] = "stored through a git filter"
            del blobs[path]
        sides |= dict(zip(blobs, _contents(top, list(blobs.values())), strict=True))
    except GitError:
        return dict.fromkeys(paths, "git could not give its earlier content")
    return {path[len(prefix) :]: side for path, side in sides.items()}


def _contents(top: Path, blobs: list[str]) -> list[bytes]:
    output = git(top, "cat-file", "--batch", stdin="\n".join(blobs).encode()) if blobs else b""
    contents = []
    at = 0
    for _ in blobs:
        start = output.index(b"\n", at) + 1
        at = start + int(output[at:start].split()[2]) + 1
        contents.append(output[start : at - 1])
    return contents


def _on_disk(root: Path, path: str) -> Side:
    with suppress(OSError), tree.opened(root, path) as (kind, stream):
        data = stream.read(FILE_BYTES + 1)
        return _LINK if kind == "link" else _LARGE if len(data) > FILE_BYTES else data
    return "unreadable" if tree.look(root, path) else None


def _one(path: str, old: Side, new: Side) -> str:
    name = one_line(path, 1000)
    verb = "added" if old is None else "deleted" if new is None else "changed"
    lines = []
    for side in (old, new):
        if isinstance(side, str) or b"\0" in (side or b""):
            return f"{name}: {verb}; {side if isinstance(side, str) else 'binary'}\n"
        lines.append([line.decode(errors="replace") for line in (side or b"").splitlines()])
    names = ("/dev/null" if old is None else f"a/{name}", "/dev/null" if new is None else f"b/{name}")
    hunks = "".join(f"{line}\n" for line in difflib.unified_diff(lines[0], lines[1], *names, lineterm=""))
    return hunks or f"{name}: {verb}; no line differs\n"
