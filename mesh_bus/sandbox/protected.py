"""Files that the operator's own tools obey, and that no session may therefore change or create.

A survey is a set of strings, so that it survives a crash as JSON. Most are the node-relative paths that exist.
The rest are notes, which no path can be mistaken for: `PATH//TARGET` for a link, `PATH//` for a path that
must stay absent.
"""

from __future__ import annotations

import os
import shutil
import stat
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from mesh_bus.sandbox.nofollow import link_target, open_folder, read_regular, unlock

if TYPE_CHECKING:
    from mesh_bus.sandbox.view import View

ANYWHERE = frozenset(
    {"claude.md", "claude.local.md", "agents.md", "agents.override.md", "gemini.md"}
    | {".claude", ".codex", ".gemini", ".agents", ".git", ".envrc", ".mcp.json"}
    | {".cursor", ".cursorrules", ".windsurf", ".windsurfrules", ".clinerules", ".aider.conf.yml"}
)
AT_THE_TOP = frozenset(
    {"soul.md", "user.md", "lessons-learned.md", "skills"}
    | {".vscode", ".husky", ".githooks", ".pre-commit-config.yaml", "lefthook.yml"}
)
MOST_LINKS = 40  # in one path, as in the kernel
_NOTE = "//"


def fold(name: str) -> str:
    """A name as the most forgiving filesystem compares it."""
    if name.isascii():
        return name.lower()
    return "".join(c for c in unicodedata.normalize("NFKC", name) if unicodedata.category(c) != "Cf").casefold()


def paths(surveyed: Collection[str]) -> set[str]:
    """The paths that a survey names, in its notes too."""
    return {entry.partition(_NOTE)[0] for entry in surveyed}


def covers(surveyed: Collection[str], relative: str) -> bool:
    """Whether a node-relative path is protected, or lies in a folder that is."""
    folded = fold(relative)
    names = folded.split("/")
    if names[0] in AT_THE_TOP or not ANYWHERE.isdisjoint(names):
        return True
    return any(f"{folded}/".startswith(f"{fold(path)}/") for path in paths(surveyed) - {"memos"})


def survey(view: View) -> frozenset[str]:
    """What is protected now: the names, the frozen paths, and all in the node that their links lead to."""
    found: set[str] = set()
    ahead = [*_named(view), *(view.root / path for path in view.frozen)]
    traced: set[Path] = set()
    while ahead:
        if (path := ahead.pop()) not in traced:
            traced.add(path)
            ahead += _trace(view, path, found)
    if (target := link_target(view.root / "memos")) is not None:
        found.add(f"memos{_NOTE}{target}")  # repointed, it would lead the bus to forged arrivals
    if view.surveyed is None:
        view.surveyed = frozenset(found)
    return frozenset(found)


def move_out(view: View, before: Collection[str], into: Path) -> list[str]:
    """Move away what a session created or replaced, and put back the links it removed. Call it once all are dead."""
    known = frozenset(before)
    notes = sorted(entry.partition(_NOTE)[::2] for entry in known if _NOTE in entry)
    moved = []
    for relative, target in notes:
        unlock_above(view.root, view.root / relative)
        path = _first_obstacle(view.root, relative)
        if path == view.root / relative and target and link_target(path) == target:
            continue
        if path is not None and (target or path == view.root / relative or path.is_symlink()):
            moved.append(_move(view.root, path, into))
        if target:
            (view.root / relative).parent.mkdir(parents=True, exist_ok=True)
            unlock((view.root / relative).parent, stat.S_IRWXU)
            (view.root / relative).symlink_to(target)
    created = [path for path in _named(view) if path.relative_to(view.root).as_posix() not in known]
    return sorted(moved + [_move(view.root, path, into) for path in created])


def unlock_above(root: Path, path: Path) -> None:
    for folder in reversed(path.parents):
        if folder.is_relative_to(root):
            if os.path.islink(folder):
                return
            unlock(folder)


def _named(view: View) -> Iterator[Path]:
    """Whatever has a protected name, except inside another such thing."""
    top = str(view.root)
    folders = [top]
    while folders:
        folder = folders.pop()
        for entry in _scan(folder):
            name = fold(entry.name)
            if name in ANYWHERE or (folder == top and name in AT_THE_TOP):
                if not entry.is_dir(follow_symlinks=False) or _is_open_folder(view, entry):
                    yield Path(entry.path)
            elif _is_open_folder(view, entry):
                folders.append(entry.path)


def _scan(folder: str) -> list[os.DirEntry[str]]:
    if not os.access(folder, os.R_OK | os.X_OK):
        unlock(Path(folder))
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:  # gone, or another user's, in which no session could write either
        return []


def _is_open_folder(view: View, entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir(follow_symlinks=False) and not view.hides(Path(entry.path))
    except OSError:
        return False


def _trace(view: View, path: Path, found: set[str]) -> list[Path]:
    """Record each link on the way to a path, and its end. Returns the further paths that its end refers to."""
    here = Path("/")
    ahead = list(reversed(path.parts))
    links = 0
    while ahead and links <= MOST_LINKS:
        name = ahead.pop()
        here = here.parent if name == ".." else here / name
        if (target := link_target(here)) is not None:
            if relative := _in_view(view, here):
                found.update((relative, f"{relative}{_NOTE}{target}"))
            here = here.parent
            ahead += reversed(PurePosixPath(target).parts)
            links += 1
    relative = _in_view(view, here)
    if links > MOST_LINKS or not relative:
        return []
    found.add(relative if os.path.lexists(here) else relative + _NOTE)
    return _referred_to(view, here)


def _in_view(view: View, path: Path) -> str | None:
    if path == view.root or not path.is_relative_to(view.root):
        return None
    relative = path.relative_to(view.root)
    closed = relative.parts[0] == "memos" or any(view.root / p in view.masked for p in (relative, *relative.parents))
    return None if closed else relative.as_posix()


def _referred_to(view: View, path: Path) -> list[Path]:
    """The links in a protected folder, such as a hook that points at a script; or the folder a .git file names."""
    if path.name == ".git" and not os.path.isdir(path):
        with suppress(OSError), open_folder(path.parent) as parent:
            key, _, gitdir = os.fsdecode(read_regular(parent, path.name, 4096)).partition(":")
            if key == "gitdir" and "\0" not in gitdir:
                return [path.parent / gitdir.strip()]
    links = []
    folders = [str(path)] if os.path.isdir(path) else []
    while folders:
        for entry in _scan(folders.pop()):
            if entry.is_symlink():
                links.append(Path(entry.path))
            elif (path.name != ".git" or entry.name == "hooks") and _is_open_folder(view, entry):
                folders.append(entry.path)
    return links


def _first_obstacle(root: Path, relative: str) -> Path | None:
    """The path if it exists, or whatever stands in place of a folder above it."""
    path = root
    for name in relative.split("/"):
        path /= name
        if not os.path.lexists(path):
            return None
        if path.is_symlink() or not path.is_dir():
            break
    return path


def _move(root: Path, path: Path, into: Path) -> str:
    relative = path.relative_to(root)
    # What was moved out earlier is neither overwritten nor, if it is a link, written through.
    places = (into / f"{n}" if n else into for n in count())
    place = next(p for p in places if _first_obstacle(p, relative.as_posix()) is None)
    (place / relative).parent.mkdir(parents=True, exist_ok=True)
    unlock(path.parent, stat.S_IRWXU)
    unlock(path, stat.S_IRWXU)
    try:
        shutil.move(path, place / relative)
    except OSError:
        # It could not be copied to another filesystem (a pipe, say). Under another name nothing obeys it.
        names = (path.with_name(f"{path.name}.moved-out-{n}") for n in count(1))
        path.rename(next(name for name in names if not os.path.lexists(name)))
    return relative.as_posix()
