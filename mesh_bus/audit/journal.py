"""The journal's files: hash-chained JSON lines, appended a whole transaction at a time.

A line ends with `prev`, the hash of the line before, and `hash`, that of its own bytes up to there.
Every line of a transaction but the last says `"more":true`, so a torn transaction counts for nothing.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mesh_bus import disk
from mesh_bus.errors import Damaged

Event = dict[str, Any]

FORMAT = 1
CURRENT = "journal.jsonl"
SEGMENT_BYTES = 1_000_000  # each commit stores the current segment anew, so it is kept small

_TAIL = len(b',"hash":""}\n') + 32
_encode = json.JSONEncoder(separators=(",", ":")).encode


class Position(NamedTuple):
    """Just after line `seq`, which is `offset` bytes into the segment that starts with line `segment`."""

    seq: int = 0
    hash: str = "0" * 32
    segment: int = 1
    offset: int = 0


START = Position()


def segment_name(first: int) -> str:
    return f"journal-{first:010}.jsonl"


def _digest(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()[:32]


def lines(folder: Path, after: Position = START) -> Iterator[tuple[bytes, Position]]:
    """Each whole line after a position, checked against the chain. Needs no lock."""
    seq, prev, segment, offset = after
    while True:
        name, data = _read_segment(folder, segment, offset)
        *whole, torn = data.split(b"\n")
        for line in whole:
            seq += 1
            body = line[: 1 - _TAIL]
            digest = _digest(body)
            if not (line.endswith(f'"prev":"{prev}","hash":"{digest}"}}'.encode())):
                raise _damage(folder / name, seq - segment + 1, seq, line, data)
            prev, offset = digest, offset + len(line) + 1
            yield line, Position(seq, prev, segment, offset)
        if name == CURRENT:
            return
        if torn or not offset:
            raise Damaged(f"{folder / name}:{seq - segment + 2}: line {seq + 1} of the journal was cut short.")
        segment, offset = seq + 1, 0


def _read_segment(folder: Path, first: int, offset: int) -> tuple[str, bytes]:
    # The current file is read first: if it is rotated meanwhile, the full segment exists by the second look.
    found = CURRENT, b""
    for name in (CURRENT, segment_name(first)):
        try:
            with (folder / name).open("rb") as file:
                file.seek(offset)
                found = name, file.read()
        except FileNotFoundError:
            continue
    return found


def _damage(file: Path, number: int, seq: int, line: bytes, around: bytes) -> Damaged:
    if not line.endswith(f'"hash":"{_digest(line[: 1 - _TAIL])}"}}'.encode()):
        what = "was altered"
    elif (found := json.loads(line).get("seq")) == seq:
        what = "does not follow from the line before it: one of the two was rewritten"
    elif b'\n{"seq":%d,' % seq in around:
        what = f"was reordered: line {found} stands in its place"
    else:
        what = f"was removed: line {found} stands in its place"
    return Damaged(f"{file}:{number}: line {seq} of the journal {what}.")


def transactions(folder: Path, after: Position = START) -> Iterator[tuple[list[Event], Position]]:
    events = []
    for line, position in lines(folder, after):
        events.append(json.loads(line))
        if "more" not in events[-1]:
            yield events, position
            events = []


def holds(folder: Path, position: Position) -> bool:
    """Whether the journal still has the line that a position was taken after."""
    if position == START:
        return True
    _, data = _read_segment(folder, position.segment, max(position.offset - _TAIL, 0))
    return data.startswith(f',"hash":"{position.hash}"}}\n'.encode())


def append(folder: Path, end: Position, events: Sequence[Event]) -> Position:
    """Make one transaction durable, in place of any torn one. The caller holds the lock and has read to `end`."""
    if (folder / segment_name(end.segment)).exists():
        end = end._replace(segment=end.seq + 1, offset=0)
    prev, chunks = end.hash, []
    for event in events:
        more = "" if event is events[-1] else ',"more":true'
        body = f'{_encode(event)[:-1]}{more},"prev":"{prev}"'.encode()
        prev = _digest(body)
        chunks.append(b'%s,"hash":"%s"}\n' % (body, prev.encode()))
    data = b"".join(chunks)
    fd = os.open(folder / CURRENT, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    try:
        size = os.fstat(fd).st_size
        if size < end.offset:
            raise Damaged(f"{folder / CURRENT}: lines up to {end.seq} were removed from the end of the journal.")
        if size > end.offset:
            os.ftruncate(fd, end.offset)
        disk.write_all(fd, data)
        os.fsync(fd)
    finally:
        os.close(fd)
    if not end.offset:
        disk.sync([folder])
    return Position(end.seq + len(events), prev, end.segment, end.offset + len(data))


def drop_torn(folder: Path, end: Position) -> None:
    """Cut off what a crash left after the last whole transaction. The caller holds the lock."""
    offset = 0 if (folder / segment_name(end.segment)).exists() else end.offset
    current = folder / CURRENT
    if current.exists() and current.stat().st_size > offset:
        os.truncate(current, offset)


def rotate(folder: Path, end: Position) -> None:
    """Put the current segment aside if it is full. The caller holds the lock."""
    full = folder / segment_name(end.segment)
    if end.offset >= SEGMENT_BYTES and not full.exists():
        drop_torn(folder, end)
        (folder / CURRENT).rename(full)
        (folder / CURRENT).touch()
        disk.sync([folder])
