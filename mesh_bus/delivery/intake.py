"""Comparing the folders with the ledger. File events only say where to look; looking twice changes nothing."""

import os
from datetime import datetime

from mesh_bus.delivery import route
from mesh_bus.delivery.bus import Bus
from mesh_bus.delivery.folders import Folder
from mesh_bus.delivery.transitions import restate, setbacks
from mesh_bus.errors import GitError, Unreadable
from mesh_bus.git.repo import checkout_running, tracked_memos
from mesh_bus.journal.record import Record
from mesh_bus.journal.store import sha_of
from mesh_bus.memos import files
from mesh_bus.memos.files import Incomplete
from mesh_bus.memos.memo import parse
from mesh_bus.routing.decide import Origin
from mesh_bus.text import one_line

_CLOCK_SLACK = 0.05  # seconds by which the kernel's file times may trail the clock


def is_current(record: Record, stamp: str | None) -> bool:
    """Whether the ledger has read the file that has this stamp."""
    return record.stamp == stamp and bool(record.sha) and "missing" not in record.holds


class Intake:
    """Looks at files within one transaction, for which it remembers what it has listed."""

    def __init__(self, bus: Bus) -> None:
        self.bus = bus
        self._moving = {move.get(key) for move in bus.totals.moves for key in ("remove", "to")}
        self._archives: dict[str, list[os.DirEntry[str]]] = {}
        self._tracked: dict[str, frozenset[str] | GitError | None] = {}

    def look(self, path: str, *, at_once: bool = False, again: bool = False) -> None:
        """Bring the ledger up to date with one path, or raise Incomplete to be called `again` in a moment."""
        bus = self.bus
        folder, record = bus.folder_of(path), bus.ledger.by_path.get(path)
        if not folder or path in self._moving:
            return
        stamp = files.stamp(path)
        if not (stamp or record) or (record and is_current(record, stamp)):
            return
        if record and record.state == "running":
            raise Incomplete(
                files.QUIET, is_open=record.id in bus.totals.landings
            )  # the end of its session comes first
        if folder.origin.node and bus.trouble(folder.origin.node):
            return
        if record and record.stamp == files.stamp(filed := f"{folder.archive}/{os.path.basename(path)}"):
            self._archived_by_hand(record, filed)
            record = None  # a new memo may have taken its name
        if stamp:
            self._present(folder, path, stamp, record, at_once=at_once)
        elif record:
            self._vanished(folder, record, again=again)

    def _present(self, folder: Folder, path: str, stamp: str, record: Record | None, *, at_once: bool) -> None:
        bus, node = self.bus, folder.origin.node
        if node and self._tracked_in(node) is None:
            raise Incomplete(files.QUIET)  # git writes the files first and its index last
        content: bytes | Unreadable
        try:
            content, stamp = files.read(path, bus.byte_limit(node), at_once=at_once)
        except Unreadable as error:
            content = error
        sha = sha_of(content) if isinstance(content, bytes) else ""
        record = record or self._moved_from(stamp, sha)
        if record and record.away:  # the server may have it as it was, so an edit makes a new memo
            if record.sha == sha:
                bus.store.record("found", record.id, record.node, path=path, stamp=stamp)
                return
            bus.store.record("superseded", record.id, record.node, name=route.name_of(record), path="", stamp="")
            record = None
        if record and not sha and (record.path, record.stamp) == (path, stamp) and "unreadable" in record.holds:
            return
        if record and record.sha == sha and sha:
            self._same_bytes(folder, record, path, stamp)
        elif record:
            unasked = record.unasked or self._unasked(folder, path, "")
            route.receive_edit(bus, record, content, path=path, stamp=stamp, unasked=unasked)
        else:
            facts = {"unasked": why} if (why := self._unasked(folder, path, sha)) else {}
            route.receive(bus, route.new_id(), folder.origin, content, path=path, stamp=stamp, **facts)

    def _moved_from(self, stamp: str, sha: str) -> Record | None:
        record = self.bus.ledger.by_stamp.get(stamp)
        if not record or record.sha != sha or files.stamp(record.path) == stamp:
            return None
        if record.state == "running":
            raise Incomplete(files.QUIET)
        return record

    def _same_bytes(self, folder: Folder, record: Record, path: str, stamp: str) -> None:
        """A memo was touched, renamed, put back, or carried by hand to another folder."""
        facts: dict[str, object] = {"holds": {k: why for k, why in record.holds.items() if k != "missing"}}
        if os.path.dirname(record.path) != folder.path:
            facts |= {"place": folder.origin.place, "origin": folder.origin.node, "approval": None, "lifted": []}
            facts["delivered"] = record.delivered and folder.origin == Origin("incoming", record.node)
        restate(self.bus, record, "renamed" if path != record.path else "found", path=path, stamp=stamp, **facts)
        route.route_again(self.bus, record)

    def _unasked(self, folder: Folder, path: str, sha: str) -> str:
        """Why a file that has turned up in a node's folder must never run without an approval, or nothing."""
        if not (node := folder.origin.node):
            return ""
        if path in self.bus.totals.nodes[node]["backlog"]:
            return f"It is backlog: it was in {node} before the bus could run anything there"
        if sha and folder.origin.place == "incoming" and self.bus.ledger.has_finished(node, sha):
            return f"{node} has already finished a memo with these very bytes"
        if isinstance(tracked := self._tracked_in(node), GitError):
            return f"A pull or a checkout may have brought it, and git could not tell ({one_line(str(tracked))})"
        if f"memos/{folder.origin.place}/{os.path.basename(path)}" in (tracked or ()):
            return "Git tracks it, so a pull or a checkout may have brought it"
        return ""

    def _tracked_in(self, node: str) -> frozenset[str] | GitError | None:
        """The memos that a node's git tracks, or None while git is at work there."""
        if node not in self._tracked:
            root = self.bus.config.registry.nodes[node].path
            try:
                self._tracked[node] = None if checkout_running(root) else tracked_memos(root)
            except GitError as error:
                self._tracked[node] = error
        return self._tracked[node]

    def _vanished(self, folder: Folder, record: Record, *, again: bool) -> None:
        if not again and "missing" not in record.holds:
            raise Incomplete(files.QUIET)  # editors save by taking the file away for an instant
        if filed := self._in_archive(folder, record):
            self._archived_by_hand(record, filed)
        elif "missing" not in record.holds:
            remedy = f"`mesh-bus reopen {record.id}` restores it, `mesh-bus reject {record.id}` lets it go"
            restate(self.bus, record, holds={"missing": f"{record.path} is missing: {remedy}"} | setbacks(record))

    def _in_archive(self, folder: Folder, record: Record) -> str | None:
        if folder.archive not in self._archives:
            self._archives[folder.archive] = _entries(folder.archive)
        inode, stem = record.stamp.partition("-")[0], route.name_of(record)[:-3]
        arrived = datetime.fromisoformat(record.since).timestamp() - _CLOCK_SLACK
        for entry in self._archives[folder.archive]:
            if stem not in entry.name and str(entry.inode()) != inode:
                continue
            if files.stamp(entry.path) == record.stamp:
                return entry.path
            if entry.stat(follow_symlinks=False).st_ctime >= arrived and (data := self._read(record, entry.path)):
                if _subject(data) == record.subject and not self.bus.ledger.has_finished(record.node, sha_of(data)):
                    return entry.path
        return None

    def _read(self, record: Record, path: str) -> bytes | None:
        try:
            return files.read(path, self.bus.byte_limit(record.node))[0]
        except Unreadable:
            return None

    def _archived_by_hand(self, record: Record, path: str) -> None:
        from mesh_bus.memos.actions import actions

        bus, data = self.bus, self._read(record, path)
        facts: dict[str, object] = {"path": path, "stamp": files.stamp(path) or ""}
        if data:
            facts["sha"] = bus.store.keep(data)
        if os.path.basename(os.path.dirname(path)) == "rejected":
            route.close(bus, record, "rejected", "Rejected by hand.", record.node, **facts)
            return
        left = (
            sum(not action.ticked for action in actions(parse(data).text)) if data and _subject(data) is not None else 0
        )
        reason = f"Archived early by hand, with {left} open action(s)." if left else "Archived by hand."
        route.close(bus, record, "done", reason, record.node, early=bool(left), **facts)


def _subject(data: bytes) -> str | None:
    try:
        return one_line(parse(data).subject)
    except Unreadable:
        return None


def _entries(folder: str) -> list[os.DirEntry[str]]:
    """The files in a folder and below it."""
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return []
    return [file for e in entries for file in (_entries(e.path) if e.is_dir(follow_symlinks=False) else [e])]
