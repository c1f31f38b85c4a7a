"""Comparing a memo's file with the ledger. File events only say where to look; looking twice changes nothing."""

import os
from datetime import datetime

from mesh_bus import disk
from mesh_bus.delivery import archive, duplicates, post, receive, tracked, transitions
from mesh_bus.delivery.bus import Bus
from mesh_bus.delivery.folders import Folder
from mesh_bus.delivery.receive import Unrouted
from mesh_bus.errors import GitError, Unreadable
from mesh_bus.journal import events, holds
from mesh_bus.journal.line import ABSENT
from mesh_bus.journal.record import Record
from mesh_bus.journal.store import sha_of
from mesh_bus.memos import files
from mesh_bus.memos.files import Incomplete
from mesh_bus.memos.memo import parse
from mesh_bus.routing.decision import Origin
from mesh_bus.text import one_line

_CLOCK_SLACK = 0.05  # seconds by which the kernel's file times may trail the clock


class Intake:
    """Reads files within one transaction, for which it remembers the archives that it has listed."""

    def __init__(self, bus: Bus, git_failures: tracked.Failures) -> None:
        self.bus = bus
        self._git_failures = git_failures
        self._moving = {move.get(key) for move in bus.totals.moves for key in ("remove", "to")}
        self._archives: dict[str, list[os.DirEntry[str]]] = {}

    def catch_up(self, path: str, *, again: bool = True) -> None:
        """For a command: read a file without waiting for a quiet moment, and route what it has."""
        post.forward(self.bus, self.read(path, at_once=True, again=again))

    def read(self, path: str, *, at_once: bool, again: bool) -> Unrouted | None:
        """Bring the ledger up to date with one path. Returns its memo if that has to be routed.

        Raises Incomplete to be called `again` in a moment.
        """
        bus = self.bus
        folder, record = bus.folder_of(path), bus.ledger.by_path.get(path)
        if not folder or path in self._moving:
            return None
        stamp = files.stamp(path)
        if not (stamp or record) or (record and record.has_read(stamp)):
            return None
        if record and record.state == "running":  # the end of its session or its landing comes first
            raise Incomplete(files.QUIET, is_open=record.id in bus.totals.landings)
        if folder.origin.node and bus.trouble(folder.origin.node):
            return None
        filed = f"{folder.archive}/{os.path.basename(path)}"
        if record and record.file.stamp == files.stamp(filed):
            self._archived_by_hand(record, filed)
            record = None  # a new memo may have taken its name
        if stamp:
            return self._present(folder, path, stamp, record, at_once=at_once)
        if record:
            self._vanished(folder, record, again=again)
        return None

    # A file is there.

    def _present(
        self, folder: Folder, path: str, stamp: str, record: Record | None, *, at_once: bool
    ) -> Unrouted | None:
        bus, node = self.bus, folder.origin.node
        content: bytes | Unreadable
        try:
            content, stamp = files.read(path, bus.byte_limit(node), at_once=at_once)
        except Unreadable as error:
            content = error
        # Only now, so that git's answer is no older than the bytes.
        from_git = self._why_git_may_have_brought(folder, path)
        sha = sha_of(content) if isinstance(content, bytes) else ""
        record = record or self._renamed_from(stamp, sha)
        if record and record.away:
            if record.file.sha == sha:
                bus.note(record, events.Found(path=path, stamp=stamp))
                return None
            # The link's server may have the memo as it was, so an edit makes a new memo.
            bus.note(record, events.Superseded(name=record.name, path="", stamp=""))
            record = None

        if record is None:
            unasked = self._why_never_unasked(folder, path, sha) or from_git or ABSENT
            received = events.Received(place=folder.origin.place, origin=node, path=path, stamp=stamp, unasked=unasked)
            return receive.new(bus, receive.new_id(), received, content)
        if sha and sha == record.file.sha:
            return self._same_bytes(folder, record, path, stamp)
        is_same_file = (record.file.path, record.file.stamp) == (path, stamp)
        if not sha and is_same_file and holds.unreadable in record.holds:
            return None
        unasked = record.leash.unasked or self._why_never_unasked(folder, path, "") or from_git
        return receive.edit(bus, record, events.Edited(path=path, stamp=stamp, unasked=unasked), content)

    def _renamed_from(self, stamp: str, sha: str) -> Record | None:
        record = self.bus.ledger.by_stamp.get(stamp)
        if not record or record.file.sha != sha or files.stamp(record.file.path) == stamp:
            return None
        if record.state == "running":
            raise Incomplete(files.QUIET)
        return record

    def _same_bytes(self, folder: Folder, record: Record, path: str, stamp: str) -> Unrouted | None:
        """A memo was touched, renamed, put back, or carried by hand to another folder."""
        found = (events.Found if path == record.file.path else events.Renamed)(path=path, stamp=stamp)
        if os.path.dirname(record.file.path) != folder.path:
            found.place, found.origin = folder.origin.place, folder.origin.node
            found.approval, found.lifted = None, []
            found.delivered = record.route.delivered and folder.origin == Origin("incoming", record.node)
        transitions.find_again(self.bus, record, found)
        return receive.again(self.bus, record)

    def _why_never_unasked(self, folder: Folder, path: str, sha: str) -> str:
        """Why a file that has turned up in a node's folder must never run without an approval, or nothing."""
        node, place = folder.origin.node, folder.origin.place
        if not node:
            return ""
        if path in self.bus.totals.nodes[node]["backlog"]:
            return f"It is backlog: it was in {node} before the bus could run anything there"
        if sha and place == "incoming" and (why := duplicates.finished_before(self.bus, node, sha)):
            return why
        return ""

    def _why_git_may_have_brought(self, folder: Folder, path: str) -> str:
        if not folder.origin.node:
            return ""
        answer = tracked.recall(self.bus, folder.origin.node, self._git_failures)
        if isinstance(answer, GitError):
            return f"A pull or a checkout may have brought it, and git could not tell ({one_line(str(answer))})"
        if f"memos/{folder.origin.place}/{os.path.basename(path)}" in answer:
            return "Git tracks it, so a pull or a checkout may have brought it"
        return ""

    # A memo's file is gone.

    def _vanished(self, folder: Folder, record: Record, *, again: bool) -> None:
        was_missing = holds.missing in record.holds
        if not again and not was_missing:
            raise Incomplete(files.QUIET)  # editors save by taking the file away for an instant
        if filed := self._in_archive(folder, record):
            self._archived_by_hand(record, filed)
        elif not was_missing:
            transitions.miss(self.bus, record, holds.missing(record.id, record.file.path))

    def _in_archive(self, folder: Folder, record: Record) -> str | None:
        """The file itself, or one with a like name and the same subject that was written since the memo came."""
        if folder.archive not in self._archives:
            self._archives[folder.archive] = disk.files_below(folder.archive)
        inode, stem = files.inode_in(record.file.stamp), record.name[:-3]
        arrived = datetime.fromisoformat(record.since).timestamp() - _CLOCK_SLACK
        for entry in self._archives[folder.archive]:
            if stem not in entry.name and entry.inode() != inode:
                continue
            if files.stamp(entry.path) == record.file.stamp:
                return entry.path
            if entry.stat(follow_symlinks=False).st_ctime < arrived:
                continue
            data = self._bytes_of(record, entry.path)
            if data and _subject(data) == record.headers.subject:
                if not self.bus.ledger.has_finished(record.node, sha_of(data)):
                    return entry.path
        return None

    def _bytes_of(self, record: Record, path: str) -> bytes | None:
        try:
            return files.read(path, self.bus.byte_limit(record.node))[0]
        except Unreadable:
            return None

    def _archived_by_hand(self, record: Record, path: str) -> None:
        data = self._bytes_of(record, path)
        closing: archive.Closing
        if os.path.basename(os.path.dirname(path)) == "rejected":
            closing = events.Rejected(reason="Rejected by hand.")
        elif data and (left := _open_actions(data)):
            closing = events.Archived(reason=f"Archived early by hand, with {left} open action(s).", early=True)
        else:
            closing = events.Archived(reason="Archived by hand.", early=False)
        closing.path, closing.stamp = path, files.stamp(path) or ""
        if data:
            closing.sha = self.bus.store.keep(data)
        archive.close(self.bus, record, closing)


def _subject(data: bytes) -> str | None:
    try:
        return one_line(parse(data).subject)
    except Unreadable:
        return None


def _open_actions(data: bytes) -> int:
    from mesh_bus.memos.actions import actions

    try:
        return sum(not action.ticked for action in actions(parse(data).text))
    except Unreadable:
        return 0
