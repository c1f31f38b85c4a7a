"""Arriving on this host. The server vouches for the host that sent a message, and nothing else in it is believed.

Every function here runs inside a transaction, and a message is acknowledged only after that is on the disk.
"""

from mesh_bus.delivery import folders, moves, route
from mesh_bus.delivery.bus import Bus
from mesh_bus.journal.record import CLOSED, Record
from mesh_bus.link import outbound, tracing
from mesh_bus.link.wire import Missing, Parcel, Receipt, unpack
from mesh_bus.memos import files
from mesh_bus.routing.decide import Origin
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
        if known and known.away and known.host == host and known.state not in CLOSED:
            if head.seq > known.heard or head.replaces == known.heard:
                _hear(bus, known, head)
    elif not known:
        _arrive(bus, host, head, body)
    elif known.via != host:
        _refuse(bus, host, f"a memo with the id {head.id}, which another memo has here")


def _refuse(bus: Bus, host: str, what: str) -> None:
    bus.store.record("link_refused", problem=f"Host {host} sent {what}.")


def _arrive(bus: Bus, host: str, parcel: Parcel, data: bytes) -> None:
    plain = files.is_memo(parcel.name) and "/" not in parcel.name and len(parcel.name.encode()) <= 255
    facts: dict[str, object] = {
        "via": host,
        "thread": parcel.thread,
        "sender": parcel.sender,
        "bound_for": parcel.to,
        "name": parcel.name if plain else f"MEMO-{parcel.id}.md",
        "allowance": min(parcel.allowance, bus.config.limits(parcel.to).sessions_per_thread),
    }
    facts |= {flag: True for flag in ("cc", "waits", "redirected", "by_hand") if getattr(parcel, flag)}
    if parcel.backlog:
        facts["unasked"] = f"It is backlog on host {host}"
    if parcel.worked:
        facts["unasked"] = f"Host {host} has sent it again, and it had a session here that the journal has lost"
    record = route.receive(bus, parcel.id, Origin("link"), data, **facts)
    if not record.path and record.state not in CLOSED:
        _park(bus, record, data)


def _park(bus: Bus, record: Record, data: bytes) -> None:
    """A memo that cannot be delivered yet waits in the coordinator's inbox, where a person can read it."""
    inbox = str(bus.config.inbox)
    folders.make(inbox, bus.home.root)
    staged = moves.stage(bus.store, data, moves.free_name(bus.store, f"{inbox}/{record.name}"), inbox)
    bus.store.record("parked", record.id, record.node, **staged.facts(record.id))


def _hear(bus: Bus, record: Record, receipt: Receipt) -> None:
    outbound.let_go(bus, record)  # a receipt can overtake the server's acknowledgement
    state = receipt.state.replace("_", " ")
    reason = scrub(bus.config.mesh, f"On host {record.host} ({state}): {receipt.reason}")
    if receipt.state not in CLOSED:
        # It stays `waiting` here: what it needs, only the operator of that host can give.
        worked = record.worked or receipt.worked
        bus.store.record("receipt", record.id, record.node, heard=receipt.seq, reason=reason, worked=worked)
        return
    notes = receipt.notes and scrub(bus.config.mesh, receipt.notes)
    facts = {"heard": receipt.seq, "notes": notes, "share": max(record.share - receipt.unused, 0)}
    route.close(bus, record, receipt.state, reason, record.node, **facts)
