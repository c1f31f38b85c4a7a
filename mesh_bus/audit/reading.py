"""Looking things up in the journal for a person. The chain is not checked here: `audit verify` does that."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mesh_bus.audit import journal
from mesh_bus.audit.journal import Event, Position


def newest_first(folder: Path, needle: str = "", since: int = 0) -> Iterator[Event]:
    """The lines that contain some text, back to line `since`."""
    wanted, last = needle.encode(), float("inf")
    for file in [folder / journal.CURRENT, *sorted(folder.glob("journal-*.jsonl"), reverse=True)]:
        data = file.read_bytes() if file.exists() else b""
        for line in reversed(data.split(b"\n")[:-1]) if wanted in data else ():
            with suppress(ValueError):
                if wanted in line and (event := json.loads(line))["seq"] < last:  # else read twice, in a rotation
                    last = event["seq"]
                    yield event
        if file.name != journal.CURRENT and file.name <= journal.segment_name(since):
            return


def follow(folder: Path, position: Position) -> Iterator[Event]:
    """Each line after a position, as it is written, for ever."""
    while True:
        for events, reached in journal.transactions(folder, position):
            yield from events
            position = reached
        time.sleep(0.1)
