"""Routing and delivering at once a memo that the bus itself writes or has read before.

Every function here runs inside a transaction.
"""

from mesh_bus.delivery import moves, receive
from mesh_bus.delivery.bus import Bus
from mesh_bus.delivery.deliver import deliver
from mesh_bus.delivery.receive import Unrouted
from mesh_bus.delivery.route import route
from mesh_bus.journal import events
from mesh_bus.journal.record import Record
from mesh_bus.memos.attachments import NO_FILES, Attached, Files


def forward(bus: Bus, unrouted: Unrouted | None) -> None:
    if unrouted and (routed := route(bus, unrouted)):
        deliver(bus, routed)


def route_again(bus: Bus, record: Record) -> None:
    forward(bus, receive.again(bus, record))


def to_coordinator(
    bus: Bus, name: str, data: bytes, received: events.Received, attached: Files = NO_FILES
) -> list[Record]:
    """Drop a memo in the coordinator's inbox. Returns each recipient's copy."""
    memo = receive.new_id()
    received.place, received.origin = "inbox", None
    moves.stage_in_inbox(bus.store, bus.config, name, data, attached).promise(received, memo)
    forward(bus, receive.new(bus, memo, received, data, Attached(attached)))
    first = bus.ledger.get(memo).first
    copies = (record for record in bus.ledger.unsaved.values() if record.first >= first)
    return sorted(copies, key=lambda record: record.node or "")


def stage_from_node(bus: Bus, node: str, memo: str, name: str, data: bytes, attached: Files) -> events.Received:
    """Put a memo that was written in a session in its node's outgoing/. Returns the line to receive it with."""
    outgoing = f"{bus.memos_of(node)}/outgoing"
    received = events.Received(place="session", origin=node)
    to = moves.free_name(bus.store, f"{outgoing}/{name}")
    moves.stage(bus.store, data, to, outgoing, attached=attached).promise(received, memo)
    return received
