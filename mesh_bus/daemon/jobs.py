"""Starting sessions, one at a time per node, each on a thread of its own."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from loguru import logger

from mesh_bus.adapters.models import Models
from mesh_bus.daemon import pruning
from mesh_bus.delivery import claims, losses
from mesh_bus.delivery.bus import Bus
from mesh_bus.delivery.route import name_of, new_id
from mesh_bus.delivery.transitions import needs_agent, restate
from mesh_bus.dispatch import aside, corrections, leash, node_git, settle
from mesh_bus.dispatch.leash import Leash
from mesh_bus.dispatch.start import assignment_for
from mesh_bus.dispatch.upkeep import is_owed, owing, upkeep
from mesh_bus.errors import MeshError
from mesh_bus.journal.record import Record
from mesh_bus.memos import files
from mesh_bus.memos.memo import rank
from mesh_bus.sandbox.processes import end_sessions
from mesh_bus.sessions.assignment import Assignment, Ending, Outcome
from mesh_bus.sessions.budget import Budget
from mesh_bus.sessions.harness import Harness
from mesh_bus.sessions.leftovers import salvage

_COMMIT_RETRY = 5.0  # seconds
_LEVEL = 10  # sessions of waiting that make up for one level of priority


@dataclass
class _Job:
    """What keeps a node busy: a session with its landing, or a landing, commit or push by itself."""

    session: str | None
    stop: threading.Event = field(default_factory=threading.Event)
    done: threading.Event = field(default_factory=threading.Event)
    is_unfinished: bool = False  # it left the node owed a landing, a commit or a push


class Jobs:
    def __init__(self, bus: Bus, wake: Callable[[], None], *, once: bool) -> None:
        self.bus, self.wake, self.once = bus, wake, once
        self.models = Models()
        self.busy: dict[str, _Job] = {}
        self.delayed = False  # a change waits for something that sends no event
        self._next_commit: dict[str, float] = {}
        self._tried: set[str] = set()  # finished memos that an attempt has left as they were

    def step(self, now: float) -> None:
        for node in [node for node, job in self.busy.items() if job.done.is_set()]:
            if self.busy.pop(node).is_unfinished:
                self._next_commit[node] = float("inf") if self.once else now + _COMMIT_RETRY
        self._mind_running()
        starts: list[tuple[str, _Job, Callable[[], None]]] = []
        with self.bus.transaction():
            leash.wake_agents(self.bus)
            corrections.write_lessons(self.bus)
            self.delayed = False
            self._keep_up(now, starts)
            self._fill(starts)
        for node, job, work in starts:  # only now, when the journal has them
            self.busy[node] = job
            threading.Thread(target=self._do, args=(job, work), name=f"node {node}", daemon=True).start()
        if not self.busy:
            self.models.retire_if_idle()

    def _mind_running(self) -> None:
        """End the sessions that the operator stopped, and settle any that a crash left without a thread."""
        with self.bus.store.lock:
            running = dict(self.bus.totals.running)
            for node, each in self.busy.items():
                if each.session not in running and self.bus.totals.is_paused(node):
                    each.stop.set()  # the checks of a landing or a push run again once the node is resumed
        for session, facts in running.items():
            job = self.busy.get(facts["node"])
            if job is None:
                name = name_of(self.bus.ledger.open[facts["memo"]])
                ending = Ending("interrupted", "A crash cut its session off")
                outcome = self._salvage(facts["node"], facts["memo"], session, name, ending)
                settle.settle(self.bus, session, outcome)
            elif facts["stop"]:
                job.stop.set()

    def _salvage(self, node: str, memo: str, session: str, name: str, ending: Ending) -> Outcome:
        end_sessions(self.bus.home.marker(session))
        try:
            return salvage(self.bus.config, node, memo, session, name, ending)
        except (OSError, ValueError, MeshError):  # ValueError: the crash cut one of its records short
            logger.exception("What session {} left could not be gathered", session)
            return Outcome(ending, acted=True)

    def _keep_up(self, now: float, starts: list[tuple[str, _Job, Callable[[], None]]]) -> None:
        """Land what is finished, and try again the landings, commits and pushes that nodes are owed."""
        bus = self.bus
        finished = {
            node: [r for r in queue.values() if r.is_finished] for node, queue in bus.ledger.queues.items() if queue
        }
        for node in (owing(bus) | {node for node, records in finished.items() if records}) - self.busy.keys():
            ready = (r for r in finished.get(node, ()) if not bus.totals.is_paused(node) and self._may_go_on(r))
            memo = next(
                (record.id for record in ready if record.is_finished and record.id not in bus.totals.commits), None
            )
            if not (memo or node in owing(bus)):
                continue
            is_resting = now < self._next_commit.get(node, 0)
            if is_resting and (memo is None or memo in self._tried):
                self.delayed = True
                continue
            job = _Job(None)
            starts.append((node, job, partial(self._upkeep, node, memo, job.stop)))

    def _may_go_on(self, record: Record) -> bool:
        if record.id in self.bus.totals.stuck or files.stamp(record.path) != record.stamp:
            return False
        goes_on = aside.may_go_on(self.bus, record)
        self.delayed |= not goes_on
        return goes_on

    def _fill(self, starts: list[tuple[str, _Job, Callable[[], None]]]) -> None:
        bus, now = self.bus, Leash(self.bus)
        busy = self.busy.keys() | {node for node, _, _ in (*starts, *bus.totals.landings.values())}
        queued = [node for node, queue in bus.ledger.queues.items() if not all(r.is_finished for r in queue.values())]
        for node in bus.totals.obstacles.keys() - queued:
            self._note_obstacle(node, "")
        free = [node for node in queued if node not in busy and not bus.totals.is_paused(node)]
        heads = [record for node in free if (record := self._next(now, node))]
        for record in sorted(heads, key=partial(_order, bus)):
            node = record.node or ""
            if now.has_room(node) and not now.obstacle(node) and (assignment := self._start(now, record, node)):
                job = _Job(assignment.session)
                starts.append((node, job, partial(self._work, assignment, job.stop)))

    def _next(self, now: Leash, node: str) -> Record | None:
        """The memo whose turn it is in a node, if anything may run there."""
        bus = self.bus
        if (obstacle := now.obstacle(node)) or not now.has_room(node):
            self._note_obstacle(node, obstacle)
            return None
        queue = sorted(bus.ledger.queues[node].values(), key=partial(_order, bus))
        if obstacle := now.agents_obstacle(node):
            tasks = [record for record in queue if not needs_agent(bus, record)]
            obstacle, queue = obstacle if len(tasks) < len(queue) else "", tasks
        if queue and (program := now.operator_in(node)):
            obstacle = (
                f"A person's own {program} is running in {node}: close it, or override with `mesh-bus approve ID`."
            )
            queue = [record for record in queue if record.approval and record.approval["overrides"]]
        self._note_obstacle(node, obstacle)
        for record in queue:
            restate(bus, record)  # the last word on whether it may run is the config's as it is now
            if not record.queued or record.is_finished or not self._may_go_on(record) or record.id in bus.totals.stuck:
                continue
            if not (full := now.thread_is_full(record, node)):
                return record
            restate(bus, record, holds={"thread": full})
        return None

    def _note_obstacle(self, node: str, reason: str) -> None:
        if reason != self.bus.totals.obstacles.get(node, ""):
            self.bus.store.record("obstacle" if reason else "obstacle_gone", None, node, reason=reason)

    def _start(self, now: Leash, record: Record, node: str) -> Assignment | None:
        bus, session = self.bus, new_id()
        losses.mind_claims(bus, [node])
        if not record.queued:
            return None
        agent = now.agent_for(node) or "" if needs_agent(bus, record) else "mesh-bus"
        if full := now.thread_is_full(record, node):  # another node's session has just taken the last place
            restate(bus, record, holds={"thread": full})
            return None
        try:
            assignment = assignment_for(bus, record, node, session, agent)
        except MeshError as error:
            restate(bus, record, holds={"failed": str(error)})
            return None
        approval = record.approval
        authority = f"approved by {approval['by']} at {approval['time']}" if approval else "autonomy: auto in mesh.yaml"
        facts: dict[str, object] = {
            "state": "running",
            "reason": f"{agent} is working on it.",
            "sessions": [*record.sessions, session],
            "worked_in": node,
        }
        if bus.config.policy(node).oversees:  # `audit export` must know, whatever the config says by then
            facts |= {"oversees": True}
        bus.store.record("session_started", record.id, node, session=session, agent=agent, authority=authority, **facts)
        return assignment

    def _do(self, job: _Job, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            logger.opt(exception=not isinstance(error, MeshError)).error(
                "A session could not be settled, and will be taken for interrupted: {}", error
            )
        finally:
            job.done.set()
            self.wake()

    def _work(self, assignment: Assignment, stop: threading.Event) -> None:
        bus, node, session = self.bus, assignment.node.name, assignment.session
        try:
            claims.advance(bus.store, assignment.node)
            pruning.drop_void_session(bus, assignment.memo)
            os.makedirs(assignment.folder)
            node_git.pull(bus, node)
            budget = Budget(bus.store, lambda: bus.config, session, node)
            outcome = Harness(assignment, budget, stop).work(self.models)
        except Exception as error:  # whatever went wrong, the memo must be held and its progress kept
            logger.opt(exception=not isinstance(error, MeshError | OSError)).error(
                "Session {} failed: {}", session, error
            )
            ending = Ending("failed", f"The session failed: {error}")
            outcome = self._salvage(node, assignment.memo, session, assignment.name, ending)
        settle.settle(bus, session, outcome)
        self._upkeep(node, assignment.memo, stop)

    def _upkeep(self, node: str, memo: str | None, stop: threading.Event) -> None:
        failed = True  # also if a full disk keeps the journal from saying so
        try:
            upkeep(self.bus, node, memo, stop, self.wake)
            failed = False
        except (OSError, MeshError) as error:
            logger.error("A landing or a commit in {} failed, and will be tried again: {}", node, error)
        finally:
            if failed or is_owed(self.bus, node):
                self.busy[node].is_unfinished = True
            (self._tried.add if failed else self._tried.discard)(memo or "")

    def close(self) -> None:
        """End every session, and wait until each is settled."""
        for job in self.busy.values():
            job.stop.set()
        for job in self.busy.values():
            job.done.wait(30)
        self.models.close()


def _order(bus: Bus, record: Record) -> tuple[int, int]:
    """Priority, then arrival; but a memo gains on newer ones as it waits, so that none starves."""
    waited = bus.totals.turns.get(record.node or "", 0) - record.turn
    return rank(record.priority) * _LEVEL - waited, record.first
