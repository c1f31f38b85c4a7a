"""Copies of a node's uncommitted files, named by fingerprint, so that each content is copied once."""

import hashlib
import json
import os
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from mesh_bus import disk
from mesh_bus.nodes import tree

FILE_BYTES = 50_000_000
TOTAL_BYTES = 500_000_000
TOTAL_FILES = 25_000
_FROZEN_ENTRIES = 64


class Seen(NamedTuple):
    """A file at one moment. Both are empty if it was absent."""

    fingerprint: str
    stamp: str  # empty if it was too fresh to be trusted


def save(root: Path, mirror: Path, path: str, *, durable: bool = False) -> str | None:
    """Copy one file. Returns its fingerprint, "" if it is absent, and None if it is unreadable or too large."""
    try:
        with tree.opened(root, path) as (kind, stream):
            if stream.seek(0, os.SEEK_END) > FILE_BYTES:
                return None
            stream.seek(0)
            data = stream.read()
    except OSError:
        return None if tree.look(root, path) else ""
    fingerprint = f"{kind}-{hashlib.sha256(data).hexdigest()}"
    copy = copy_of(mirror, fingerprint)
    if durable or not copy.exists():
        disk.replace(copy, data, durable=durable)
    return fingerprint


def save_all(root: Path, mirror: Path, files: Mapping[str, os.stat_result | None]) -> dict[str, Seen]:
    """Copy the files that the mirror lacks. One that can't be copied is missing from the result."""
    mirror.mkdir(mode=0o700, parents=True, exist_ok=True)
    (mirror / "copies").mkdir(mode=0o700, exist_ok=True)
    disk.sweep_drafts(mirror)
    copies = set(os.listdir(mirror / "copies"))
    known = _known(mirror)
    saved = {}
    for path, status in files.items():
        stamp = tree.stamp(status) if status else ""
        if status is None:
            saved[path] = Seen("", "")
        elif known.get(stamp) in copies:
            saved[path] = Seen(known[stamp], stamp)
        else:
            stamp = stamp if _settled(status) else ""
            if (fingerprint := save(root, mirror, path)) is not None:
                saved[path] = Seen(fingerprint, stamp)
    if (now_known := {seen.stamp: seen.fingerprint for seen in saved.values() if seen.stamp}) != known:
        disk.replace(mirror / "stamps.json", json.dumps(now_known).encode())
    return saved


def copy_of(mirror: Path, fingerprint: str) -> Path:
    return mirror / "copies" / fingerprint


def hand_out(mirror: Path, fingerprint: str, target: Path) -> None:
    """Put a saved file where a person can pick it up. A link becomes a file that holds its target's name."""
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{fingerprint}")
        shutil.copyfile(copy_of(mirror, fingerprint), partial)
        partial.chmod(0o700 if fingerprint.startswith("program") else 0o600)
        partial.replace(target)


def prune(mirror: Path, needed: Collection[str]) -> None:
    for name in os.listdir(mirror / "copies"):
        if name not in needed:
            copy_of(mirror, name).unlink(missing_ok=True)


def too_much(sizes: Mapping[str, int], tracked: Collection[str]) -> set[str]:
    """The files and folders to freeze, so that the rest fits the limits. Folders with no tracked file go whole."""
    frozen = {path for path, size in sizes.items() if size > FILE_BYTES}
    rest = {path: size for path, size in sizes.items() if path not in frozen}
    room, slots = TOTAL_BYTES - sum(rest.values()), TOTAL_FILES - len(rest)
    if room >= 0 and slots >= 0:
        return frozen
    shared = {folder for path in tracked for folder in tree.folders_of(path)}
    piles: defaultdict[str, list[int]] = defaultdict(list)
    for path, size in rest.items():
        piles[[path, *(folder for folder in tree.folders_of(path) if folder not in shared)][-1]].append(size)
    for pile in sorted(piles, key=lambda pile: -sum(piles[pile]) / TOTAL_BYTES - len(piles[pile]) / TOTAL_FILES):
        if room >= 0 and slots >= 0:
            break
        frozen.add(pile)
        room, slots = room + sum(piles[pile]), slots + len(piles[pile])
    return frozen


def few(paths: Collection[str]) -> tuple[str, ...]:
    """Cover the paths with few entries, since each becomes a mount. The last resort is ".", the whole node."""
    entries = set(paths)
    while True:
        entries = {path for path in entries if entries.isdisjoint(tree.folders_of(path))}
        if len(entries) <= _FROZEN_ENTRIES:
            return tuple(sorted(entries))
        counts = Counter(folder for path in entries for folder in tree.folders_of(path))
        fullest = max(counts, key=lambda folder: (counts[folder], len(folder)), default=".")
        if counts[fullest] < 2:
            return (".",)
        entries.add(fullest)


def _settled(status: os.stat_result) -> bool:
    """Whether the next write is sure to get a later time. Some file systems count whole seconds, or two."""
    tick = 25_000_000 if status.st_ctime_ns % 1_000_000_000 else 2_000_000_000
    return time.time_ns() - status.st_ctime_ns > tick


def _known(mirror: Path) -> dict[str, str]:
    try:
        return dict(json.loads((mirror / "stamps.json").read_bytes()))
    except (OSError, ValueError):
        return {}
