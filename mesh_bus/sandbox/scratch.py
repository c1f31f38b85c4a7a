"""The /tmp and HOME of a session's commands, which last from one command to the next."""

import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mesh_bus import disk
from mesh_bus.sandbox.nofollow import remove_tree, unlock

EMPTIED = "[/tmp and HOME grew past change_mb, and have been emptied.]"
_WATCH_SHARE = 0.05  # of the time, at most, goes to measuring them
_LEAST_BYTES = 512  # that a file counts for, so that empty ones are bounded too


class Scratch:
    """One command at a time may have it, or `clear_way` could be undone before the sandbox stands."""

    def __init__(self, session_folder: Path, most_bytes: int) -> None:
        self.folder, self.most_bytes = session_folder / "scratch", most_bytes
        self.tmp, self.home = self.folder / "tmp", self.folder / "home"
        self._is_full = False
        self._next_watch = 0.0

    def make(self) -> None:
        for folder in (self.tmp, self.home):
            folder.mkdir(parents=True, exist_ok=True)

    def watch(self) -> bool:
        """Whether a running command has written too much."""
        if (began := time.monotonic()) >= self._next_watch:
            self._is_full |= self._size(at_rest=False) > self.most_bytes
            self._next_watch = began + (time.monotonic() - began) / _WATCH_SHARE
        return self._is_full

    def empty_if_full(self) -> bool:
        """For when the command has ended. Returns whether it had written too much."""
        was_full, self._is_full = self._is_full or self._size(at_rest=True) > self.most_bytes, False
        if was_full:
            self.remove()
        return was_full

    def remove(self) -> None:
        with suppress(OSError, RecursionError):  # what is left is pruned with the session's folder
            remove_tree(self.folder)

    def _size(self, *, at_rest: bool) -> int:
        size = 0
        for _, entry in disk.walk(self.folder):
            with suppress(OSError):
                size += max(entry.stat(follow_symlinks=False).st_blocks * 512, _LEAST_BYTES)
                if at_rest and entry.is_dir(follow_symlinks=False):
                    unlock(Path(entry.path))
        return size


def clear_way(folder: Path, names: Sequence[str]) -> None:
    """Remove all but folders from the way to a mount point, since bubblewrap would follow a link left there."""
    unlock(folder, stat.S_IRWXU)
    for name in names:
        folder /= name
        if folder.is_symlink() or not folder.is_dir():
            folder.unlink(missing_ok=True)
            return
        unlock(folder, stat.S_IRWXU)
