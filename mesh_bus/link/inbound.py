"""Arriving on this host. The server vouches for the host that sent a message, and nothing else in it is believed.

Every function here runs inside a transaction, and a message is acknowledged only after that is on the disk.
"""

from mesh_bus.delivery import archive, moves, post, receive
from mesh_bus.delivery.bus import Bus
from mesh_bus.journal import events
from mesh_bus.journal.line import ABSENT
from mesh_bus.journal.record import Record
from mesh_bus.journal.values import CLOSED
from mesh_bus.link import outbound, pieces, tracing
from mesh_bus.link.wire import Missing, Parcel, Piece, Receipt, unpack
from mesh_bus.memos import attachments, files
from mesh_bus.memos.attachments import Attached, Files
from mesh_bus.sessions.secrets import scrub


def take(bus: Bus, messages: list[tuple[str, bytes]]) -> None:
    for host, message in messages:
        _take(bus, host, message)


def _take(bus: Bus, host: str, message: bytes) -> None:
    try:
        head, body = unpack(message)
    except ValueError:
        _refuse(bus, host, "a message that is neither a memo nor a receipt")
        return
    known = bus.ledger.known(head.id)
    if isinstance(head, Missing):
        tracing.send_again(bus, host, head)
    elif isinstance(head, Receipt):
        if known and known.away and known.link.host == host and known.state not in CLOSED:
            if head.seq > known.link.heard or head.replaces == known.link.heard:
                _hear(bus, known, head)
    elif isinstance(head, Piece):
        if not known:
            pieces.keep(bus.home, host, head, body)
    elif not known and head.attachments:
        _arrive_with_attachments(bus, host, head, body)
    elif not known:
        _arrive(bus, host, head, body, Attached())
    elif known.link.via != host:
        _refuse(bus, host, f"a memo with the id {head.id}, which another memo has here")


def _refuse(bus: Bus, host: str, what: str) -> None:
    bus.store.record(events.LinkRefused(problem=f"Host {host} sent {what}."))


def _arrive_with_attachments(bus: Bus, host: str, parcel: Parcel, data: bytes) -> None:
    if why := attachments.bad_names([each.name for each in parcel.attachments]):
        _arrive(bus, host, parcel, data, Attached(fault=f"Its attachments {why}."))
    elif (attached := pieces.joined(bus.home, host, parcel.id, parcel.attachments)) is not None:
        _arrive(bus, host, parcel, data, Attached(attached))
    else:
        return
    bus.store.flush()
    pieces.drop(bus.home, host, parcel.id)


def _arrive(bus: Bus, host: str, parcel: Parcel, data: bytes, attached: Attached) -> None:
    longest = files.folder_of(parcel.name) if parcel.attachments else parcel.name
    plain = files.is_memo(parcel.name) and "/" not in parcel.name and len(longest.encode()) <= 255
    received = events.Received(
        place="link",
        origin=None,
        via=host,
        thread=parcel.thread,
        sender=parcel.sender,
        bound_for=parcel.to,
        name=parcel.name if plain else f"MEMO-{parcel.id}.md",
        allowance=min(parcel.allowance, bus.config.limits(parcel.to).sessions_per_thread),
        cc=parcel.cc or ABSENT,
        waits=parcel.waits or ABSENT,
        redirected=parcel.redirected or ABSENT,
        by_hand=parcel.by_hand or ABSENT,
    )
    if parcel.backlog:
        received.unasked = f"It is backlog on host {host}"
    if parcel.worked:
        received.unasked = f"Host {host} has sent it again, and it had a session here that the journal has lost"
    post.forward(bus, receive.new(bus, parcel.id, received, data, attached))
    record = bus.ledger.get(parcel.id)
    if attached.fault:  # no file is written, so there is nothing that a person could mend
        archive.close(bus, record, events.Rejected(reason=attached.fault))
    elif not record.file.path and record.state not in CLOSED:
        _park(bus, record, data, attached.files)


def _park(bus: Bus, record: Record, data: bytes, attached: Files) -> None:
    """A memo that cannot be delivered yet waits in the coordinator's inbox, where a person can read it."""
    parked = events.Parked()
    moves.stage_in_inbox(bus.store, bus.config, record.name, data, attached).promise(parked, record.id)
    bus.note(record, parked)


def _hear(bus: Bus, record: Record, receipt: Receipt) -> None:
    outbound.let_go(bus, record)  # a receipt can overtake the server's acknowledgement
    state = receipt.state.replace("_", " ")
    reason = scrub(bus.config.mesh, f"On host {record.link.host} ({state}): {receipt.reason}")
    if receipt.state not in CLOSED:
        # It stays `waiting` here: what it needs, only the operator of that host can give.
        worked = record.link.worked or receipt.worked
        bus.note(record, events.Receipt(heard=receipt.seq, reason=reason, worked=worked))
        return
    notes = receipt.notes and scrub(bus.config.mesh, receipt.notes)
    share = max(record.link.share - receipt.unused, 0)
    closing = events.Archived if receipt.state == "done" else events.Rejected
    archive.close(bus, record, closing(reason=reason, heard=receipt.seq, notes=notes, share=share))
