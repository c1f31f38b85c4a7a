"""Merging text by lines. Unlike git's merge, two edits to neighbouring lines do not clash, and no marker is written."""

import os
import re
import tempfile
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from mesh_bus.git.run import git

_HEADER = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
_WORD = re.compile(rb"[\w\x80-\xff]+")
_TOKEN = re.compile(rb"[\w\x80-\xff]+|\S")


class Hunk(NamedTuple):
    """The lines from `start` up to `end` of the base become `lines`."""

    start: int
    end: int
    old: tuple[bytes, ...]
    lines: tuple[bytes, ...]


Choice = Literal["ours", "both"] | None  # None: they clash
Settle = Callable[[Hunk, Hunk], Choice]


def split(data: bytes) -> list[bytes]:
    """Lines without their line feeds."""
    return data.removesuffix(b"\n").split(b"\n") if data else []


def counted(data: bytes | None) -> Counter[bytes]:
    """The lines that are not blank, without the space around them."""
    return Counter(filter(None, map(bytes.strip, split(data or b""))))


def words(data: bytes) -> list[bytes]:
    return _WORD.findall(data)


def between_words(data: bytes) -> tuple[bytes, ...]:
    return tuple(_WORD.split(data))


def with_words(data: bytes, replaced: dict[bytes, bytes]) -> bytes:
    return _WORD.sub(lambda word: replaced.get(word[0], word[0]), data)


def hunks(base: Sequence[bytes], other: Sequence[bytes]) -> Iterator[Hunk]:
    """Where as many lines come as go, each line is a hunk of its own."""
    for start, gone, at, come in spans(base, other):
        if gone == come:
            changed = (n for n in range(gone) if base[start + n] != other[at + n])
            yield from (Hunk(start + n, start + n + 1, (base[start + n],), (other[at + n],)) for n in changed)
        else:
            yield Hunk(start, start + gone, tuple(base[start : start + gone]), tuple(other[at : at + come]))


def spans(base: Sequence[bytes], other: Sequence[bytes]) -> list[tuple[int, int, int, int]]:
    """For each place where they differ: its start and length in the base, and the same in the other."""
    above = _shared_lines(base, other)
    below = _shared_lines(base[above:][::-1], other[above:][::-1])
    old, new = base[above : len(base) - below], other[above : len(other) - below]
    edges = {*base[max(above - 1, 0) : above], *base[len(base) - below :][:1]}
    if set(old).isdisjoint(new) and edges.isdisjoint((*old, *new)):  # there is only one way to read it
        return [(above, len(old), above, len(new))] if old or new else []
    with tempfile.TemporaryDirectory() as scratch:
        for name, lines in (("base", base), ("other", other)):
            Path(scratch, name).write_bytes(b"".join(line + b"\n" for line in lines))
        env = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_DIR": os.devnull}
        options = ("--no-index", "--text", "--unified=0", "--histogram")
        output = git(Path(scratch), "diff", *options, "base", "other", env=env, ok=(0, 1))
    return [(*_span(header[1], header[2]), *_span(header[3], header[4])) for header in _HEADER.finditer(output)]


def _shared_lines(one: Sequence[bytes], other: Sequence[bytes]) -> int:
    differing = (number for number, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(one), len(other)))


def _span(first: bytes, length: bytes | None) -> tuple[int, int]:
    count = int(length or 1)
    return int(first) - bool(count), count


def never(ours: Hunk, theirs: Hunk) -> Choice:
    return None


def merge(base: bytes, ours: bytes, theirs: bytes, settle: Settle = never) -> bytes | None:
    """Both sides' edits of the base, or None if they clash. `settle` decides for two hunks that meet."""
    if base in (ours, theirs) or ours == theirs:
        return theirs if ours == base else ours
    lines = split(base)
    our_hunks = list(hunks(lines, split(ours)))
    their_hunks = []
    ends = [hunk.end for hunk in our_hunks]
    for their in hunks(lines, split(theirs)):
        choices = []
        for number in range(bisect_left(ends, their.start), len(our_hunks)):
            our = our_hunks[number]
            if our.start > their.end:
                break
            their = _slid_out(their, our, lines)
            if our == their:
                choices.append("ours")
            elif _meet(our, their):
                choice = settle(our, their)
                if not choice:
                    return None
                choices.append(choice)
        if "ours" not in choices:
            their_hunks.append(their)
    merged: list[bytes] = []
    position = 0
    for hunk in sorted([*our_hunks, *their_hunks], key=lambda hunk: (hunk.start, hunk.end)):
        merged += (*lines[position : hunk.start], *hunk.lines)
        position = max(position, hunk.end)
    merged += lines[position:]
    ends_open = _ends_open(theirs if _ends_open(ours) == _ends_open(base) else ours)
    return b"\n".join(merged) + (b"" if ends_open or not merged else b"\n")


def _ends_open(data: bytes) -> bool:
    return data[-1:] not in (b"", b"\n")


def _meet(one: Hunk, other: Hunk) -> bool:
    """They overlap, or both insert at one place, or one inserts at the edge of what the other deletes."""
    if (one.old and other.old) or (one.lines and other.lines and (one.old or other.old)):
        return one.start < other.end and other.start < one.end
    return one.start <= other.end and other.start <= one.end


def _slid_out(insertion: Hunk, other: Hunk, base: Sequence[bytes]) -> Hunk:
    """Among repeated lines, a diff can put an insertion in several places. The edge of the other hunk is best."""
    if not insertion.old and other.start < insertion.start < other.end:
        above, below = tuple(base[other.start : insertion.start]), tuple(base[insertion.start : other.end])
        if (above + insertion.lines)[-len(above) :] == above:
            return Hunk(other.start, other.start, (), (above + insertion.lines)[: -len(above)])
        if (insertion.lines + below)[: len(below)] == below:
            return Hunk(other.end, other.end, (), (insertion.lines + below)[len(below) :])
    return insertion


def holds_edit(old: bytes, new: bytes, text: bytes) -> bool:
    """Whether a text was made from `new` rather than from `old`: it has all of the edit between the two."""
    was, now, has = counted(old), counted(new), counted(text)
    added, removed = now - was, was - now
    if not added.keys() <= has.keys():
        return False
    if (merged := merge(old, new, text)) is not None:
        return merged == text
    kept = all(has[line] >= now[line] for line in added) and all(has[line] <= now[line] for line in removed)
    return kept and bool(added)


def edits_further(old: bytes, new: bytes, text: bytes, typed: bytes) -> bool:
    """Whether a program made the text from `new`, changing words in lines that `old` does not have.

    A line that is spelt out in the `typed` command may be from the agent's memory of `old`.
    """
    was, now, has = counted(old), counted(new), counted(text)
    added, removed = now - was, was - now
    if any(has[line] > now[line] for line in removed):
        return False
    for hunk in hunks(split(new), split(text)):
        if not added.keys().isdisjoint(map(bytes.strip, hunk.old)):
            if len(hunk.old) != len(hunk.lines):
                return False
            line = hunk.lines[0].strip()
            if line in typed:
                return False
            rivals = (_similarity(line, each) for each in islice(removed, 200))
            similarity = _similarity(line, hunk.old[0])
            if similarity < 0.5 or any(rival >= similarity for rival in rivals):
                return False
    return True


def _similarity(one: bytes, other: bytes) -> float:
    ones, others = Counter(_TOKEN.findall(one)), Counter(_TOKEN.findall(other))
    return (ones & others).total() / max(ones.total(), others.total(), 1)
