"""Landing a finished memo's change: merge, check again, ask if need be, journal, put in place, send and archive.

Git and the checks run outside the journal's lock. A lock on the node keeps two landings apart.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from urllib.parse import quote

from mesh_bus import disk
from mesh_bus.changes import in_place, origins
from mesh_bus.changes.applying import Applying, TakenBack
from mesh_bus.changes.change import Change
from mesh_bus.changes.merging import catch_up
from mesh_bus.changes.plan import Landing, Plan, keep_contents, next_number, plan, remark
from mesh_bus.changes.versions import Moved, Step, Version
from mesh_bus.config.registry import Node
from mesh_bus.delivery import route
from mesh_bus.delivery.bus import Bus
from mesh_bus.delivery.transitions import restate
from mesh_bus.dispatch import aside, settle
from mesh_bus.errors import MeshError
from mesh_bus.journal.record import Record
from mesh_bus.journal.store import sha_of
from mesh_bus.journal.totals import Commit
from mesh_bus.memos import files
from mesh_bus.nodes.leaks import without_secrets
from mesh_bus.nodes.progress import Progress
from mesh_bus.sessions import checks, rule_changes
from mesh_bus.sessions.secrets import NodeSecrets, scrub
from mesh_bus.sessions.workplace import begin, open_change, survey
from mesh_bus.text import one_line, some

_TRIES = 4  # the operator may save a file just as it lands
_SHOWN = 100_000  # characters of a diff that go into the journal


class _SetBack(Exception):
    """The change cannot land as it is."""

    def __init__(self, kind: str, why: str, output: str = "") -> None:
        self.kind, self.why, self.output = kind, why, output


@contextmanager
def alone_in(bus: Bus, node: str) -> Iterator[None]:
    """Taken before the journal's lock, never inside it."""
    bus.home.make_run()
    (folder := bus.home.run / "landing" / f"in-{quote(node, safe='')}").mkdir(parents=True, exist_ok=True)
    with disk.locked(folder):
        yield


def change_of(bus: Bus, node: Node, memo: str) -> Change:
    return open_change(bus.config, node, bus.home.change(memo))


def land(bus: Bus, memo: str, stop: threading.Event | None) -> None:
    """With no `stop` this is a command, which leaves to the daemon a landing that needs the checks to run again."""
    for tries_left in reversed(range(_TRIES)):
        with bus.transaction():
            record = bus.ledger.open.get(memo)
            if not record or not _is_due(bus, record) or not aside.may_go_on(bus, record) or not record.is_finished:
                return
            node, asked = bus.config.registry.nodes[record.node or ""], record.asked
        try:
            _try(bus, record, node, stop)
        except (TakenBack, Moved) as error:
            cause = error.cause if isinstance(error, TakenBack) else error
            if tries_left and (cause is None or isinstance(cause, Moved)):
                continue
            _hold(bus, memo, None, "failed", f"Its change could not land, and none of it is in the node ({cause})")
        except _SetBack as setback:
            _send_back(bus, memo, asked, setback)
        except (OSError, MeshError) as error:
            with bus.transaction():
                if memo in bus.totals.landings:
                    raise
            _hold(bus, memo, asked, "failed", f"Its change could not land, and none of it is in the node ({error})")
        return


def _is_due(bus: Bus, record: Record) -> bool:
    is_as_journalled = record.id not in bus.totals.stuck and files.stamp(record.path) == record.stamp
    return record.is_finished and record.queued and record.state == "waiting" and is_as_journalled


def _try(bus: Bus, record: Record, node: Node, stop: threading.Event | None) -> None:
    config, asked, change = bus.config, record.asked, change_of(bus, node, record.id)
    if not change:
        _begin_unless_begun(change, record)
    change.facts.branch = record.branch if record.aside else change.facts.branch
    _take_draft(bus, record, change)
    origins.trace(change)
    if catch_up(change) or any(clash.blocks for clash in change.facts.clashes.values()):
        raise _SetBack("clash", f"Its edits clash with yours in {some(sorted(change.facts.clashes))}")
    if config.policy(node.name).checks and change.facts.checked != checks.fingerprint(config, node, change):
        if stop is None:
            return
        failure = checks.failed_check(config, node, change, bus.home.checks_marker(record.id), stop)
        if stop.is_set():
            return
        if failure:
            raise _SetBack(
                "gate", f"On the node as it now is, {failure.what}", NodeSecrets.of(change).hide(failure.output)
            )
        change.facts.checked = checks.fingerprint(config, node, change)
        change.save()
        raise Moved("the node changed while the checks ran")  # it may have, so begin again

    survey(config, node, change)
    entry = Progress(record.subject, record.summary, record.finished or "mesh-bus", today(bus))
    own = in_place.untouched(change, record.work)
    planned = plan(change, next_number(change.folder), entry, own, mixed=sorted(record.work.keys() - set(own)))
    if why := _needs_approval(bus, record, change, planned):
        text = planned.landing.shown.text(change.contents, planned.private)[: 2 * _SHOWN]
        text = without_secrets(NodeSecrets.of(change).hide(scrub(config.mesh, text)))[:_SHOWN]
        rest = f"\n[Cut here. `mesh-bus diff {record.id}` shows all of it.]" if len(text) >= _SHOWN else ""
        _hold(bus, record.id, asked, "land", why, detail=text + rest, shown=planned.fingerprint(change))
        return
    planned.landing.remark = remark(planned.landing, planned.no_commit)
    keep_contents(change, planned.landing)
    with bus.transaction():
        record = bus.ledger.get(record.id)
        if record.asked != asked or not _is_due(bus, record) or not aside.may_go_on(bus, record):
            return
        facts = {"state": "running", "reason": "Its change is landing.", "queued": False}
        bus.store.record("landing", record.id, node.name, landing=planned.landing.number, **facts)
    carry_out(bus, record.id, change, planned.landing)


def today(bus: Bus) -> str:
    return date.fromtimestamp(bus.store.clock()).isoformat()


def _begin_unless_begun(change: Change, record: Record) -> None:
    """With no files of its own, a memo is archived on whichever branch the node is on."""
    prefix, was_saved = change.facts.prefix, change.is_saved
    begin(change)
    change.facts.prefix = prefix if was_saved else change.facts.prefix


def _take_draft(bus: Bus, record: Record, change: Change) -> None:
    """A home of format 1 has the files of a rule change in its audit."""
    steps = []
    for file in record.draft:
        now, data = change.node().version(file["path"]), bus.store.copy(file["sha"])
        old = now and change.contents.data(now)
        if old != data and ("" if old is None else sha_of(old)) != file["replaces"]:
            raise _SetBack("clash", f"{one_line(file['path'])} has changed since the diff was shown")
        like = now or Version("file", 0o755 if data.startswith(b"#!") else 0o644)
        steps.append(Step(file["path"], now, change.contents.add(data, like)))
    for step in steps:
        change.put(step)
    if steps:
        change.facts.checked = checks.fingerprint(bus.config, bus.config.registry.nodes[record.node or ""], change)


def _needs_approval(bus: Bus, record: Record, change: Change, planned: Plan) -> str:
    shown = planned.landing.shown
    reasons, names = list(planned.concerns), some(shown.files) or "folders"
    if record.type.lower() == rule_changes.TYPE and shown.steps:
        reasons.insert(0, f"A change to {names} is drafted")
    elif bus.config.policy(record.node or "").land == "ask" and shown.steps:
        reasons.append(f"Its change to {names} is ready, and {record.node} has `land: ask`")
    if not reasons or record.draft or record.cleared == planned.fingerprint(change):
        return ""
    if record.cleared:
        reasons.insert(0, "Its change is no longer the one that you approved")
    return f"{'. '.join(reasons)}. Nothing has landed: `mesh-bus diff {record.id}` shows it"


def _hold(bus: Bus, memo: str, asked: int | None, kind: str, why: str, **facts: object) -> None:
    with bus.transaction():
        if (record := bus.ledger.open.get(memo)) and asked in (None, record.asked):
            restate(bus, record, holds={**record.holds, kind: scrub(bus.config.mesh, one_line(why, 900))}, **facts)


def _send_back(bus: Bus, memo: str, asked: int, setback: _SetBack) -> None:
    """An agent gets a try. A task would only be run a second time, which needs the operator's word."""
    with bus.transaction():
        if (record := bus.ledger.open.get(memo)) and asked == record.asked:
            message = scrub(
                bus.config.mesh, f"You had finished, but nothing has landed. {setback.why}.\n{setback.output}".strip()
            )
            holds = {setback.kind: setback.why} if bus.config.task(record.type) or record.draft else {}
            facts = {
                "finished": "",
                "draft": [],
                "granted": False,
                "handover": [*record.handover, without_secrets(message)],
            }
            restate(bus, record, "sent_back", problem=f"{setback.why}.", holds=holds, **facts)


def finish_promised(bus: Bus, node: Node) -> None:
    """Finish the landings that a crash or a full disk cut off, or take them back."""
    with bus.transaction():
        promised = {memo: number for memo, (name, number, _) in bus.totals.landings.items() if name == node.name}
    for memo, number in promised.items():
        change = change_of(bus, node, memo)
        if not (landing := Landing.load(change.folder, number)):
            replaced = f"Any files that it had replaced are in a hidden folder in {node.path}/memos"
            _fail(bus, memo, f"Its plan was lost with the home's .run/. {replaced}.")
            continue
        try:
            carry_out(bus, memo, change, landing)
        except TakenBack:
            continue


def carry_out(bus: Bus, memo: str, change: Change, landing: Landing) -> None:
    """For a landing that the journal has promised. After an OSError it stays promised."""
    applying = Applying(change, landing)
    try:
        try:
            applying.apply()
        except TakenBack as error:
            applying.tidy()
            _fail(bus, memo, f"It was taken back ({error.cause or 'after a crash'}).")
            raise
        with bus.transaction():
            record = bus.ledger.get(memo)
            (_undone if landing.undoes else _landed)(bus, record, landing)
    except OSError as error:
        with bus.transaction():
            if memo in bus.totals.landings and str(error) != bus.totals.landings[memo][2]:
                bus.store.record("landing_delayed", memo, bus.totals.landings[memo][0], problem=str(error))
        raise


def _fail(bus: Bus, memo: str, problem: str) -> None:
    with bus.transaction():
        record = bus.ledger.get(memo)
        if record.is_finished and record.state == "running":
            restate(bus, record, "landing_failed", problem=problem)
        else:
            bus.store.record("landing_failed", memo, record.node, problem=problem)


def _landed(bus: Bus, record: Record, landing: Landing) -> None:
    node, agent = record.node or "", record.finished or "mesh-bus"
    root, inbox_path = bus.config.registry.nodes[node].path, record.path
    settle.send(bus, record, node)
    again = ", a second time, since its first change was lost" if record.lost else ""
    said = f"Finished by {agent}{again}; the gate passed"
    facts = {
        "handover": [],
        "aside": False,
        "finished": "",
        "summary": "",
        "cleared": "",
        "lost": False,
        "work": {},
        "draft": [],
        "granted": False,
    }
    route.archive(bus, record, "done", f"{said}{landing.remark}.", None, **facts)
    owed = Commit(
        files={},
        memo_paths=[os.path.relpath(path, root) for path in (inbox_path, record.path)],
        message=f"Memo: {title(record)}\n\nMesh-Bus-Memo: {record.id}\nMesh-Bus-Agent: {one_line(agent)}\n",
        landing=landing.number,
        said=said,
    )
    bus.store.record("landed", record.id, node, commit=owed, landed=landing.number, landed_in=node, undone=False)


def _undone(bus: Bus, record: Record, landing: Landing) -> None:
    said = f"Undone by {landing.by}"
    message = f"Undo memo: {title(record)}\n\nMesh-Bus-Memo: {record.id}\n"
    owed = Commit(files={}, memo_paths=[], message=message, landing=landing.number, said=said)
    facts = {"reason": f"{said}{landing.remark}."} if record.state == "done" else {}
    bus.store.record("undone", record.id, record.node, by=landing.by, commit=owed, undone=True, **facts)


def title(record: Record) -> str:
    return one_line(record.subject or route.name_of(record), 60)
