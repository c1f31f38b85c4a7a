"""Whether a node may start a session now. What a single memo needs before it may run is in standing.py."""

import fcntl
import hashlib
import os
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from mesh_bus import disk
from mesh_bus.adapters.contract import Unavailable
from mesh_bus.config.agents import Agent
from mesh_bus.config.home import Home
from mesh_bus.config.load import Config
from mesh_bus.config.registry import Node
from mesh_bus.delivery.bus import Bus
from mesh_bus.dispatch import outages
from mesh_bus.dispatch.allowance import spent_elsewhere
from mesh_bus.dispatch.aside import unfinished_git
from mesh_bus.journal.record import Record
from mesh_bus.sandbox.processes import operators_at_work
from mesh_bus.sessions.budget import month_left, month_reason, within


def node_around(config: Config, folder: Path) -> Node | None:
    around = (node for node in config.registry.nodes.values() if folder.is_relative_to(node.path))
    return max(around, key=lambda node: len(node.path.parts), default=None)


def _person_lock(home: Home, node: str) -> Path:
    return home.run / "desks" / f"in-{quote(node, safe='')}"


def person_at_work(home: Home, node: str) -> AbstractContextManager[None]:
    """Say that a person is at work in a node. It is the kernel's lock, so it outlives a daemon and never its holder."""
    home.make_run()
    _person_lock(home, node).mkdir(parents=True, exist_ok=True)
    return disk.locked(_person_lock(home, node), fcntl.LOCK_SH)


def _has_person(home: Home, node: str) -> bool:
    try:
        with disk.locked(_person_lock(home, node), fcntl.LOCK_EX | fcntl.LOCK_NB):
            return False
    except OSError as error:
        return isinstance(error, BlockingIOError)


class Leash:
    """Answers for one moment: make a new one for each transaction."""

    def __init__(self, bus: Bus) -> None:
        self.bus = bus

    @cached_property
    def _operators(self) -> dict[Path, str]:
        return operators_at_work()

    def operator_in(self, node: str) -> str | None:
        """What a person has open in a node: a vendor CLI, or any program by way of `mesh-bus work`."""
        if _has_person(self.bus.home, node):
            return "session"
        for folder, program in self._operators.items():
            if (around := node_around(self.bus.config, folder)) and around.name == node:
                return program
        return None

    def agent_for(self, node: str) -> str | None:
        return next((name for name in self.bus.config.policy(node).agent if name not in self.bus.totals.resting), None)

    def obstacle(self, node: str) -> str:
        """Why none of a node's memos can run, or nothing."""
        bus, scopes = self.bus, self.bus.config.scopes(node)
        if trouble := bus.trouble(node):
            return f"{trouble}."
        if unfinished := unfinished_git(bus, node):
            return unfinished
        today = bus.totals.sessions_today if bus.totals.day == bus.store.now()[:10] else {}
        for scope in scopes:
            if scope.sessions_per_day is not None and within(scope, today) >= scope.sessions_per_day:
                limit = f"sessions_per_day ({scope.sessions_per_day}) for {scope.label}"
                return f"{limit} is reached: wait for midnight UTC, or raise it in mesh.yaml."
            if scope.concurrent_sessions == 0:
                return f"concurrent_sessions is 0 for {scope.label}: raise it in mesh.yaml."
        return ""

    def agents_obstacle(self, node: str) -> str:
        """Why no agent can work in a node, or nothing. That does not stop a task which needs none."""
        bus = self.bus
        if not self.agent_for(node):
            return " ".join(bus.totals.resting[name]["reason"] for name in bus.config.policy(node).agent)
        left, scope = month_left(bus.store, bus.config.scopes(node))
        if node in bus.totals.needs_usd and left < bus.totals.needs_usd[node] and not self._is_free(node):
            return f"{month_reason(scope)}: wait for next month, or raise it in mesh.yaml."
        return ""

    def _is_free(self, node: str) -> bool:
        price = self.bus.config.mesh.agents[self.agent_for(node) or ""].price
        return price is not None and not (price.input or price.output)

    def has_room(self, node: str) -> bool:
        running = {session["node"]: 1 for session in self.bus.totals.running.values()}
        caps = ((scope, scope.concurrent_sessions) for scope in self.bus.config.scopes(node))
        return all(cap is None or within(scope, running) < cap for scope, cap in caps)

    def thread_is_full(self, record: Record, node: str) -> str:
        cap = self.bus.config.limits(node).sessions_per_thread
        thread = self.bus.ledger.thread(record.thread)
        if len(record.sessions) < record.extra_sessions:
            return ""
        if (used := sum(len(other.sessions) for other in thread)) < cap:
            return spent_elsewhere(thread, cap)
        return f"Its thread has had {used} sessions, and sessions_per_thread is {cap}"


def _setup(agent: Agent) -> str:
    """Changes when an agent's key or config does, and gives neither away."""
    names = [agent.api_key_env] if agent.api_key_env else sorted(n for n in os.environ if n.endswith("_API_KEY"))
    keys = [os.environ.get(name) for name in names]
    return hashlib.sha256(f"{agent.model_dump_json()} {keys}".encode()).hexdigest()[:6]


def rest(bus: Bus, name: str, agent: Agent, fault: Unavailable, problem: str) -> None:
    """Take an agent out of use, with one alert however many sessions met the same fault."""
    if name not in bus.totals.resting:
        outage = None if fault.seconds is None else outages.lengthened(bus, name, fault.seconds)
        until = outage["until"] if outage else None
        then = "paused until that is mended, or `mesh-bus resume`" if until is None else "resting, and will be retried"
        reason = f"{problem.rstrip('.')}; agent {name} is {then}."
        bus.store.record("agent_resting", agent=name, reason=reason, until=until, setup=_setup(agent), outage=outage)


def wake_agents(bus: Bus) -> None:
    for name, resting in list(bus.totals.resting.items()):
        agent = bus.config.mesh.agents.get(name)
        rested = resting["until"] is not None and resting["until"] <= bus.store.clock()
        if rested or agent is None or _setup(agent) != resting["setup"]:
            bus.store.record("agent_back", agent=name)
