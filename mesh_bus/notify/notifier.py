"""`notify:`: telling the operator, once, of each thing that needs them."""

import re
from contextlib import suppress
from typing import NamedTuple

from loguru import logger

from mesh_bus.delivery.bus import Bus
from mesh_bus.journal.record import Record
from mesh_bus.notify import sending
from mesh_bus.reports import notify_state
from mesh_bus.reports.notify_state import Told, key
from mesh_bus.reports.problems import problems_in
from mesh_bus.sessions.secrets import scrub
from mesh_bus.text import decode, one_line

_LISTED = 10  # items in one message; the rest are counted
_REMEMBERED = 3600.0  # seconds: a fault that is back within them is the same fault
_FIRST_RETRY, _LAST_RETRY = 15.0, 900.0
_MENTION = re.compile(r"@(?=everyone|here|channel|all|room)|<(?=[@!#]|https?:)")  # a chat service would act on these


class _Item(NamedTuple):
    line: str
    copy: str = ""  # the sha of a memo to quote


class Notifier:
    def __init__(self, bus: Bus) -> None:
        self.bus = bus
        self._retries: dict[str, tuple[float, float]] = {}  # URL -> when to try again, and how long that wait is

    def send_updates(self) -> float | None:
        """Send each URL one message with all that is news to it. Returns seconds until a retry, if one failed."""
        bus = self.bus
        if not (urls := dict.fromkeys(bus.config.mesh.notify)):
            return None
        now, items, before = bus.store.clock(), self._items(), notify_state.read(bus.home)
        told = {key(url): _aged(before.get(key(url)), items, now) for url in urls}
        retries = {}
        for url in urls:
            entry = told[key(url)]
            if not (fresh := {name: item for name, item in items.items() if name not in entry["news"]}):
                entry["failure"] = ""
                continue
            at, wait = self._retries.get(url, (now, _FIRST_RETRY / 2))
            if at > now:
                retries[url] = at, wait
            elif failure := sending.send(url, *self._message(list(fresh.values()))):
                logger.warning("A notification waits: {}.", failure)
                entry["failure"], wait = failure, min(wait * 2, _LAST_RETRY)
                retries[url] = now + wait, wait
            else:
                told[key(url)] = Told(news=entry["news"] | dict.fromkeys(fresh), failure="")
                self._keep(told)  # now, since the next URL may hang
        if told != before:
            self._keep(told)
        self._retries = retries
        return min((at - now for at, _ in retries.values()), default=None)

    def _keep(self, told: dict[str, Told]) -> None:
        with suppress(OSError):  # on a full disk, a repeated message is the lesser evil
            notify_state.write(self.bus.home, told)

    def _items(self) -> dict[str, _Item]:
        bus, bodies = self.bus, self.bus.config.mesh.notify_bodies
        with bus.store.lock:
            problems = list(problems_in(bus))
            items = {
                key(f"{record.id} {record.request.asked} {record.request.unclear}"): _about(record, bodies=bodies)
                for record in bus.ledger.open.values()
                if record.needs_operator
            }
        return {key(each.fault): _Item(one_line(each.text, 400)) for each in problems if each.fault} | items

    def _message(self, items: list[_Item]) -> tuple[str, str]:
        lines = []
        for item in items[:_LISTED]:
            lines.append(item.line)
            if item.copy and (text := decode(self.bus.store.intact(item.copy) or b"")):
                lines.append("> " + one_line(scrub(self.bus.config.mesh, text), 1000 // len(items[:_LISTED])))
        if len(items) > _LISTED:
            lines.append(f"And {len(items) - _LISTED} more: see `mesh-bus list`.")
        title = "mesh-bus: 1 thing needs you" if len(items) == 1 else f"mesh-bus: {len(items)} things need you"
        return title, _MENTION.sub("\\g<0>\u200b", scrub(self.bus.config.mesh, "\n".join(lines)))


def _about(record: Record, *, bodies: bool) -> _Item:
    memo = f'"{one_line(record.headers.subject or "(no subject)", 80)}" ({record.id})'
    where = one_line(record.node or "the inbox", 60)
    if record.state == "awaiting_answer":
        line = f"Question from {where} about {memo}" + (
            f": {one_line(record.request.question, 500)}" if bodies else "."
        )
    else:
        # A hold's own words may quote an agent's notes or a check's output, so by default only its kind is told.
        kinds = [kind.brief for kind in record.holds.kinds]
        unclear = "; your answer was neither yes nor no" if record.request.unclear else ""
        why = one_line(record.reason, 500) if bodies else f"{', '.join(kinds)}{unclear}."
        line = f"{'Approve?' if record.is_approvable else 'Held:'} {memo} in {where}: {why}"
    return _Item(line, record.file.sha if bodies else "")


def _aged(entry: Told | None, items: dict[str, _Item], now: float) -> Told:
    """What a URL has been told, less what has been over for long."""
    news = entry["news"] if entry else {}
    recent = {name: over or now for name, over in news.items() if over is None or now - over < _REMEMBERED}
    kept = {name: None if name in items else over for name, over in recent.items()}
    return Told(news=kept, failure=entry["failure"] if entry else "")
