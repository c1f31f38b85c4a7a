"""The operator's yes, no and answer, whether they come from a command or from a file in questions/."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from mesh_bus.delivery import route
from mesh_bus.delivery.bus import Bus
from mesh_bus.delivery.intake import Intake
from mesh_bus.delivery.transitions import LEASH, NOT_APPROVABLE, SETBACKS, restate
from mesh_bus.errors import MeshError
from mesh_bus.journal.record import CLOSED, Approval, Record
from mesh_bus.memos.files import Incomplete
from mesh_bus.sessions.secrets import scrub

if TYPE_CHECKING:
    from mesh_bus.dispatch.leash import Leash


def refresh(bus: Bus, record: Record) -> None:
    """Read a memo's file anew, and refuse a memo that is past deciding on."""
    try:
        if record.state not in CLOSED:
            Intake(bus).look(record.path, at_once=True, again=True)
    except Incomplete:
        raise MeshError(f"{record.path} is being written. Try again once it is saved.") from None
    if record.state in CLOSED:
        raise MeshError(f"Memo {record.id} is already {record.state}. `mesh-bus reopen {record.id}` brings it back.")
    if record.id in bus.totals.landings:
        raise MeshError(
            f"The change of memo {record.id} is landing. If the daemon is down, `mesh-bus run` finishes that."
        )
    if record.state == "running":
        raise MeshError(f"Memo {record.id} is running. `mesh-bus stop {record.node}` ends its session.")


def approve(bus: Bus, record: Record, shown: Collection[str], by: str, now: "Leash | None" = None) -> None:
    """Lift the holds that were shown, and let the memo, as it now reads, run until it is done."""
    if record.away:
        raise MeshError(f"Memo {record.id} has left for host {record.host}. Only an approval given there counts.")
    from mesh_bus.dispatch.leash import Leash  # with the process table, which `send` has no need to load

    if NOT_APPROVABLE.intersection(record.holds):
        raise MeshError(f"An approval cannot mend memo {record.id}: {record.reason}")
    at_work = bool(record.node and (now or Leash(bus)).operator_in(record.node))
    facts: dict[str, object] = {
        "approval": Approval(by=by, time=bus.store.now(), overrides=at_work),
        "lifted": sorted({*record.lifted, *shown} - LEASH - SETBACKS),
        "holds": {kind: why for kind, why in record.holds.items() if kind not in shown},
    }
    if record.holds.keys() & shown & {"confirm", "draft"}:
        facts["granted"] = True
    if "land" in record.holds.keys() & shown:
        facts["cleared"] = record.shown
    if record.elsewhere is not None and not shown:  # it waited for its branch
        facts |= {"branch": record.elsewhere, "elsewhere": None, "delay": ""}
    if record.detail and not facts["holds"]:
        facts["detail"] = ""
    if record.node and ("thread" in shown or record.extra_sessions):
        facts["extra_sessions"] = len(record.sessions) + max(bus.config.limits(record.node).sessions_per_thread, 1)
    restate(bus, record, "approved", by=by, **facts)
    route.route_again(bus, record)


def reject(bus: Bus, record: Record, by: str, why: str = "") -> None:
    if (folder := bus.folder_of(record.path)) and folder.origin.node and (trouble := bus.trouble(folder.origin.node)):
        raise MeshError(f"{trouble}.")
    reason = f"Rejected by {by}{': ' if why else ''}{why.rstrip('.')}"
    if record.away:
        reason += f"; that does not call it back from host {record.host}, so reject it there too"
    route.archive(bus, record, "rejected", f"{reason}.", by=by)


def answer(bus: Bus, record: Record, text: str, by: str) -> None:
    """Resume work that waits for the operator or, in its place, for another node."""
    asked = f"You asked the operator:\n{record.question}\n" if record.question else "You waited for a reply.\n"
    message = scrub(bus.config.mesh, f"{asked}The operator answered:\n{text}")
    restate(bus, record, "answered", by=by, question="", awaits=[], handover=[*record.handover, message])
