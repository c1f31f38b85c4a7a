"""What becomes of a memo when its session ends. Every ending, a crash included, comes through `settle`."""

import os
from dataclasses import replace

from mesh_bus.delivery import moves, route
from mesh_bus.delivery.bus import Bus
from mesh_bus.delivery.transitions import restate
from mesh_bus.dispatch import leash
from mesh_bus.errors import Damaged, Unreadable
from mesh_bus.journal.record import Record, Unsent
from mesh_bus.journal.store import sha_of
from mesh_bus.memos import files
from mesh_bus.memos.memo import parse
from mesh_bus.routing.decide import Origin
from mesh_bus.sessions.assignment import Ending, Outcome
from mesh_bus.sessions.gate import new_notes
from mesh_bus.sessions.secrets import scrub
from mesh_bus.text import one_line, some

_NAMED = 1000  # changed files in a journal line
_SUMMARY = 2500  # characters, which is more than STATE.md takes


class _Unfiled(Exception):
    """Undoes a transaction that may have sent a session's memos, which its next session would send again."""


def settle(bus: Bus, session: str, outcome: Outcome) -> None:
    try:
        with bus.transaction():
            _settle(bus, session, outcome)
    except _Unfiled as error:
        with bus.transaction():
            _settle(bus, session, replace(outcome, ending=Ending("failed", str(error))))


def _settle(bus: Bus, session: str, outcome: Outcome) -> None:
    running = bus.totals.running[session]
    record, node, agent = bus.ledger.open[running["memo"]], running["node"], running["agent"]
    if running["reserved_tokens"]:  # a crash in mid-call: the provider may have charged for all of it
        usd = running["reserved_usd"] or None
        bus.store.record("spent", record.id, node, session=session, usd=usd, tokens=running["reserved_tokens"])
    ending, data = outcome.ending, _progress(bus, record, outcome)
    detail = scrub(bus.config.mesh, ending.detail)
    bus.store.record("session_ended", record.id, node, session=session, **_facts(bus, record, session, outcome, data))
    if ending.unavailable and agent in bus.config.mesh.agents:
        leash.rest(bus, agent, bus.config.mesh.agents[agent], ending.unavailable, detail)
    if not _unchanged(bus, record):
        if data or outcome.acted:
            kept = f"the session's version is in {bus.home.session(session) / 'memos'}"
            restate(bus, record, holds={"changed": f"The memo was changed or moved during its session; {kept}"})
        else:
            restate(bus, record)
        return
    try:
        _go_on(bus, record, node, agent, outcome, detail, data)
    except OSError as error:
        why = f"The session's results could not be filed ({error})"
        if ending.kind == "waiting":
            raise _Unfiled(why) from error
        restate(bus, record, holds={"failed": why})


def _progress(bus: Bus, record: Record, outcome: Outcome) -> bytes | None:
    """The session's version of the memo, if it wrote to it and it still is one."""
    try:
        if outcome.text is None or outcome.text == parse(bus.store.copy(record.sha)).text:
            return None
        parse(data := outcome.text.encode())
    except (Unreadable, Damaged):
        return None
    return data


def _facts(bus: Bus, record: Record, session: str, outcome: Outcome, data: bytes | None) -> dict[str, object]:
    facts: dict[str, object] = {"ending": outcome.ending.kind, "state": "waiting"}
    if data:
        facts["session_sha"] = bus.store.keep(data)
    if outcome.outgoing is not None:
        facts["unsent"] = [Unsent(name=name, sha=bus.store.keep(memo)) for name, memo in outcome.outgoing.items()]
    if aside := outcome.aside:
        facts |= {
            "aside": aside.exists,
            "prefix": aside.prefix,
            "branch": aside.branch,
            "changed": aside.files[:_NAMED],
        }
    if outcome.in_place is not None:
        facts |= {"work": outcome.in_place, "changed": sorted(outcome.in_place)[:_NAMED]}
    if outcome.ending.needs_usd:
        facts["needs_usd"] = outcome.ending.needs_usd
    if (
        outcome.ending.kind == "deferred" and not outcome.acted and not bus.totals.running[session]["tokens"]
    ):  # it costs the memo no attempt
        facts |= {"void": True, "sessions": [other for other in record.sessions if other != session]}
        facts["void_session"] = session
    elif record.granted or record.call or record.draft:
        facts |= {"granted": False, "call": None, "draft": []}
    return facts


def _unchanged(bus: Bus, record: Record) -> bool:
    try:
        data, stamp = files.read(record.path, int(record.stamp.split("-")[1]))
    except (Unreadable, files.Incomplete):
        return False
    if stamp != record.stamp and sha_of(data) == record.sha:
        bus.store.record("found", record.id, record.node, stamp=stamp)
    return sha_of(data) == record.sha and not bus.trouble(record.node or "")


def _go_on(bus: Bus, record: Record, node: str, agent: str, outcome: Outcome, detail: str, data: bytes | None) -> None:
    ending = outcome.ending
    before = parse(bus.store.copy(record.sha)).text if ending.kind == "passed" else ""
    if data:
        staged = moves.stage(bus.store, data, record.path, os.path.dirname(record.path), record)
        facts = staged.facts(record.id, (record.path, record.stamp))
        bus.store.record("progress", record.id, node, sha=bus.store.keep(data), **facts)
    changed = outcome.aside.files if outcome.aside else sorted(outcome.in_place or ())
    files_note = f"it changed {some(changed, 10) or 'no files'}"
    if ending.kind == "passed":
        summary = new_notes(before, outcome.text or "")[:_SUMMARY]
        restate(bus, record, "finished", finished=agent, summary=summary, cleared="")
    elif ending.kind == "question":
        restate(bus, record, "asked", question=detail)
    elif ending.kind == "waiting":
        send(bus, record, node, ending.awaited)
        restate(bus, record)
    elif ending.kind == "confirm":
        restate(bus, record, holds={"confirm": detail}, detail=ending.shown, call=ending.call)
    else:
        # The words for a clash are the operator's. The agent is shown the clash itself.
        cause = "Its edits clashed with the operator's" if ending.kind == "clash" else detail.rstrip(".")
        handover = [f"An earlier session by {agent} ended. {cause}; {files_note}."] if outcome.acted else []
        why = one_line(detail, 500).rstrip(".") + (f"; {files_note}" if ending.kind == "interrupted" else "")
        task = bus.config.task(record.type)
        again = ending.kind == "deferred" or (ending.kind == "interrupted" and task and task.idempotent)
        holds = {} if again else {ending.kind: why}
        restate(bus, record, holds=holds, handover=[*record.handover, *handover])


def send(bus: Bus, record: Record, node: str, awaited: str = "") -> None:
    """Let what the session wrote leave, in its thread and under its node's name."""
    outgoing = f"{bus.config.registry.nodes[node].path}/memos/outgoing"
    while record.unsent:
        memo, *rest = record.unsent
        data = bus.store.copy(memo["sha"])
        staged = moves.stage(bus.store, data, moves.free_name(bus.store, f"{outgoing}/{memo['name']}"), outgoing)
        sent = route.new_id()
        facts = staged.facts(sent) | {"thread": record.thread}
        awaits = [sent] if memo["name"] == awaited else []
        bus.store.record("sent", record.id, node, memo_sent=sent, unsent=rest, awaits=[*record.awaits, *awaits])
        route.receive(bus, sent, Origin("session", node), data, **facts, **({"waiter": record.id} if awaits else {}))
