"""What each page shows. Every list is bounded, so that a page is quick however large the mesh."""

import heapq
from collections import Counter
from collections.abc import Mapping
from itertools import islice
from typing import Any

from mesh_bus.config.registry import OWN, Node
from mesh_bus.console import picture
from mesh_bus.console.cards import card, urgency
from mesh_bus.console.live_home import LiveHome
from mesh_bus.journal.events import Event
from mesh_bus.journal.reading import Selection
from mesh_bus.journal.record import Record
from mesh_bus.journal.totals import EVERY_NODE
from mesh_bus.journal.values import CLOSED, OPEN
from mesh_bus.reports import problems, schedules, status, views
from mesh_bus.reports.event_text import is_for_people

Query = Mapping[str, str]
Facts = dict[str, Any]

_CARDS = 10
_ROWS = 50
_NODES = 60  # more names than this do not fit round the picture
_EXCERPT = 4000


def frame(live: LiveHome) -> Facts:
    """What the top of every page says."""
    bus = live.bus
    return {
        "daemon_up": live.daemon_up,
        "paused": EVERY_NODE in bus.totals.paused,
        "needing": sum(record.needs_operator for record in bus.ledger.open.values()),
    }


def now(live: LiveHome, query: Query) -> Facts:
    bus = live.bus
    needing = heapq.nsmallest(
        _CARDS, (record for record in bus.ledger.open.values() if record.needs_operator), key=urgency
    )
    running = bus.totals.running.values() if live.daemon_up else ()
    return {
        "cards": [card(live, record, _EXCERPT) for record in needing],
        "problems": list(islice(problems.texts(bus), _CARDS + 1)),
        "sessions": [
            {**each, "subject": bus.ledger.get(each["memo"]).headers.subject} for each in islice(running, _ROWS)
        ],
        "paused_nodes": sorted(bus.totals.paused.keys() - {EVERY_NODE})[:_CARDS],
        "counts": Counter(record.state for record in bus.ledger.open.values()) + Counter(bus.totals.closed),
        "spend": status.spend(bus),
        "schedules": schedules.rows(bus)[:_ROWS],
        "lines": _lines(live, Selection(), 12),
        **_mesh(live, list(bus.config.registry.whole.nodes.values()), 0),
        **_spend_by_organization(live),
    }


def memos(live: LiveHome, query: Query) -> Facts:
    ledger, state, node, page = live.bus.ledger, query.get("state", ""), query.get("node", ""), _page(query)
    end = (page + 1) * _ROWS + 1
    if state in CLOSED:
        found = views.latest_closed(live.bus.store, state, node, end)
    else:
        inside = (record for record in ledger.open.values() if not node or node in (record.node, record.route.origin))
        found = heapq.nsmallest(end, (record for record in inside if _is(record, state)), key=urgency)
    return {
        "cards": [card(live, r, _EXCERPT if r.needs_operator else 0) for r in found[page * _ROWS : end - 1]],
        "states": OPEN + CLOSED,
        "page": page,
        "more": len(found) == end,
    }


def _is(record: Record, state: str) -> bool:
    return record.needs_operator if state == "needs" else state in ("", record.state)


def nodes(live: LiveHome, query: Query) -> Facts:
    wanted, page = query.get("find", "").strip().casefold(), _page(query)
    every = live.bus.config.registry.whole.nodes.values()
    found = [node for node in every if wanted in f"{node.name}\n{_organization(node)}".casefold()]
    return _mesh(live, found, page) | {"page": page, "more": len(found) > (page + 1) * _NODES}


def log(live: LiveHome, query: Query) -> Facts:
    filters = (query.get(key, "").strip() for key in ("node", "thread", "since", "until"))
    return {"lines": _lines(live, views.selection(live.bus.store, *filters), 200)}


def send(live: LiveHome, query: Query) -> Facts:
    return {"names": sorted(live.bus.config.registry.whole.nodes)}


def _page(query: Query) -> int:
    text = query.get("page", "")[:6]
    return int(text) if text.isdecimal() else 0


def _lines(live: LiveHome, wanted: Selection, most: int) -> list[Event]:
    return list(islice(filter(is_for_people, views.log(live.home, wanted)), most))


def _organization(node: Node) -> str:
    return node.organization.removeprefix(OWN)


def _mesh(live: LiveHome, among: list[Node], page: int) -> Facts:
    """One page of nodes, the busiest first."""
    bus, totals = live.bus, live.bus.totals
    running = {session["node"] for session in totals.running.values()} if live.daemon_up else set()
    waiting = Counter(record.node or record.route.origin for record in bus.ledger.open.values())
    needing = Counter(
        record.node or record.route.origin for record in bus.ledger.open.values() if record.needs_operator
    )
    ranked = sorted(among, key=lambda n: (n.name not in running, not needing[n.name], not waiting[n.name], n.name))
    shown = sorted(ranked[page * _NODES :][:_NODES], key=lambda node: (_organization(node).casefold(), node.name))
    scanned, rows = live.scan(), []
    for node in shown:
        name, scan = node.name, scanned[node.name]
        states = {
            "running": name in running,
            "needs-you": needing[name],
            "blocked": scan["status"] in ("blocked", "missing"),
            "paused": name in totals.paused or EVERY_NODE in totals.paused,
            "waiting": waiting[name],
        }
        rows.append(
            {
                "name": name,
                "organization": _organization(node),
                "state": next((state for state, holds in states.items() if holds), "idle"),
                "open": waiting[name],
                "paused": states["paused"],
                "policy": bus.config.policy(name),
                "scan": scan,
            }
        )
    return {"nodes": rows, "node_count": len(among), "picture": picture.draw(rows, totals.traffic)}


def _spend_by_organization(live: LiveHome) -> Facts:
    bus = live.bus
    sums: dict[str, dict[str, float]] = {}
    for name, spend in bus.totals.spend.get(bus.store.now()[:7], {}).items():
        node = bus.config.registry.nodes.get(name)
        total = sums.setdefault(_organization(node) if node else "(removed nodes)", {})
        for key in ("usd", "tokens", "unpriced_tokens"):
            total[key] = total.get(key, 0) + spend[key]
    entries = {name.casefold(): entry.limits for name, entry in bus.config.mesh.organizations.items()}
    caps = {name: own.usd_per_month for name, own in entries.items() if "usd_per_month" in own.model_fields_set}
    ranked = sorted(sums.items(), key=lambda pair: (-pair[1]["usd"], -pair[1]["tokens"]))
    return {"spenders": [{"name": name, "cap": caps.get(name.casefold()), **total} for name, total in ranked[:_ROWS]]}
