"""A person's own session in a node: its inbox, and sending, ticking and finishing. Nothing here approves anything."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mesh_bus.changes.start import Start
from mesh_bus.config.home import Home
from mesh_bus.config.load import Config, load
from mesh_bus.config.registry import Node
from mesh_bus.delivery import moves, route
from mesh_bus.delivery.bus import Bus
from mesh_bus.delivery.intake import Intake
from mesh_bus.dispatch import leash
from mesh_bus.errors import MeshError, Refused
from mesh_bus.journal import presence
from mesh_bus.journal.record import Record
from mesh_bus.memos import files
from mesh_bus.memos.actions import actions, add_notes, tick
from mesh_bus.memos.compose import compose, file_name
from mesh_bus.memos.memo import parse, rank
from mesh_bus.nodes.leaks import secrets_in
from mesh_bus.operations.triggers import operation, operator
from mesh_bus.routing.decide import Origin, Router
from mesh_bus.sessions import checks, gate
from mesh_bus.sessions.secrets import NodeSecrets, scrub
from mesh_bus.text import one_line

_ONLY_FOR_AGENTS = {"approval", "backlog", "sandbox"}  # holds that keep an agent from a memo, and not a person


def usable(home: Home) -> Config:
    if not (config := load(home)).usable:
        raise MeshError("\n".join(config.broken))
    return config


def node_named(config: Config, name: str | None) -> Node:
    """The node with this name, else the one that the working directory is in."""
    if name:
        return Router(config.registry, config.routes).find(name)
    if node := leash.node_around(config, Path.cwd().resolve()):
        return node
    raise MeshError(f"{Path.cwd()} is in no node. Start this in a node's folder, or name the node.")


@contextmanager
def taken(home: Home, node: str) -> Iterator[None]:
    """Keep the bus out of a node. Sessions start inside transactions, so none can slip in between lock and look."""
    try:
        with leash.person_at_work(home, node):
            with operation(home) as bus:
                busy = any(session["node"] == node for session in bus.totals.running.values())
            if busy and presence.is_running(home):
                raise Refused(f"A session is running in {node}. Wait for it, or end it with `mesh-bus stop {node}`.")
            yield
    finally:
        presence.wake(home)


class OwnSession(ExitStack):
    """Each operation opens the bus anew, so it sees the config as it is now and works with the daemon up or down."""

    def __init__(self, home: Home, node: str) -> None:
        super().__init__()
        self.home, self.node = home, node
        self._seated = False

    def inbox(self) -> list[Record]:
        with operation(self.home) as bus:
            return self._open(bus)

    def read(self, memo: str) -> str:
        with operation(self.home) as bus:
            return _text(bus, self._find(bus, memo).sha)

    def recipients(self) -> list[Node]:
        config = usable(self.home)
        return Router(config.registry, config.routes).reachable(self.node)

    def send(self, to: str, subject: str, body: str, todo: Sequence[str]) -> Record:
        config = usable(self.home)
        subject, body, *todo = (self._hide(config, text) for text in (subject, body, *todo))
        name, origin = file_name(subject), Origin("session", self.node)
        data = compose(sender=self.node, to=[to], subject=subject, body=body, actions=todo)
        with operation(self.home) as bus:
            outgoing = str(self._folder(bus) / "memos/outgoing")
            if len(data) > bus.byte_limit(self.node):
                raise Refused("That memo is too long. Shorten it.")
            if "address" in bus.router.decide(parse(data), name, origin).holds:
                raise Refused(f"Not sent: {one_line(to)} is not one project's address. See list_recipients.")
            os.makedirs(outgoing, exist_ok=True)
            staged = moves.stage(bus.store, data, moves.free_name(bus.store, f"{outgoing}/{name}"), outgoing)
            sent = route.new_id()
            return route.receive(bus, sent, origin, data, **staged.facts(sent), by=operator())

    def tick(self, memo: str, number: int) -> int:
        """Returns how many actions are still open."""
        self._sit()
        with operation(self.home) as bus:
            record = self._workable(bus, memo)
            text = tick(_text(bus, record.sha), number)
            data = text.encode()
            if text != _text(bus, record.sha):
                # Not as an edit, which would make this text the one that the gate compares with.
                staged = moves.stage(bus.store, data, record.path, os.path.dirname(record.path))
                facts = staged.facts(record.id, (record.path, record.stamp))
                bus.store.record("progress", record.id, self.node, sha=bus.store.keep(data), by=operator(), **facts)
        return sum(not action.ticked for action in actions(text))

    def finish(self, memo: str, notes: str) -> None:
        self._sit()
        with operation(self.home) as bus:
            record = self._workable(bus, memo)
            judged, before = record.sha, _text(bus, record.sha)
            notes = self._hide(bus.config, notes)
            text = add_notes(before, notes) if notes.strip() else before
            original = _text(bus, record.original)
            if faults := [
                *gate.memo_faults(original, before, text),
                *secrets_in(route.name_of(record), text, original),
            ]:
                raise Refused(f"Not finished: {'; '.join(faults)}.")
        if failure := self._failed_check(bus.config):  # outside the journal's lock, since checks can take minutes
            raise Refused(f"Not finished: {failure[0]}.\n{failure[1]}")
        with operation(self.home) as bus:
            if (record := self._workable(bus, record.id)).sha != judged:
                raise Refused("The memo changed while the checks ran. Read it again, then finish.")
            reason = f"Finished in {operator()}'s own session; the gate passed."
            route.archive(bus, record, "done", reason, text.encode(errors="replace"), handover=[])

    def _hide(self, config: Config, text: str) -> str:
        if not (node := config.registry.nodes.get(self.node)) or not node.path.is_dir():
            return scrub(config.mesh, text)
        with checks.no_change(config, node) as change:
            return NodeSecrets(change, Start.take(change).facts).hide(scrub(config.mesh, text))

    def _sit(self) -> None:
        """From the first tick until this session closes, no agent starts on what the person has half done."""
        if not self._seated:
            self.enter_context(taken(self.home, self.node))
            self._seated = True

    def _folder(self, bus: Bus) -> Path:
        if trouble := bus.trouble(self.node):
            raise Refused(f"{trouble}.")
        return bus.config.registry.nodes[self.node].path

    def _open(self, bus: Bus) -> list[Record]:
        def delivered() -> list[Record]:
            return [record for record in bus.ledger.open.values() if record.delivered and record.node == self.node]

        intake, there = Intake(bus), (self._folder(bus) / "memos/incoming").glob("*")
        for path in sorted(
            {*(str(file) for file in there if files.is_memo(file.name)), *(r.path for r in delivered())}
        ):
            with suppress(files.Incomplete):
                intake.look(path, at_once=True, again=True)
        readable = (record for record in delivered() if {"missing", "unreadable"}.isdisjoint(record.holds))
        return sorted(readable, key=lambda record: (rank(record.priority), record.first))

    def _find(self, bus: Bus, memo: str) -> Record:
        found = [r for r in self._open(bus) if memo and (r.id.startswith(memo) or route.name_of(r) == memo)]
        if len(found) != 1:
            raise Refused(f"{one_line(memo)!r} is not the id or file name of one memo in this inbox. See list_inbox.")
        return found[0]

    def _workable(self, bus: Bus, memo: str) -> Record:
        record = self._find(bus, memo)
        if (
            record.state not in ("waiting", "held")
            or record.holds.keys() - _ONLY_FOR_AGENTS
            or record.unsent
            or record.aside
        ):
            raise Refused(f"This memo is {record.state}, and only the operator can change that: {record.reason}")
        if files.stamp(record.path) != record.stamp:
            raise Refused("The memo is being written. Try again once it is saved.")
        return record

    def _failed_check(self, config: Config) -> checks.Failure | None:
        node = config.registry.nodes[self.node]
        with checks.no_change(config, node) as change:
            return checks.failed_check(config, node, change, f"desk:{self.home.marker(self.node)}")


def _text(bus: Bus, sha: str) -> str:
    return parse(bus.store.copy(sha)).text
