"""A memo as the pages show it, with what the operator can do about it."""

from typing import Any

from mesh_bus.console.live_home import LiveHome
from mesh_bus.journal import holds
from mesh_bus.journal.record import Record
from mesh_bus.reports import views
from mesh_bus.reports.event_text import attachment_in_words
from mesh_bus.sessions.secrets import scrub
from mesh_bus.text import decode


def urgency(record: Record) -> tuple[bool, bool, int]:
    """Questions first and backlog last. Otherwise the oldest first, so that an arrival moves nothing on the page."""
    return record.state == "held", holds.backlog in record.holds, record.first


def card(live: LiveHome, record: Record, most: int) -> dict[str, Any]:
    """With up to `most` characters of its text."""
    bus = live.bus
    row = views.row(record, bus.totals, daemon_up=live.daemon_up)
    data = bus.store.intact(record.file.sha) if record.file.sha and most else None
    text = scrub(bus.config.mesh, decode(data or b"") or "")
    return {
        **row,
        # The page has a button where the reason names the command.
        "reason": record.holds.reason(record.request.unclear) if record.holds else row["reason"],
        "address": record.headers.address,
        "asked": record.request.asked,
        "question": record.request.question if record.state == "awaiting_answer" else "",
        "detail": views.detail(record),
        "attachments": list(map(attachment_in_words, record.file.attachments)),
        "approvable": record.is_approvable,
        "missing": holds.missing in record.holds,
        "needs": record.needs_operator,
        "text": text[:most],
        "cut": max(len(text) - most, 0),
    }
