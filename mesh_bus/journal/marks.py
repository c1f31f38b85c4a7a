"""How far the journal is known to have come. A chain proves nothing about lines that are missing from its end.

The marks are kept where git does not put files back, and can be read without starting it.
"""

import json
import os
import zlib
from contextlib import suppress
from typing import NamedTuple

from mesh_bus import disk
from mesh_bus.config.home import Home
from mesh_bus.errors import GitError
from mesh_bus.journal import chain
from mesh_bus.journal.chain import START, Position

_WRITTEN = ".git/mesh-bus-journal"
_COMMITTED = "committed.json"  # in .run/
_WIDTH = 100


class Progress(NamedTuple):
    committed: Position = START
    problem: str = ""


def progress(home: Home) -> Progress:
    """How far commits have come."""
    try:
        position, problem = json.loads((home.run / _COMMITTED).read_bytes())
    except (FileNotFoundError, ValueError):
        return Progress()
    return Progress(Position(*position), problem)


def note_progress(home: Home, reached: Progress) -> None:
    disk.replace(home.run / _COMMITTED, json.dumps(reached).encode())
    if not _written(home):  # the lines came before the repo did
        note_written(home, reached.committed)


def note_written(home: Home, position: Position) -> None:
    """Called once the lines are on the disk, so the mark is never ahead of them.

    This is on the way of every memo. So it is one write in place, whose checksum shows if it was torn.
    """
    text = json.dumps(position).encode().ljust(_WIDTH)
    with suppress(OSError):  # an older mark is still true
        fd = os.open(f"{home.root}/{_WRITTEN}", os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            os.write(fd, _checked(text))
        finally:
            os.close(fd)


def _checked(text: bytes) -> bytes:
    return b"%b%08x\n" % (text, zlib.crc32(text))


def _written(home: Home) -> Position | None:
    with suppress(OSError):
        if (data := (home.root / _WRITTEN).read_bytes()) == _checked(data[:_WIDTH]):
            return Position(*json.loads(data[:_WIDTH]))
    return None


def reached(home: Home) -> list[Position]:
    marks = [mark for mark in (_written(home), progress(home).committed) if mark and mark != START]
    if not marks and (home.root / ".git").exists():  # as in a fresh clone
        from mesh_bus.journal import commits

        with suppress(GitError):
            return [commit.position for commit in commits.latest(home)]
    return marks


def require(home: Home) -> None:
    """Raise Damaged unless the journal has come as far as it once had."""
    for position in reached(home):
        chain.require(home.audit, position)
