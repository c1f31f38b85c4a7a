"""Writing files so that they survive a crash, and locking folders."""

import errno
import fcntl
import os
import re
import shutil
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_LANES = 8
_DRAFT = re.compile(r"\.mesh-bus-(\d{1,7})-[0-9a-f]{12}\.tmp")
# Dropbox and Nextcloud, Seafile, Syncthing, ownCloud.
_CONFLICT = re.compile(
    r"\([^()]*(?:conflicted copy|case conflict|sfconflict )|\.sync-conflict-\d{8}|_conflict-\d{8}-\d{6}", re.IGNORECASE
)


def write(path: str | Path, data: bytes) -> None:
    """Write a file that nobody reads yet. `sync` makes it durable, and is far cheaper for many files at once."""
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o666)
    try:
        write_all(fd, data)
    finally:
        os.close(fd)


def write_all(fd: int, data: bytes) -> None:
    while data:
        data = data[os.write(fd, data) :]


def sync(paths: Iterable[str | Path]) -> None:
    """Flush files and folders to the disk."""
    overlap(_sync, list(paths))


def _sync(path: str | Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def overlap(work: Callable[[T], object], items: list[T]) -> None:
    """Do something that waits for the disk to each item. A disk serves many at once in little more time than one."""
    if len(items) < 2 * _LANES:
        for item in items:
            work(item)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_LANES) as pool:
        list(pool.map(lambda lane: [work(item) for item in items[lane::_LANES]], range(_LANES)))


def replace(file: Path, data: bytes, *, durable: bool = False) -> None:
    """Write a file that others may be reading: they see the old bytes or the new. It keeps its permissions."""
    draft = file.with_name(_draft_name())
    try:
        write(draft, data)
        with suppress(FileNotFoundError):
            shutil.copymode(file, draft)
        if durable:
            sync([draft])
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def _draft_name() -> str:
    """It names its process, so that a draft which a crash left can be told from one that is being written."""
    return f".mesh-bus-{os.getpid()}-{os.urandom(6).hex()}.tmp"


def sweep_drafts(folder: str | Path) -> None:
    """Delete the drafts of processes that have died."""
    with suppress(OSError):
        for draft in filter(None, map(_DRAFT.fullmatch, os.listdir(folder))):
            try:
                os.kill(int(draft[1]), 0)
            except ProcessLookupError:
                os.unlink(f"{folder}/{draft[0]}")


def stamp(status: os.stat_result) -> str:
    """Changes whenever the file does, unless that is within one tick of the file system's clock."""
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def stamp_of(path: str | Path) -> str:
    """The stamp of the file that a path leads to, through any link. Empty if there is none."""
    try:
        return stamp(os.stat(path))
    except OSError:
        return ""


def is_conflict_copy(name: str) -> bool:
    """Whether a sync tool gave this name to the loser of two edits of one file."""
    return bool(_CONFLICT.search(name))


@contextmanager
def locked(folder: Path, how: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Hold the kernel's lock on a folder. It goes with its process, so it is never stale."""
    fd = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(fd, how)
        yield
    finally:
        # A child between fork and exec shares the descriptor, so closing alone might not release it.
        fcntl.flock(fd, fcntl.LOCK_UN)
        os.close(fd)


def has_writers(fd: int) -> bool | None:
    """Linux grants a read lease only if nobody has the file open for writing. None: no way to tell."""
    if sys.platform != "linux":
        return None
    try:
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)  # a writer that turns up would else kill us with SIGIO
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return True if error.errno == errno.EAGAIN else None
    return False
