"""Looking at a node's files from outside the sandbox. No link is followed: a link's content is its target's name."""

import hashlib
import io
import os
import stat
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

UNREADABLE = "unreadable"
_NO_LINK = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def folders_of(path: str) -> Iterator[str]:
    """The folders that a relative path is in, innermost first."""
    while path := path.rpartition("/")[0]:
        yield path


def within(path: str, places: Container[str]) -> bool:
    return path in places or "." in places or any(folder in places for folder in folders_of(path))


def stamp(status: os.stat_result) -> str:
    """Changes whenever the file does, unless that is within one tick of the file system's clock."""
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def look(root: Path, path: str) -> os.stat_result | None:
    """The status of a file or link. None for anything else."""
    try:
        with _parent(root, path) as (folder, name):
            status = os.lstat(name, dir_fd=folder)
    except OSError:
        return None
    return status if _is_file(status) else None


def walk(root: Path, path: str, skipped: Container[str]) -> Iterator[tuple[str, os.stat_result]]:
    """Every file and link below a folder, which is "" for the root. A session can't write `.git`, so not that."""
    pending = [path]
    while pending:
        folder = pending.pop()
        try:
            with os.scandir(root / folder) as listing:
                entries = list(listing)
        except OSError:
            continue
        for entry in entries:
            found = f"{folder}/{entry.name}" if folder else entry.name
            if entry.name == ".git" or found in skipped:
                continue
            try:
                status = entry.stat(follow_symlinks=False)
            except OSError:
                continue
            if stat.S_ISDIR(status.st_mode):
                pending.append(found)
            elif _is_file(status):
                yield found, status


@contextmanager
def opened(root: Path, path: str) -> Iterator[tuple[str, BinaryIO]]:
    """The kind ("file", "program" or "link") and the content. Raises OSError if the path is none of them."""
    with _parent(root, path) as (folder, name):
        status = os.lstat(name, dir_fd=folder)
        if stat.S_ISLNK(status.st_mode):
            yield "link", io.BytesIO(os.fsencode(os.readlink(name, dir_fd=folder)))
        elif stat.S_ISREG(status.st_mode):
            with open(os.open(name, _NO_LINK, dir_fd=folder), "rb") as stream:
                yield "program" if status.st_mode & stat.S_IXUSR else "file", stream
        else:
            raise FileNotFoundError(path)


def fingerprint(root: Path, path: str) -> str:
    """The kind and a hash of the content, or "" if there is no such file."""
    try:
        with opened(root, path) as (kind, stream):
            return f"{kind}-{hashlib.file_digest(stream, 'sha256').hexdigest()}"  # type: ignore[call-overload]
    except OSError:
        return UNREADABLE if look(root, path) else ""


def _is_file(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)


@contextmanager
def _parent(root: Path, path: str) -> Iterator[tuple[int, str]]:
    *names, last = path.split("/")
    folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in names:
            outer, folder = folder, os.open(name, _NO_LINK | os.O_DIRECTORY, dir_fd=folder)
            os.close(outer)
        yield folder, last
    finally:
        os.close(folder)
