"""The overseer: an optional node that sees the scan, and proposes recipients for memos that nothing could place."""

import json
from collections.abc import Iterable
from datetime import date

from mesh_bus.delivery import route
from mesh_bus.delivery.bus import Bus
from mesh_bus.errors import MeshError, Refused
from mesh_bus.journal.record import Record
from mesh_bus.memos.compose import compose
from mesh_bus.nodes.scanner import scan
from mesh_bus.text import one_line, quote


def ask_to_place(bus: Bus, records: Iterable[Record]) -> None:
    """Send the overseer the headers, and nothing more, of each memo that is unplaced in the coordinator's inbox."""
    unplaced = [r for r in records if "address" in r.holds and r.place == "inbox" and r.overseen != r.sha]
    nodes = bus.config.registry.nodes if unplaced else ()
    overseer = next((n for n in nodes if bus.config.policy(n).oversees and bus.config.policy(n).agent), None)
    for record in unplaced if overseer else ():
        headers = {"From": record.author, "To": record.address, "Subject": record.subject, "Priority": record.priority}
        shown = quote("\n".join(f"{name}: {value}" for name, value in headers.items() if value))
        data = compose(
            sender=None,
            to=[overseer or ""],
            subject=f"Place memo {record.id}",
            body=f"No address or rule places a memo with these headers.\n\n{shown}",
            actions=["Look at the projects with scan, and call propose_recipient if one of them clearly fits"],
        )
        bus.store.record("overseer_asked", record.id, record.node, overseen=record.sha)
        route.post(bus, f"MEMO-place-{record.id}.md", data, about=record.id, proposal=overseer)


def overview(bus: Bus) -> str:
    nodes = bus.config.registry.nodes
    rows = scan(bus.config, date.fromtimestamp(bus.store.clock()))
    return "\n".join(json.dumps({**row, "description": nodes[row["node"]].description}) for row in rows)


def propose(bus: Bus, about: str, address: str, why: str) -> None:
    with bus.transaction():
        record = bus.ledger.open.get(about)
        if not record or record.overseen != record.sha or not record.holds.keys() & {"address", "proposal"}:
            raise Refused("There is no memo to place now. Say so in your notes, and finish.")
        try:
            node = bus.router.find(address).name
        except MeshError:
            raise Refused(f"{one_line(address)} is not one project. Use a name that scan gives.") from None
        bus.store.record("proposed", record.id, record.node, proposal=node, detail=one_line(why, 500))
        route.route_again(bus, record)
