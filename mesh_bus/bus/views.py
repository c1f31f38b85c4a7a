"""Looking at memos. Nothing here changes anything, and only `explain` of a file needs the config."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from mesh_bus.audit import reading
from mesh_bus.audit.record import Record
from mesh_bus.audit.store import Store
from mesh_bus.audit.totals import EVERY_NODE, Totals
from mesh_bus.bus import presence
from mesh_bus.config.home import Home
from mesh_bus.errors import MeshError, Unreadable
from mesh_bus.text import one_line

if TYPE_CHECKING:
    from mesh_bus.memos.memo import Memo

Row = TypedDict(
    "Row",
    {
        "id": str,
        "state": str,
        "from": str | None,
        "to": str | None,
        "subject": str,
        "thread": str,
        "reason": str,
        "path": str,
        "since": str,
    },
)


def row(record: Record, totals: Totals, *, daemon_up: bool) -> Row:
    state, reason = record.state, record.reason
    if state == "running" and not daemon_up:
        state, reason = "held", "A crash cut its session off; `mesh-bus run` gathers what it changed."
    elif state == "waiting" and record.node and reason.startswith("Queued"):
        if record.node in totals.paused or EVERY_NODE in totals.paused:
            reason = "Sessions are paused: `mesh-bus resume` lets them start."
        elif not daemon_up:
            reason = totals.obstacles.get(record.node, f"{reason[:-1]}: `mesh-bus run` starts the daemon.")
        else:
            reason = totals.obstacles.get(record.node, reason)
    elif state == "done" and record.id in totals.commits and totals.commits[record.id][2]:
        reason = f"{reason[:-1]}; its commit waits: {totals.commits[record.id][2]}"
    return {
        "id": record.id,
        "state": state,
        "from": record.sender or record.author or None,
        "to": record.node,
        "subject": record.subject,
        "thread": record.thread,
        "reason": reason,
        "path": record.path,
        "since": record.since,
    }


def rows(home: Home, records: list[Record] | None = None, *, everything: bool = False) -> list[Row]:
    store, daemon_up = Store(home), presence.is_running(home)
    if records is None:
        records = store.ledger.every() if everything else sorted(store.ledger.open.values(), key=lambda r: r.first)
    return [row(record, store.ledger.totals, daemon_up=daemon_up) for record in records]


def explain_file(home: Home, file: Path) -> dict[str, Any]:
    """What would become of a file if it were dropped in the coordinator's inbox."""
    from mesh_bus.config.load import load
    from mesh_bus.memos import files
    from mesh_bus.memos.memo import parse
    from mesh_bus.routing.decide import Origin, Router

    config = load(home)
    if not config.usable:
        raise MeshError("\n".join(config.broken))
    try:
        memo = parse(files.read(str(file), config.mesh.limits.memo_bytes)[0])
    except Unreadable as error:
        return {"from": None, "to": [], **_contents(None), "decision": "hold", "reason": str(error)}
    except files.Incomplete:
        raise MeshError(f"{file} is being written. Try again once it is saved.") from None
    decision = Router(config.registry, config.routes).decide(memo, file.name, Origin("inbox"))
    return {
        "from": decision.sender or memo.sender or None,
        "to": [route.node for route in decision.routes if not route.cc],
        "cc": [route.node for route in decision.routes if route.cc],
        **_contents(memo),
        "decision": decision.verdict,
        "reason": decision.reason,
        "routes": [{"node": r.node, "action": r.action, "rule": r.rule, "reason": r.reason} for r in decision.routes],
    }


def explain_memo(home: Home, prefix: str) -> dict[str, Any]:
    """A memo's story."""
    from mesh_bus.memos.memo import parse

    store = Store(home)
    record = store.ledger.find(prefix)
    events = [e for e in reading.newest_first(home.audit, record.id, record.first) if e["memo"] == record.id][::-1]
    try:
        memo = parse(store.copy(record.sha)) if record.sha else None
    except Unreadable:
        memo = None
    routed = next((event for event in reversed(events) if "why" in event), {})
    decision = (
        "reject" if record.state == "rejected" else "hold" if record.holds and not record.delivered else "deliver"
    )
    return {
        **row(record, store.ledger.totals, daemon_up=presence.is_running(home)),
        "to": [record.node] if record.node else [],
        **_contents(memo),
        "decision": decision,
        "routing": routed.get("why"),
        "rule": routed.get("rule"),
        "transcripts": [str(home.session(session) / "transcript.jsonl") for session in record.sessions],
        "events": events,
    }


def _contents(memo: "Memo | None") -> dict[str, object]:
    from mesh_bus.memos.actions import actions

    ticks = [action.ticked for action in actions(memo.text)] if memo else []
    subject = one_line(memo.subject, 1000) if memo else ""
    return {"subject": subject, "open_actions": ticks.count(False), "ticked_actions": ticks.count(True)}


def diff(home: Home, prefix: str) -> list[dict[str, Any]]:
    """What each of a memo's sessions changed."""
    record = Store(home).ledger.find(prefix)
    ended = (e for e in reading.newest_first(home.audit, record.id, record.first) if e["event"] == "session_ended")
    found = []
    for event in reversed([event for event in ended if event["session"] in record.sessions]):
        file = home.session(event["session"]) / "changes.diff"
        text = file.read_text(errors="replace") if file.exists() else ""
        found.append({"session": event["session"], "files": event.get("changed", []), "diff": text})
    return found
