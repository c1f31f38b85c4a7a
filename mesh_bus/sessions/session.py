"""One run of one agent on one memo in one node. To its agent, a session is the `Harness`."""

import json
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from mesh_bus.adapters import agents
from mesh_bus.adapters.contract import Cut, Failed, ToolSpec, Unavailable, Usage
from mesh_bus.adapters.models import Models
from mesh_bus.config.agents import Price
from mesh_bus.config.load import Config
from mesh_bus.errors import Refused
from mesh_bus.nodes.work import Work
from mesh_bus.sandbox.spawn import Result
from mesh_bus.sessions import gate, prompt
from mesh_bus.sessions.assignment import Assignment, Ending, Outcome
from mesh_bus.sessions.budget import Budget, MonthSpent, OverLimit
from mesh_bus.sessions.mailbox import Mailbox
from mesh_bus.sessions.secrets import scrub
from mesh_bus.sessions.tools import TOOLS
from mesh_bus.sessions.workplace import Workplace
from mesh_bus.text import decode

_GATE_TRIES = 2


class Session:
    def __init__(self, assignment: Assignment, budget: Budget, stop: threading.Event) -> None:
        config, node = assignment.config, assignment.node
        self.assignment, self.budget, self.stop = assignment, budget, stop
        self.limits = config.limits(node.name)
        self.deadline = time.monotonic() + self.limits.minutes_per_session * 60
        self.mailbox = Mailbox(assignment.folder, assignment.name, _room(config, node.name))
        self.mailbox.fill(assignment.text, assignment.unsent)
        self.place = Workplace.begin(config, node, assignment.session, assignment.work)
        self.instructions = self._scrub(prompt.instructions(config, node, self.place.view))
        self.request = self._scrub(prompt.request(assignment))
        self._tools = {tool.spec.name: tool for tool in TOOLS if tool.granted(self.place.policy)}
        self._ending: Ending | None = None
        self._acted = False
        self._tries = 0

    def work(self, models: Models) -> Outcome:
        self.note("prompt", agent=self.assignment.agent, instructions=self.instructions, request=self.request)
        try:
            agents.run(self.assignment.config.mesh.agents[self.assignment.agent], self, models)
        except (Unavailable, Failed, Cut) as error:
            self.end(self._ending_for(error))
        ending = self._ending or Ending("failed", "The agent left without finishing")
        self.note("end", ending=ending.kind, detail=ending.detail)
        return collect(self.assignment.config, self.mailbox, self.place, ending, acted=self._acted)

    def _ending_for(self, error: Unavailable | Failed | Cut) -> Ending:
        match error:
            case Unavailable():
                return Ending("deferred", str(error), unavailable=error)
            case MonthSpent():
                return Ending("limit" if self._acted else "deferred", str(error), needs_usd=error.needs_usd)
            case OverLimit():
                return Ending("limit", str(error))
            case Cut():
                return Ending("interrupted" if self._acted else "deferred", str(error))
        return Ending("failed", str(error))

    # The harness.

    @property
    def tools(self) -> Sequence[ToolSpec]:
        return [tool.spec for tool in self._tools.values()]

    @property
    def ended(self) -> bool:
        return self._ending is not None

    def check(self) -> None:
        if self.stop.is_set():
            raise Cut("The session was stopped")
        if time.monotonic() >= self.deadline:
            raise OverLimit(f"The session ran out of time (minutes_per_session is {self.limits.minutes_per_session:g})")

    def call(self, name: str, arguments: Mapping[str, Any]) -> str:
        self.check()
        self.note("call", tool=name, arguments=arguments)
        try:
            if name not in self._tools:
                raise Refused(f"There is no tool {name!r} here. Use one of: {', '.join(self._tools)}.")
            self._acted |= self._tools[name].acts
            result = self._tools[name](self, arguments)
        except Refused as error:
            result = f"Error: {error}"
        except (OSError, ValueError) as error:
            result = f"Error: {getattr(error, 'strerror', None) or error}. Mend the arguments, or try another way."
        result = self._scrub(result)
        self.note("result", tool=name, result=result)
        return result

    def claim_finished(self) -> str | None:
        assignment, output = self.assignment, ""
        faults = gate.memo_faults(assignment.original, assignment.text, self.mailbox.text()) + self.outgoing_faults()
        if not faults and (failure := gate.failed_check(self.place.policy.checks, self.run)):
            faults, output = [failure[0]], failure[1]
        self._tries += 1
        self.note("gate", faults=faults, output=output)
        if not faults:
            self.end(Ending("passed"))
        elif self._tries >= _GATE_TRIES:
            self.end(Ending("gate", f"The gate failed: {'; '.join(faults)}"))
        else:
            advice = "You have one more try: mend that, tick each finished action with tick_action, then call finish."
            return self._scrub(f"Not finished: {'; '.join(faults)}. {advice}\n{output}".rstrip())
        return None

    def reserve(self, input_tokens: int, output_tokens: int, price: Price | None) -> int:
        return self.budget.reserve(input_tokens, output_tokens, price, self.check)

    def spend(self, usage: Usage | None) -> None:
        self.budget.spend(usage)

    def acting(self) -> None:
        self._acted = True

    def note(self, kind: str, **fields: object) -> None:
        entry = {"time": datetime.now(UTC).isoformat(timespec="milliseconds"), "kind": kind, **fields}
        with (self.assignment.folder / "transcript.jsonl").open("a") as transcript:
            transcript.write(self._scrub(json.dumps(entry, default=str)) + "\n")

    # For the tools.

    def end(self, ending: Ending) -> None:
        self._ending = self._ending or ending

    def run(self, argv: Sequence[str]) -> Result:
        self._acted = True
        result = self.place.run(argv, self.deadline, self.stop)
        self.check()
        return result

    def edit_memo(self, edit: Callable[[str], str]) -> None:
        path, text = self.mailbox.find() or (f"memos/incoming/{self.assignment.name}", self.assignment.text)
        data = edit(text).encode()
        if len(data) > self.mailbox.limit:
            raise Refused("That would make the memo too long. Write shorter notes.")
        self.place.view.write(path, data)

    def outgoing_faults(self) -> list[str]:
        memos, skipped = self.mailbox.outgoing()
        faults = [f"in memos/outgoing/, {why}" for why in skipped]
        if len(memos) > self.limits.memos_per_session:
            faults.append(
                f"memos/outgoing/ has {len(memos)} memos and memos_per_session is {self.limits.memos_per_session}"
            )
        return faults

    def _scrub(self, text: str) -> str:
        return scrub(self.assignment.config.mesh, text)


def _room(config: Config, node: str) -> int:
    """How large the session's copy may be: it is UTF-8, which can take three times the bytes that were delivered."""
    return config.limits(node).memo_bytes * 3


def collect(config: Config, mailbox: Mailbox, place: Workplace, ending: Ending, *, acted: bool) -> Outcome:
    """Gather what a session left, once all its processes are dead."""
    changes, planted = place.leave()
    if planted:
        names = ", ".join(planted[:5])
        ending = Ending("protected", f"The session made protected files ({names}), now in {place.folder / 'protected'}")
    text = mailbox.text()
    outgoing = {name: _without_keys(config, data) for name, data in mailbox.outgoing()[0].items()}
    return Outcome(ending, acted, text and scrub(config.mesh, text), outgoing, changes)


def _without_keys(config: Config, data: bytes) -> bytes:
    text = decode(data) or ""
    return data if (clean := scrub(config.mesh, text)) == text else clean.encode()


def salvage(config: Config, node: str, session: str, name: str, ending: Ending) -> Outcome:
    """Gather what is left of a session that a crash cut off."""
    folder = config.home.session(session)
    work, known = Work.load(folder), config.registry.nodes.get(node)
    if work is None or known is None or not known.path.is_dir():
        return Outcome(ending, acted=True)
    mailbox = Mailbox(folder, name, _room(config, node))
    return collect(config, mailbox, Workplace(config, known, session, work), ending, acted=True)
