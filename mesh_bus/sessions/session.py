"""One run of one agent on one memo in one node. To its agent, a session is the `Harness`."""

import json
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from datetime import UTC, date, datetime
from typing import Any

from mesh_bus.adapters import agents
from mesh_bus.adapters.contract import Cut, Failed, ToolSpec, Unavailable, Usage
from mesh_bus.adapters.models import Models
from mesh_bus.config.agents import Price
from mesh_bus.errors import Refused
from mesh_bus.memos.actions import add_notes, tick_all
from mesh_bus.nodes.progress import bring_up_to_date
from mesh_bus.sandbox.spawn import Result
from mesh_bus.sandbox.view import read_inside
from mesh_bus.sessions import drafts, gate, guarded, prompt, tasks
from mesh_bus.sessions.assignment import Assignment, Ending, Outcome
from mesh_bus.sessions.budget import Budget, MonthSpent, OverLimit
from mesh_bus.sessions.leftovers import collect, mailbox_of
from mesh_bus.sessions.outside import Outside
from mesh_bus.sessions.secrets import scrub
from mesh_bus.sessions.tools import DRAFTING, TOOLS
from mesh_bus.sessions.workplace import Workplace

_STATE_BYTES = 64_000_000


class Session:
    def __init__(self, assignment: Assignment, budget: Budget, stop: threading.Event) -> None:
        config, node = assignment.config, assignment.node
        self.assignment, self.budget, self.stop = assignment, budget, stop
        self.limits = config.limits(node.name)
        self.deadline = time.monotonic() + self.limits.minutes_per_session * 60
        self.drafting = assignment.type == drafts.TYPE and not assignment.approved_draft
        self.drafted: dict[str, bytes] = {}
        self.handover = list(assignment.handover)
        self.mailbox = mailbox_of(config, node.name, assignment.session, assignment.name)
        self.mailbox.fill(assignment.text, assignment.unsent)
        self.place = Workplace.begin(config, node, assignment.session, assignment.work, read_only=self.drafting)
        self.outside = Outside(config, node.name, assignment.session, stop, self.deadline)
        self.instructions = self.request = ""
        table = DRAFTING if self.drafting else TOOLS
        self._tools = {tool.spec.name: tool for tool in table if tool.granted(self.place.policy)}
        self._ending: Ending | None = None
        self._acted = False
        self._tries_left = 2

    def work(self, models: Models) -> Outcome:
        state = read_inside(self.assignment.node.path, "STATE.md", _STATE_BYTES)
        try:
            with closing(self.outside):
                self._work(models)
        except (Unavailable, Failed, Cut) as error:
            self.end(self._ending_for(error))
        ending = self._ending or Ending("failed", "The agent left without finishing")
        if ending.kind == "waiting" and (faults := gate.outgoing_faults(self)):  # its process may have written on
            ending = Ending("gate", f"Nothing was sent: {'; '.join(faults[:5])}")
        self.note("end", ending=ending.kind, detail=ending.detail)
        if ending.kind == "passed":
            self._update_state(state)
        return collect(
            self.assignment.config, self.mailbox, self.place, ending, self.assignment.text, acted=self._acted
        )

    def _work(self, models: Models) -> None:
        assignment, config = self.assignment, self.assignment.config
        ran = guarded.run_approved(self, assignment.approved_call) if assignment.approved_call else None
        if assignment.approved_draft:
            self._put_draft_in_place()
        elif assignment.task and (assignment.task[0].run or assignment.task[0].tool):
            tasks.run(self, *assignment.task, ran)
        else:
            commands = () if self.drafting else self.place.policy.prepare
            prepared = [(command, self.place.run(command, self.deadline, self.stop)) for command in commands]
            for problem in () if self.drafting else self.outside.problems:
                assignment.journal("tool_unavailable", problem=self.scrub(problem))
            rules = drafts.INSTRUCTIONS.format(node=assignment.node.name) if self.drafting else ""
            self.instructions = self.scrub(rules or prompt.instructions(config, assignment.node, self.place.view))
            self.request = self.scrub(prompt.request(assignment, self.handover, prepared, bare=self.drafting))
            self.note("prompt", agent=assignment.agent, instructions=self.instructions, request=self.request)
            agents.run(config.mesh.agents[assignment.agent], self, models)

    def _put_draft_in_place(self) -> None:
        self.acting()
        try:
            drafts.put_in_place(self.place.view, self.assignment.approved_draft)
        except Refused as error:
            raise Failed(str(error)) from None
        self.edit_memo(lambda text: add_notes(text, "The operator approved the draft, and it is in place."))
        self.end(Ending("passed"))

    def _update_state(self, before: bytes | None) -> None:
        assignment = self.assignment
        bring_up_to_date(
            self.place.view,
            before=before,
            subject=self.scrub(assignment.subject),
            notes=self.scrub(gate.new_notes(assignment.text, self.mailbox.text() or "")),
            agent=assignment.agent,
            today=date.fromtimestamp(self.budget.store.clock()),
        )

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
        return [*(tool.spec for tool in self._tools.values()), *(() if self.drafting else self.outside.specs)]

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
            result = self._call(name, arguments)
        except Refused as error:
            result = f"Error: {error}"
        except (OSError, ValueError) as error:
            result = f"Error: {getattr(error, 'strerror', None) or error}. Mend the arguments, or try another way."
        result = self.scrub(result)
        self.note("result", tool=name, result=result)
        return result

    def _call(self, name: str, arguments: Mapping[str, Any]) -> str:
        if self.ended:
            raise Refused("The session is over. Stop now.")
        if tool := self._tools.get(name):
            self._acted |= tool.acts
            return tool(self, arguments)
        if self.drafting or not self.outside.tier(name):
            raise Refused(f"There is no tool {name!r} here. Use one of: {', '.join(t.name for t in self.tools)}.")
        ran = guarded.call(self, name, arguments)
        return guarded.told(ran) if ran else "The operator has to confirm this. The session is over, and resumes later."

    def claim_finished(self) -> str | None:
        verdict = gate.judge(self)
        self._tries_left -= 1
        self.note("gate", faults=verdict.faults, output=verdict.output)
        faults = "; ".join(verdict.faults)
        if not faults:
            self.end(verdict.ending)
        elif self._tries_left <= 0:
            self.end(Ending("gate", f"The gate failed: {faults}"))
        else:
            advice = "You have one more try: mend that, then call the tool finish with your notes."
            return self.scrub(f"Not finished: {faults}. {advice}\n{verdict.output}".rstrip())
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
            transcript.write(self.scrub(json.dumps(entry, default=str)) + "\n")

    # For tools, tasks and the gate.

    def end(self, ending: Ending) -> None:
        self._ending = self._ending or ending

    def run(self, argv: Sequence[str]) -> Result:
        self.acting()
        result = self.place.run(argv, self.deadline, self.stop)
        self.check()
        return result

    def edit_memo(self, edit: Callable[[str], str]) -> None:
        path, text = self.mailbox.find() or (f"memos/incoming/{self.assignment.name}", self.assignment.text)
        data = edit(text).encode(errors="replace")
        if len(data) > self.mailbox.limit:
            raise Refused("That would make the memo too long. Write shorter notes.")
        self.place.view.write(path, data)

    def finish_for_agent(self, notes: str) -> None:
        """Go to the gate for a program that has done the whole memo, and could make nothing of a second try."""
        self.edit_memo(lambda text: add_notes(tick_all(text), notes))
        self._tries_left = 1
        self.claim_finished()

    def scrub(self, text: str) -> str:
        return scrub(self.assignment.config.mesh, text)
