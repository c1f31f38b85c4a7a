"""The operations that change something. Each takes the journal's lock, so it works with the daemon up or down."""

import getpass
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from mesh_bus.config.home import Home
from mesh_bus.config.load import load
from mesh_bus.delivery import config_changes, folders, learn, moves, route
from mesh_bus.delivery.bus import Bus
from mesh_bus.delivery.intake import Intake
from mesh_bus.delivery.transitions import approvable, restate, setbacks
from mesh_bus.errors import Damaged, GitError, MeshError, Unreadable
from mesh_bus.journal import history, presence, soundness
from mesh_bus.journal.record import CLOSED, Approval, Record
from mesh_bus.journal.store import Store
from mesh_bus.journal.totals import EVERY_NODE
from mesh_bus.memos import files
from mesh_bus.memos.compose import compose, file_name
from mesh_bus.memos.memo import parse
from mesh_bus.operations import consent
from mesh_bus.operations.questions import Questions, asks
from mesh_bus.routing.decide import Origin
from mesh_bus.text import one_line, quote

_STOP_SECONDS = 15


def operator() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"user {os.getuid()}"


@contextmanager
def opened(home: Home, *, needs_config: bool = True) -> Iterator[Bus]:
    """The bus for one command. Afterwards the daemon is woken or, if there is none, the audit is committed."""
    config = load(home)
    if needs_config and not config.usable:
        raise MeshError("\n".join(config.broken))
    try:
        if needs_config:  # `pause` and `stop` must work for as long as the journal takes lines
            soundness.require(home)
        bus = Bus(config)
    except Damaged:
        presence.wake(home)  # a daemon that cannot go on ends its sessions at once
        raise
    with closing(bus.store):
        yield bus
        presence.wake(home)
        if not presence.is_running(home):
            bus.store.rotate()
            bus.store.checkpoint()
            with suppress(GitError, Damaged):  # `status` shows it, and the next commit makes up for it
                history.commit(home)


@contextmanager
def operation(home: Home, said: str = "", *, needs_config: bool = True) -> Iterator[Bus]:
    """A command that is one transaction."""
    with opened(home, needs_config=needs_config) as bus:
        with bus.transaction():
            config_changes.note(bus)
            if bus.config.usable:
                learn.learn_nodes(bus)
            bus.ledger.touched.clear()
            yield bus
            touched = [bus.ledger.get(memo) for memo in bus.ledger.touched]
            if said or any(map(asks, touched)):
                Questions(bus).tend(said)
        if said and not presence.is_running(home):
            _land_approved(bus, touched)


def _land_approved(bus: Bus, records: list[Record]) -> None:
    """With the daemon down, an approval lands a change itself."""
    for record in records:
        if record.is_finished and record.queued and record.node and not bus.totals.is_paused(record.node):
            from mesh_bus.dispatch.upkeep import upkeep

            upkeep(bus, record.node, record.id, None)
            with bus.transaction():
                Questions(bus).tend()


def send(home: Home, name: str, data: bytes, *, run: bool = False, sender: str | None = None) -> list[Record]:
    """Drop a memo in the coordinator's inbox and route it. Returns each recipient's copy."""
    with operation(home) as bus:
        if len(data) > bus.byte_limit(None):
            raise MeshError(f"The memo has {len(data):,} bytes and memo_bytes is {bus.byte_limit(None):,}. Not sent.")
        if sender:
            bus.router.find(sender)  # a misspelt one would pass for the operator, who may write anywhere
        decision = bus.router.decide(parse(data), name, Origin("inbox"))
        if {"address", "contract"}.intersection(decision.holds):
            raise MeshError(f"Not sent. {decision.reason}")
        lifted = [
            f"sender:{route.node}" for route in decision.routes if sender and f"sender:{route.node}" in route.holds
        ]
        approval = Approval(by=operator(), time=bus.store.now(), overrides=False) if run else None
        return route.post(bus, name, data, by=operator(), approval=approval, **({"lifted": lifted} if lifted else {}))


def correct(home: Home, node: str, text: str) -> list[Record]:
    """Record a lesson in a node, and approve a session that mends the other files which state the same rule."""
    from mesh_bus.dispatch import corrections

    if not text.strip():
        raise MeshError("The correction is empty.")
    with operation(home) as bus:
        subject = f"Correction: {one_line(text, 70)}"
        action = "Find every other file that states this rule, and mend it; protected ones through request_change"
        to = [bus.router.find(node).name]
        data = compose(sender=None, to=to, subject=subject, body=quote(text), actions=[action], type=route.CORRECTION)
        approval = Approval(by=operator(), time=bus.store.now(), overrides=False)
        lifted = [f"rule:{rule.name}" for rule in bus.config.routes.rules]  # they would only ask the operator again
        records = route.post(bus, file_name(subject), data, by=operator(), approval=approval, lifted=lifted)
        bus.store.flush()
        corrections.write_lessons(bus)
        return records


def approve(home: Home, memos: list[str], *, asked: int | None = None) -> list[Record]:
    from mesh_bus.dispatch.leash import Leash

    with operation(home, "yes") as bus:
        records, now = _found(bus, memos), Leash(bus)
        for record in records:
            shown = list(record.holds)
            _refresh(bus, record, asked)
            consent.approve(bus, record, shown, operator(), now)
        return records


def reject(home: Home, memos: list[str], why: str = "", *, asked: int | None = None) -> list[Record]:
    with operation(home, "no") as bus:
        records = _found(bus, memos)
        for record in records:
            _refresh(bus, record, asked)
            consent.reject(bus, record, operator(), why)
        return records


def _refresh(bus: Bus, record: Record, asked: int | None) -> None:
    """With `asked`, refuse unless the memo and its hold are still as they were when the record had that value."""
    consent.refresh(bus, record)
    if asked not in (None, record.asked):
        raise MeshError(f"Memo {record.id} has changed since it was shown. Look at it again.")


def _found(bus: Bus, memos: list[str]) -> list[Record]:
    return list({record.id: record for record in map(bus.ledger.find, memos)}.values())


def backlog(home: Home, node: str, *, approvals: bool) -> list[str]:
    """The ids of a node's backlog, read in first if need be. With `approvals`: all that only lack an approval."""
    with operation(home) as bus:
        name, intake = bus.router.find(node).name, Intake(bus)
        for path in list(bus.totals.nodes[name]["backlog"] if name in bus.totals.nodes else ()):
            with suppress(files.Incomplete):
                intake.look(path, at_once=True)
        inside = (r for r in bus.ledger.open.values() if (r.node if r.delivered else r.origin) == name)
        unstarted = (r for r in inside if r.state in ("waiting", "held") and not r.approval)
        wanted = [r for r in unstarted if r.unasked or "approval" in r.holds]
        return [r.id for r in wanted if not approvals or r.holds.keys() <= {"backlog", "approval"}]


def answer(home: Home, memo: str, text: str, *, asked: int | None = None) -> Record:
    from mesh_bus.operations.question_file import yes_or_no

    if not text.strip():
        raise MeshError("The answer is empty.")
    with operation(home, text) as bus:
        record = bus.ledger.find(memo)
        shown = list(record.holds)
        _refresh(bus, record, asked)
        if record.state == "awaiting_answer":
            consent.answer(bus, record, text.strip(), operator())
        elif not approvable(record):
            raise MeshError(f"Memo {record.id} asks nothing: it is {record.state}. {record.reason}")
        elif (verdict := yes_or_no(text)) is None:
            raise MeshError(f"Memo {record.id} needs a plain yes or no, so it is still held.")
        elif verdict:
            consent.approve(bus, record, shown, operator())
        else:
            consent.reject(bus, record, operator())
        return record


def reopen(home: Home, memo: str) -> Record:
    """Bring back a memo that is done, rejected or missing, or lift the hold that its session ended in."""
    with operation(home) as bus:
        record = bus.ledger.find(memo)
        if record.state not in CLOSED:
            with suppress(files.Incomplete):
                Intake(bus).look(record.path, at_once=True, again=True)
        if record.state in CLOSED or "missing" in record.holds:
            _restore(bus, record)
        elif lifted := setbacks(record):
            holds = {kind: why for kind, why in record.holds.items() if kind not in lifted}
            restate(bus, record, "reopened", by=operator(), holds=holds)
        else:
            raise MeshError(f"Memo {record.id} is still open: {record.reason}")
        return bus.ledger.get(record.id)


def _restore(bus: Bus, record: Record) -> None:
    owner = record.node if record.delivered else None if record.foreign else record.origin
    if "landing" in bus.totals.commits.get(record.id, ("", {}))[1] or record.id in bus.totals.landings:
        raise MeshError(f"The commit for memo {record.id} is not made yet. `mesh-bus status` says what it waits for.")
    if owner and (trouble := bus.trouble(owner)):
        raise MeshError(f"{trouble}.")
    part = "incoming" if record.delivered or record.place == "incoming" else "outgoing"
    folder = f"{bus.config.registry.nodes[owner].path}/memos/{part}" if owner else str(bus.config.inbox)
    try:
        data, stamp = files.read(record.path, 3 * bus.byte_limit(owner))
    except (Unreadable, files.Incomplete):
        if not record.sha:
            raise MeshError(f"Memo {record.id} could never be read, so the audit has no copy of it.") from None
        data, stamp = bus.store.copy(record.sha), ""
    folders.make(folder, bus.home.root)
    name = route.name_of(record) or f"MEMO-{record.id}.md"
    wanted = f"{folder}/{name}"
    staged = moves.stage(
        bus.store, data, wanted if wanted == record.path else moves.free_name(bus.store, wanted), folder
    )
    facts = staged.facts(record.id, (record.path, stamp) if stamp else None)
    if record.state in CLOSED:
        facts |= {"approval": None, "early": False, "original": bus.store.keep(data), "holds": {}}
        facts |= {"granted": False, "call": None, "draft": [], "finished": "", "cleared": "", "delay": ""}
    if record.state == "rejected" and record.sessions:
        message = f"The operator had turned this memo down, and has now reopened it. {record.reason}"
        facts["handover"] = [*record.handover, f"{message} Look at the files again, and mend what that is about."]
    facts = {"holds": setbacks(record), **facts}
    bus.store.record(
        "reopened", record.id, record.node, by=operator(), state="waiting", sha=bus.store.keep(data), **facts
    )
    route.route_again(bus, bus.ledger.open[record.id])


def pause(home: Home, node: str | None, *, stop: bool = False) -> list[str]:
    """Start nothing new. With `stop`, also end the running sessions, and return any that would not end."""
    with operation(home, needs_config=False) as bus:
        name = bus.router.find(node).name if node else None
        bus.store.record("stopped" if stop else "paused", None, name, by=operator())
    return _await_end(home, name) if stop else []


def _await_end(home: Home, node: str | None) -> list[str]:
    from mesh_bus.sandbox.processes import end_sessions

    deadline = time.monotonic() + _STOP_SECONDS
    while True:
        with closing(Store(home, whole=False)) as store:
            running = store.ledger.totals.running if presence.is_running(home) else {}
        left = [session for session, facts in running.items() if facts["stop"]]
        if not left or time.monotonic() > deadline:
            break
        time.sleep(0.05)
    for session in left if node else [""]:  # whatever a stuck or dead daemon has not ended
        end_sessions(home.marker(session))
    return left


def resume(home: Home, node: str | None) -> None:
    """Lift a pause, and try again the agents that were resting."""
    with operation(home, needs_config=False) as bus:
        name = bus.router.find(node).name if node else None
        paused = bus.config.registry.nodes if EVERY_NODE in bus.totals.paused else bus.totals.paused
        still = [other for other in paused if name not in (None, other)]
        bus.store.record("resumed", None, name, by=operator(), still_paused=still)
        for agent in [a for a in bus.totals.resting if name is None or a in bus.config.policy(name).agent]:
            bus.store.record("agent_back", agent=agent)
