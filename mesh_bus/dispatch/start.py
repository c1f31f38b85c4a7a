"""Putting together what a session is given."""

from datetime import date
from functools import partial

from mesh_bus.delivery.bus import Bus
from mesh_bus.delivery.route import name_of
from mesh_bus.dispatch import oversight
from mesh_bus.errors import Refused, Unreadable
from mesh_bus.journal.record import Record
from mesh_bus.memos.memo import parse
from mesh_bus.routing.contracts import parameters_of
from mesh_bus.routing.decide import Origin, Router
from mesh_bus.sessions.assignment import Assignment, Earlier
from mesh_bus.text import decode

_EARLIER_MEMOS = 12


def assignment_for(bus: Bus, record: Record, node: str, session: str, agent: str) -> Assignment:
    crossings, store = bus.crossings(record), bus.store
    memo = parse(store.copy(record.sha))
    original = parse(store.copy(record.original))  # a session cannot change its own parameters
    typed = parameters_of(original, bus.config.mesh.types)

    def journal(event: str, /, **facts: object) -> None:
        with store.transaction():
            store.record(event, record.id, node, session=session, **facts)

    return Assignment(
        session=session,
        memo=record.id,
        config=bus.config,
        node=bus.config.registry.nodes[node],
        agent=agent,
        today=date.fromtimestamp(store.clock()),
        name=name_of(record),
        text=memo.text,
        original=original.text,
        sender=record.sender,
        subject=record.subject,
        type=record.type.lower(),
        task=(bus.config.mesh.types[typed[0]], typed[1]) if typed else None,
        thread=_thread(bus, record, node, crossings),
        handover=record.handover,
        unsent={memo["name"]: store.copy(memo["sha"]) for memo in record.unsent},
        branch=record.branch if record.aside else None,
        reachable=bus.router.reachable(node, crossings),
        approved_call=record.call if record.granted else None,
        journal=journal,
        vet=partial(_vet, bus.router, node, crossings),
        overview=partial(oversight.overview, bus),
        propose=partial(oversight.propose, bus, record.about),
    )


def _thread(bus: Bus, record: Record, node: str, crossings: set[frozenset[str]]) -> list[Earlier]:
    """Only what this node sent or received: the rest of the thread is other nodes' business."""
    earlier = []
    for other in bus.ledger.thread(record.thread):
        if (
            other.id != record.id
            and other.delivered
            and other.node
            and other.sha
            and node in (other.node, other.sender)
        ):
            if other.node == node and other.state not in ("done", "awaiting_answer"):
                continue  # not approved, or not its turn yet
            # The recipient's notes come back only where a reply could.
            open_to_us = other.node == node or bus.router.may_write(other.node, node, crossings)
            text = decode(bus.store.copy(other.sha if other.state == "done" and open_to_us else other.as_sent))
            earlier.append(Earlier(other.sender or "the operator", other.node, text or ""))
    return earlier[-_EARLIER_MEMOS:]


def _vet(router: Router, node: str, crossings: set[frozenset[str]], name: str, data: bytes) -> str:
    try:
        decision = router.decide(parse(data), name, Origin("session", node), (), crossings)
    except Unreadable as error:
        raise Refused(str(error)) from None
    if "contract" in decision.holds:
        raise Refused(f"Not sent: {decision.reason}")
    if "address" in decision.holds:
        raise Refused(f"Not sent: {decision.reason} Choose one of the projects that you may write to.")
    return {"deliver": "", "hold": "It will need the operator's approval.", "reject": "A rule will reject it."}[
        decision.verdict
    ]
