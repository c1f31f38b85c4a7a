"""Closing a memo, as done or rejected. Every function here runs inside a transaction."""

import os

from mesh_bus.delivery import folders, moves, threads, transitions
from mesh_bus.delivery.bus import Bus
from mesh_bus.journal import events, holds
from mesh_bus.journal.record import Record
from mesh_bus.journal.values import Move

Closing = events.Archived | events.Rejected


def archive(bus: Bus, record: Record, closing: Closing, *, data: bytes | None = None, node: str | None = None) -> None:
    """Close a memo and move its file to the archive, with new bytes if there are `data`."""
    file, folder = record.file, bus.folder_of(record.file.path)
    if folder and record.route.foreign and not record.route.delivered:  # it is not this client's to keep
        folder = bus.folders[str(bus.config.inbox)]
    if folder and holds.missing not in record.holds:
        below = "/rejected" if isinstance(closing, events.Rejected) else ""
        to = moves.free_name(bus.store, f"{folder.archive}{below}/{record.name}")
        if file.sha:
            staged = moves.stage(bus.store, data or bus.store.copy(file.sha), to, folder.path, record)
            staged.promise(closing, record.id, replacing=file)
        else:  # a link, a pipe or a huge file is moved as it is
            folders.make(os.path.dirname(to))
            closing.path, closing.move = to, Move(memo=record.id, remove=file.path, stamp=file.stamp, to=to)
    if data:
        closing.sha = bus.store.keep(data)
    close(bus, record, closing, node)


def close(bus: Bus, record: Record, closing: Closing, node: str | None = None) -> None:
    """Close a memo whose file needs no move, and resume any work that waited for it."""
    transitions.close(bus, record, closing, node or record.node)
    threads.closed(bus, record)
