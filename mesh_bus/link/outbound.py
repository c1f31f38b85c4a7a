"""Leaving this host. The journal is the outbox: a memo is `queued`, then `leaving`, then `sent`.

From `leaving` on, its bytes and its share are fixed, because the server may have it whether or not it says so.
It is published again until the server acknowledges it, and is `leaving` once more if it is lost after that.
Every function here runs inside a transaction.
"""

from contextlib import suppress
from dataclasses import dataclass, field

from mesh_bus.delivery import route, threads
from mesh_bus.delivery.bus import Bus
from mesh_bus.dispatch import allowance
from mesh_bus.errors import Damaged, Unreadable
from mesh_bus.journal.record import CLOSED, Record
from mesh_bus.journal.store import sha_of
from mesh_bus.journal.totals import Move
from mesh_bus.link.wire import Parcel, Receipt, pack
from mesh_bus.memos import files
from mesh_bus.sessions.secrets import scrub

_MOST = 400  # messages in a batch
_MOST_BYTES = 1_000_000  # after which no more are added to one
_HEAD = 4096  # bytes: more than the line before a memo can take


@dataclass
class Batch:
    messages: list[bytes] = field(default_factory=list)
    size: int = 0
    memos: list[str] = field(default_factory=list)
    told: dict[str, int] = field(default_factory=dict)  # memo -> the journal line that its receipt is of
    closed: list[str] = field(default_factory=list)

    def add(self, message: bytes) -> None:
        self.messages.append(message)
        self.size += len(message)

    @property
    def full(self) -> bool:
        return len(self.messages) >= _MOST or self.size >= _MOST_BYTES


def owed(bus: Bus) -> set[str]:
    """The hosts that a memo or a receipt waits to go to."""
    totals = bus.totals
    return {*totals.outbox.values(), *(totals.guests[memo] for memo in totals.untold)}


def gather(bus: Bus, host: str, largest: int) -> Batch:
    """Memos before receipts, so that a reply arrives ahead of the news that its writer has finished."""
    batch, totals = Batch(), bus.totals
    for memo in [memo for memo, bound in totals.outbox.items() if bound == host]:
        if batch.full:
            return batch
        if message := _parcel(bus, bus.ledger.open[memo], largest):
            batch.add(message)
            batch.memos.append(memo)
    for memo in [memo for memo in totals.untold if totals.guests[memo] == host]:
        if batch.full:
            break
        record = bus.ledger.get(memo)
        batch.add(pack(receipt(bus, record, totals.untold[memo])))
        batch.told[memo] = totals.untold[memo]
        if record.state in CLOSED:
            batch.closed.append(memo)
    return batch


def _parcel(bus: Bus, record: Record, largest: int) -> bytes | None:
    if not record.away and (record.state != "waiting" or (files.stamp(record.path) or "") != record.stamp):
        return None  # it is being edited, and the scan will route it again
    try:
        data = bus.store.copy(record.sha)
    except Damaged as error:
        route.close(bus, record, "rejected", str(error), record.node)  # its file, if it has one, is then read anew
        return None
    if len(data) + _HEAD > largest:
        remedy = "run `mesh-bus link config` again with memo_bytes as it is here, and restart the server"
        route.archive(bus, record, "rejected", f"It has {len(data):,} bytes, which the server does not take: {remedy}.")
        return None
    if not record.away:
        facts = {"delivered": True, "as_sent": record.sha, "share": allowance.share(bus, record)}
        reason = f"It is leaving for host {record.host}."
        bus.store.record("leaving", record.id, record.node, leg="leaving", sender=record.sender, reason=reason, **facts)
    head = Parcel(
        id=record.id,
        thread=record.thread,
        sender=record.sender,
        to=record.node or "",
        name=route.name_of(record),
        allowance=record.share,
        cc=record.cc,
        waits=bool(record.waiter),
        backlog=bool(record.unasked),
        redirected=record.redirected,
        by_hand=record.place == "incoming" or record.again,  # its file may have outlived that host's journal
        worked=record.worked,
    )
    return pack(head, data)


def receipt(bus: Bus, record: Record, seq: int, replaces: int | None = None) -> Receipt:
    if record.state in CLOSED and not record.unused and (unused := allowance.unused(bus, record)):
        bus.store.record("gave_back", record.id, record.node, unused=unused, allowance=record.allowance - unused)
    # A reason can quote what a session wrote, so once one has run it crosses only where a reply could.
    open_to_sender = bus.router.may_answer(record.node or "", record.sender, record.via, bus.crossings(record))
    open_to_sender |= record.crossed
    notes = threads.notes_of(bus, record) if record.state == "done" else ""
    return Receipt(
        id=record.id,
        seq=seq,
        state=record.state,
        reason=record.reason if open_to_sender or not record.sessions else "The reason stays in its organization.",
        notes=scrub(bus.config.mesh, notes) if open_to_sender else None,
        unused=record.unused,
        worked=bool(record.sessions),
        replaces=replaces,
    )


def acknowledged(bus: Bus, host: str, batch: Batch) -> None:
    for memo in batch.memos:
        if record := bus.ledger.open.get(memo):
            let_go(bus, record)
    if batch.told:
        bus.store.record("receipts_sent", to=host, told=batch.told, closed=batch.closed)


def let_go(bus: Bus, record: Record) -> None:
    """The server has it, so its file can go. One that was edited meanwhile stays, and is taken for a new memo."""
    if record.leg != "leaving":
        return
    facts: dict[str, object] = {"name": route.name_of(record), "path": "", "stamp": ""}
    if record.path:
        facts["move"] = Move(memo=record.id, remove=record.path, stamp=_stamp_if_unchanged(record))
    reason = f"The server has it for host {record.host}, which has sent no receipt yet."
    bus.store.record("handed_over", record.id, record.node, leg="sent", reason=reason, **facts)


def _stamp_if_unchanged(record: Record) -> str:
    """A file that was only touched must not stay behind and be sent a second time."""
    if files.stamp(record.path) != record.stamp:
        with suppress(Unreadable, files.Incomplete):
            data, stamp = files.read(record.path, int(record.stamp.split("-")[1]))
            if sha_of(data) == record.sha:
                return stamp
    return record.stamp


def delayed(bus: Bus, host: str | None, why: str) -> None:
    """Have each memo that waits for a host, or for any, say why."""
    for memo, bound in list(bus.totals.outbox.items()):
        record, reason = bus.ledger.open[memo], f"It waits to go to host {bound}. {why}"
        if host in (None, bound) and record.state == "waiting" and record.reason != reason:
            bus.store.record("delayed", memo, record.node, reason=reason)
