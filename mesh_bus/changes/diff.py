"""A change's steps for a person to read: as a diff, or as files in a folder."""

import difflib
import hashlib
import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from mesh_bus.changes.versions import Contents, Step, Version, content_of, folders_of, has_content, is_folder, is_text
from mesh_bus.errors import MeshError
from mesh_bus.nodes.leaks import is_secret_file
from mesh_bus.text import one_line

_FILE_BYTES = 500_000  # difflib's time grows with the square of a file's lines


def diff(
    contents: Contents, steps: Sequence[Step], moves: Mapping[str, str] = {}, private: Collection[str] = ()
) -> str:
    """`moves` has each moved file's old path by its new one. Of a `private` or a secret file only the name is shown."""
    by_path = {step.path: step for step in steps}
    moves = {path: source for path, source in moves.items() if path in by_path and source in by_path}
    sources, parents = set(moves.values()), {folder for path in by_path for folder in folders_of(path)}
    parts: list[str] = []
    for path, before, after in steps:
        name = one_line(path, 1000)
        source = moves.get(path, path) if not has_content(before) else path
        if has_content(before) or has_content(after):
            if after or path not in sources:
                hidden = any(each in private or is_secret_file(each) for each in (path, source))
                parts += _file(contents, source, path, content_of(by_path[source].before), content_of(after), hidden)
        elif before and after:
            parts.append(f"{name}/: mode {before.mode:o} becomes {after.mode:o}")
        elif path not in parents:
            parts.append(f"{name}/: empty folder {'added' if after else 'deleted'}")
    return "".join(f"{line}\n" for line in parts)


def _file(
    contents: Contents, source: str, path: str, before: Version | None, after: Version | None, hidden: bool
) -> Iterator[str]:
    old_name, name = one_line(source, 1000), one_line(path, 1000)
    verb = "added" if before is None else "deleted" if after is None else "changed"
    if source != path:
        yield f"{old_name}: moved to {name}"
    if before and after and before.kind == after.kind == "file" and before.mode != after.mode:
        yield f"{name}: mode {before.mode:o} becomes {after.mode:o}"
    elif not before and after and after.kind == "file" and after.mode & 0o100:
        yield f"{name}: can be run"
    if before and after and before[::2] == after[::2]:
        return
    sides = [_side(contents, version) for version in (before, after)]
    if why := "not shown, since it may be private" if hidden else next((s for s in sides if isinstance(s, str)), ""):
        yield f"{name}: {verb}; {why}"
        return
    names = ("/dev/null" if before is None else f"a/{old_name}", "/dev/null" if after is None else f"b/{name}")
    hunks = list(difflib.unified_diff(sides[0], sides[1], *names, lineterm=""))
    yield from hunks or [f"{name}: {verb}; {'only its line ends differ' if before and after else 'empty'}"]


def _side(contents: Contents, version: Version | None) -> list[str] | str:
    """Its lines, or why they are not shown."""
    if version is None:
        return []
    if version.size > _FILE_BYTES:
        return f"too large to show ({version.size:,} bytes)"
    if (data := contents.data(version)) is None or not is_text(data):
        return f"binary ({version.size:,} bytes)"
    if version.kind == "link":
        return [f"(a link to {one_line(data.decode(errors='replace'), 1000)})"]
    return [line.decode(errors="replace") for line in data.splitlines()]


def fingerprint(contents: Contents, steps: Sequence[Step], *more: object) -> str:
    """The same for two changes that add and remove the same lines, whatever else is in the files."""
    facts: list[object] = [more]
    for path, before, after in steps:
        old, new = _side(contents, content_of(before)), _side(contents, content_of(after))
        if before and after and isinstance(old, list) and isinstance(new, list):
            edits = [line for line in difflib.unified_diff(old, new, n=0) if not line.startswith("@@")]
            facts.append([path, before[:2], after[:2], edits or after.key])
        else:
            facts.append([path, before, after])
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


def write_out(contents: Contents, steps: Sequence[Step], folder: Path) -> list[str]:
    """Write the files that the steps add or change. Returns their paths."""
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise MeshError(f"{folder} is not an empty folder. Give a new one, so that nothing is overwritten.")
    folder.mkdir(parents=True, exist_ok=True)
    written = []
    # Links last, so that nothing is written through one.
    for path, _, after in sorted(steps, key=lambda step: bool(step.after and step.after.kind == "link")):
        if is_folder(after):
            (folder / path).mkdir(parents=True, exist_ok=True)
        elif after and not any((folder / above).is_symlink() for above in folders_of(path)):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            contents.write_out(after, folder / path)
            written.append(path)
    return sorted(written)
