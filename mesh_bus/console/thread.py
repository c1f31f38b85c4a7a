"""A thread's timeline: each memo, what happened to it, and its sessions with their transcripts, diffs and cost."""

import json
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from mesh_bus.config.home import Home
from mesh_bus.console.cards import card
from mesh_bus.console.live_home import LiveHome
from mesh_bus.journal import events
from mesh_bus.journal.events import Event
from mesh_bus.reports import views
from mesh_bus.reports.diffs import session_diff
from mesh_bus.sessions.secrets import scrub

_MEMOS = 30
_STEPS = 300
_STEP_TEXT = 4000
_DIFF_LINES = 2000


def timeline(live: LiveHome, query: Mapping[str, str]) -> dict[str, Any]:
    bus = live.bus
    chosen = bus.ledger.find(query.get("memo", ""))
    records = bus.ledger.thread(chosen.thread)
    lines = list(views.log(live.home, views.selection(bus.store, memo=chosen.id)))[::-1]
    at = next(n for n, record in enumerate(records) if record.id == chosen.id)
    start, memos = max(min(at - _MEMOS // 2, len(records) - _MEMOS), 0), []
    for record in records[start : start + _MEMOS]:
        own = [line for line in lines if line.memo == record.id]
        # The one that was asked for is shown whole: an approval is for all of it.
        shown = card(live, record, bus.byte_limit(None) if record.id == chosen.id else 20_000)
        shown["lines"] = [line for line in own if not (line.is_bookkeeping or isinstance(line, events.Spent))][-_STEPS:]
        starts = [line for line in own if isinstance(line, events.SessionStarted)]
        shown["sessions"] = [_session(live, started, own) for started in starts[-_MEMOS:]]
        memos.append(shown)
    return {"cards": memos, "subject": records[0].headers.subject, "total": len(records), "cost": _cost(lines)}


def _cost(lines: Sequence[Event]) -> dict[str, Any]:
    spent = [line for line in lines if isinstance(line, events.Spent)]
    priced = [line.usd for line in spent if line.usd is not None]
    return {
        "usd": None if spent and not priced else sum(priced),
        "tokens": sum(line.tokens for line in spent),
        "unpriced_tokens": sum(line.tokens for line in spent if line.usd is None),
    }


def _session(live: LiveHome, started: events.SessionStarted, lines: Sequence[Event]) -> dict[str, Any]:
    session = started.session
    ended = next((line for line in lines if isinstance(line, events.SessionEnded) and line.session == session), None)
    spent = [line for line in lines if isinstance(line, events.Spent) and line.session == session]
    diff = scrub(live.bus.config.mesh, session_diff(live.home, session)).splitlines()
    return {
        "session": session,
        "agent": started.agent,
        "authority": started.authority,
        "ending": ended and ended.ending,
        "changed": (ended and ended.changed) or [],
        "cost": _cost(spent),
        "steps": _transcript(live.home, session),
        "diff": [line[:_STEP_TEXT] for line in diff[:_DIFF_LINES]],
        "diff_cut": len(diff) > _DIFF_LINES,
    }


def _transcript(home: Home, session: str) -> list[dict[str, str]]:
    """Its last steps. Each kind of agent notes its own fields, so all are shown alike."""
    steps = []
    with suppress(FileNotFoundError), (home.session(session) / "transcript.jsonl").open(errors="replace") as file:
        for line in deque(file, _STEPS):
            with suppress(ValueError):  # one that is still being written
                entry = json.loads(line)
                title = f"{entry.pop('kind', '')} {entry.pop('tool', '')}"
                text = "\n".join(_field(*pair) for pair in entry.items() if pair[0] != "time" and pair[1])
                steps.append({"title": title, "text": text[:_STEP_TEXT] + "…" * (len(text) > _STEP_TEXT)})
    return steps


def _field(key: str, value: object) -> str:
    if isinstance(value, dict):
        return "\n".join(_field(*pair) for pair in value.items())
    return str(value) if key in ("text", "result") else f"{key}: {value}"
