"""Standing instructions. A firing drops an ordinary memo, and the journal alone remembers that it happened."""

from contextlib import closing
from datetime import datetime
from typing import TYPE_CHECKING, Any

from mesh_bus.config.home import Home
from mesh_bus.config.load import load
from mesh_bus.config.schema import did_you_mean
from mesh_bus.config.tasks import Schedule
from mesh_bus.delivery import route
from mesh_bus.delivery.bus import Bus
from mesh_bus.errors import MeshError
from mesh_bus.journal.record import Record
from mesh_bus.journal.totals import ScheduleState
from mesh_bus.memos.compose import compose, file_name
from mesh_bus.memos.memo import parse
from mesh_bus.operations.triggers import operation, operator
from mesh_bus.routing.contracts import parameters_of
from mesh_bus.routing.decide import Origin

if TYPE_CHECKING:
    from mesh_bus.config.cron import Cron

_CORRECTION = 3 * 3600  # a clock that goes back further than this was wrong before, as cron also assumes


class Timed(ScheduleState):
    timing: str  # the cron and zone that `last` goes with; empty while the schedule is not in mesh.yaml


def fire_due(bus: Bus) -> float | None:
    """Inside a transaction: fire what is due. Returns the seconds until the next firing, if there will be one."""
    if not bus.config.usable:
        return None
    now, waits = bus.store.clock(), []
    _note_removed(bus)
    for schedule in bus.config.mesh.schedules:
        standing = _state_of(bus, schedule, now)
        if standing != bus.totals.schedules.get(schedule.name):
            bus.store.record("schedule_set", schedule=schedule.name, standing=standing, reason=_about(schedule))
        due = _next(schedule, standing)
        if due and due.timestamp() <= now:
            _fire_or_skip(bus, schedule, now)
            due = _next(schedule, _state_of(bus, schedule, now))
        if due:
            waits.append(due.timestamp() - now)
    return min(waits, default=None)


def _note_removed(bus: Bus) -> None:
    """So that one which is put back months later does not catch up."""
    present = {schedule.name for schedule in bus.config.mesh.schedules}
    for name, standing in list(bus.totals.schedules.items()):
        if name not in present and standing.get("timing"):
            bus.store.record("schedule_removed", schedule=name, standing={**standing, "timing": ""}, reason=name)


def _state_of(bus: Bus, schedule: Schedule, now: float) -> Timed:
    """Where a schedule stands. One that is new or has new times starts from now."""
    timing = f"{schedule.cron} {schedule.timezone or 'local'}"
    known = bus.totals.schedules.get(schedule.name) or ScheduleState(last=now, memos=[], paused=False)
    goes_on = known.get("timing") == timing and known["last"] <= now + _CORRECTION
    standing = Timed(
        last=known["last"] if goes_on else now, memos=known["memos"], paused=known["paused"], timing=timing
    )
    if "behind" in known:
        standing["behind"] = known["behind"]
    return standing


def _trigger(schedule: Schedule) -> "Cron":
    from mesh_bus.config.cron import Cron  # a mesh with no schedule does not pay for APScheduler

    return Cron(schedule.cron, schedule.timezone)


def _next(schedule: Schedule, standing: ScheduleState) -> datetime | None:
    trigger = _trigger(schedule)
    return None if standing["paused"] else trigger.get_next_fire_time(None, trigger.local(standing["last"]))


def _about(schedule: Schedule) -> str:
    return f"{schedule.name}: {schedule.cron}"


def _unfinished(bus: Bus, standing: ScheduleState) -> list[str]:
    """The open memos of the last firing. One that was held gets its other copies later, with the same bytes."""
    sent = {bus.ledger.get(memo).original for memo in standing["memos"]} - {""}
    return [r.id for r in bus.ledger.open.values() if r.id in standing["memos"] or r.original in sent]


def _fire_or_skip(bus: Bus, schedule: Schedule, now: float) -> None:
    standing = _state_of(bus, schedule, now)
    if unfinished := _unfinished(bus, standing):
        why = f"{schedule.name}: memo {unfinished[0]} of its last firing is not finished"
        standing |= {"last": now, "behind": unfinished}
        bus.store.record("schedule_skipped", schedule=schedule.name, standing=standing, reason=why)
    else:
        _post(bus, schedule, now)


def _memo(schedule: Schedule, now: float) -> tuple[str, bytes]:
    subject, day = schedule.subject or schedule.name, _trigger(schedule).local(now).date()
    parts = schedule.model_dump(include={"to", "body", "actions", "priority", "type", "parameters"})
    return file_name(subject, day), compose(sender=None, subject=subject, schedule=schedule.name, day=day, **parts)


def _post(bus: Bus, schedule: Schedule, now: float, by: str = "") -> list[Record]:
    """The memo and the note that it was sent reach the journal together, so a crash loses or keeps both."""
    standing, (name, data) = _state_of(bus, schedule, now), _memo(schedule, now)
    facts: dict[str, Any] = {"by": by} if by else {}
    records = route.post(bus, name, data, schedule=schedule.name, **facts)
    standing.pop("behind", None)
    standing |= {"last": max(now, standing["last"]), "memos": [record.id for record in records]}
    bus.store.record("schedule_fired", schedule=schedule.name, standing=standing, reason=_about(schedule), **facts)
    return records


def listing(home: Home) -> list[dict[str, Any]]:
    """Every schedule with its next firing. A time that has passed is a catch-up that waits for the daemon."""
    config = load(home)
    if not config.usable:
        raise MeshError("\n".join(config.broken))
    bus = Bus(config)
    with closing(bus.store):
        return rows(bus)


def rows(bus: Bus) -> list[dict[str, Any]]:
    return [_row(bus, schedule, bus.store.clock()) for schedule in bus.config.mesh.schedules]


def _row(bus: Bus, schedule: Schedule, now: float) -> dict[str, Any]:
    standing = _state_of(bus, schedule, now)
    due = _next(schedule, standing)
    return {
        "name": schedule.name,
        "cron": schedule.cron,
        "timezone": str(_trigger(schedule).zone),
        "to": list(schedule.to),
        "subject": schedule.subject or schedule.name,
        "type": schedule.type,
        "paused": standing["paused"],
        "next": due.isoformat() if due else None,
        "overdue": bool(due and due.timestamp() <= now),
        "last": bus.ledger.get(standing["memos"][0]).since if standing["memos"] else None,
        "open": _unfinished(bus, standing),
        "problem": _problem(bus, *_memo(schedule, now)),
    }


def _problem(bus: Bus, name: str, data: bytes) -> str | None:
    """Why its memo would be held as it stands: better said now than on the day."""
    try:
        memo = parse(data)
        parameters_of(memo, bus.config.mesh.types)
    except MeshError as error:
        return str(error)
    decision = bus.router.decide(memo, name, Origin("inbox"))
    return decision.reason if "address" in decision.holds else None


def _named(bus: Bus, name: str) -> Schedule:
    names = {schedule.name: schedule for schedule in bus.config.mesh.schedules}
    for known, schedule in names.items():
        if known.casefold() == name.casefold():
            return schedule
    hint = did_you_mean(name, names) or "; `mesh-bus schedules` lists them."
    raise MeshError(f"{bus.home.mesh} has no schedule {name!r}{hint}")


def pause(home: Home, name: str) -> None:
    _switch(home, name, paused=True)


def resume(home: Home, name: str) -> None:
    """It does not make up for the time that it was paused."""
    _switch(home, name, paused=False)


def _switch(home: Home, name: str, *, paused: bool) -> None:
    with operation(home) as bus:
        schedule, now = _named(bus, name), bus.store.clock()
        standing = _state_of(bus, schedule, now)
        if standing["paused"] != paused:
            standing |= {"paused": paused, "last": max(now, standing["last"])}
            event = "schedule_paused" if paused else "schedule_resumed"
            bus.store.record(event, schedule=schedule.name, standing=standing, reason=_about(schedule), by=operator())


def fire(home: Home, name: str) -> list[Record]:
    """Fire it now, even if it is paused. Returns each recipient's copy, which meets the leash as usual."""
    with operation(home) as bus:
        schedule, now = _named(bus, name), bus.store.clock()
        if unfinished := _unfinished(bus, _state_of(bus, schedule, now)):
            remedy = f"Let it finish, or `mesh-bus reject {' '.join(unfinished)}`."
            raise MeshError(f"Not fired: the last memo of {schedule.name} is still open. {remedy}")
        return _post(bus, schedule, now, by=operator())
