"""The state of every memo, derived from the journal. Open memos are in memory, the rest in the index."""

from collections.abc import Callable
from dataclasses import fields

from mesh_bus.errors import MeshError
from mesh_bus.journal.chain import Event, Position
from mesh_bus.journal.index import Index
from mesh_bus.journal.record import CLOSED, Record
from mesh_bus.journal.totals import Totals

_FIELDS = frozenset(field.name for field in fields(Record))
_ASKED = ("state", "holds", "sha", "question", "detail")
_BIRTHS = ("received", "copied")


class Ledger:
    def __init__(self, index: Index, totals: Totals, records: list[Record]) -> None:
        self.index = index
        self.totals = totals
        self.open: dict[str, Record] = {}
        self.by_path: dict[str, Record] = {}
        self.by_stamp: dict[str, Record] = {}
        self.by_content: dict[tuple[str | None, str], Record] = {}  # the first delivered, by node and original bytes
        self.queues: dict[str, dict[str, Record]] = {}  # by node: the memos that may run
        self.unsaved: dict[str, Record] = {}  # changed since the index was written
        self.touched: set[str] = set()  # changed since the daemon last looked
        self._finished: set[str] = set()  # "SHA NODE", since the index was written
        for record in records:
            self._file(record)

    def apply(self, event: Event) -> None:
        self.totals.apply(event)
        if not (memo := event["memo"]):
            return
        if event["event"] in _BIRTHS:
            record = Record(memo, event["seq"], event["time"], thread=memo)
        else:
            record = self.get(memo)
            self._unfile(record)
        facts = vars(record)
        if any(key in event and event[key] != facts[key] for key in _ASKED):
            record.asked, record.unclear = event["seq"], ""
        facts.update({key: event[key] for key in event.keys() & _FIELDS})
        if record.via and "state" in event:
            record.stated = event["seq"]
        if event.get("state") in CLOSED:
            record.closed_at = event["time"]
        self._file(record)
        self.unsaved[memo] = record
        self.touched.add(memo)

    def _file(self, record: Record) -> None:
        if record.state in CLOSED:
            self.totals.closed[record.state] = self.totals.closed.get(record.state, 0) + 1
            if record.delivered:
                self._finished.update(f"{sha} {record.node}" for sha in (record.original, record.sha))
            return
        self.open[record.id] = self.by_path[record.path] = self.by_stamp[record.stamp] = record
        if record.delivered:
            self.by_content.setdefault((record.node, record.original), record)
        if record.state == "waiting" and record.queued and record.node:
            self.queues.setdefault(record.node, {})[record.id] = record

    def _unfile(self, record: Record) -> None:
        if record.state in CLOSED:
            self.totals.closed[record.state] = self.totals.closed.get(record.state, 0) - 1
            return
        self.open.pop(record.id, None)
        self.queues.get(record.node or "", {}).pop(record.id, None)
        if self.by_content.get((record.node, record.original)) is record:
            del self.by_content[record.node, record.original]
        for table, key in ((self.by_path, record.path), (self.by_stamp, record.stamp)):
            if table.get(key) is record:
                del table[key]

    def save(self, position: Position) -> None:
        """Write every change to the index, so that closed memos can leave memory."""
        self.index.save(position, self.totals, self.unsaved.values(), self._finished)
        self.unsaved.clear()
        self._finished.clear()

    def _search(self, wanted: Callable[[Record], bool], condition: str, *values: str) -> list[Record]:
        found = {r.id: r for r in self.index.where(condition, *values) if r.id not in self.unsaved}
        found.update((r.id, r) for table in (self.open, self.unsaved) for r in table.values() if wanted(r))
        return sorted(found.values(), key=lambda record: record.first)

    def get(self, memo: str) -> Record:
        return self.open.get(memo) or self.unsaved.get(memo) or self.index.where("id = ?", memo)[0]

    def known(self, memo: str) -> Record | None:
        """No memo is ever forgotten, so one that another host sends twice is recognised however late."""
        try:
            return self.get(memo)
        except IndexError:
            return None

    def find(self, prefix: str) -> Record:
        """The memo that a person means by an id or the start of one."""
        prefix = prefix.strip().lower()
        bounds = "id >= ? and id < ? limit 9", prefix, f"{prefix}g"
        found = self._search(lambda record: record.id.startswith(prefix), *bounds) if prefix.isalnum() else []
        if not found:
            raise MeshError(f"No memo has the id {prefix!r}. `mesh-bus list --all` shows the ids.")
        if len(found) > 1:
            raise MeshError(f"{prefix!r} could be {', '.join(r.id for r in found[:8])}. Give more of the id.")
        return found[0]

    def thread(self, thread: str) -> list[Record]:
        return self._search(lambda record: record.thread == thread, "thread = ?", thread)

    def every(self) -> list[Record]:
        return self._search(lambda record: True, "closed")

    def closed_since(self, time: str) -> list[Record]:
        return self._search(lambda record: record.closed_at > time, "json_extract(record, '$.closed_at') > ?", time)

    def archived_early(self) -> list[Record]:
        return self._search(lambda record: record.early, "early")

    def has_finished(self, node: str | None, sha: str) -> bool:
        key = f"{sha} {node}"
        return key in self._finished or self.index.has_finished(key)
