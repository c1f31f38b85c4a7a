"""One run of one agent on one memo in one node. To its agent, a session is the `Harness`."""

import json
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from mesh_bus.adapters import agents
from mesh_bus.adapters.contract import Cut, Failed, ToolSpec, Unavailable, Usage
from mesh_bus.adapters.models import Models
from mesh_bus.changes import origins
from mesh_bus.changes.merging import catch_up
from mesh_bus.config.agents import Price
from mesh_bus.errors import Refused
from mesh_bus.memos.actions import add_notes, inert, tick_all
from mesh_bus.sandbox.spawn import Result
from mesh_bus.sessions import clashes, file_tools, gate, guarded, prompt, rule_changes, tasks
from mesh_bus.sessions.assignment import Assignment, Ending, Outcome
from mesh_bus.sessions.budget import Budget, MonthSpent, OverLimit
from mesh_bus.sessions.granted_tools import GrantedTools
from mesh_bus.sessions.leftovers import collect, mailbox_of, put_aside
from mesh_bus.sessions.secrets import NodeSecrets, scrub
from mesh_bus.sessions.tools import RULE_TOOLS, TOOLS
from mesh_bus.sessions.workplace import Workplace, open_change
from mesh_bus.text import some


class Session:
    def __init__(self, assignment: Assignment, budget: Budget, stop: threading.Event) -> None:
        config, node = assignment.config, assignment.node
        self.assignment, self.budget, self.stop = assignment, budget, stop
        self.limits = config.limits(node.name)
        self.deadline = time.monotonic() + self.limits.minutes_per_session * 60
        self.writes_rules = assignment.type == rule_changes.TYPE
        self.handover = list(assignment.handover)
        self.mailbox = mailbox_of(config, node.name, assignment.session, assignment.name)
        self.mailbox.fill(assignment.text, assignment.unsent)
        change = open_change(config, node, config.home.change(assignment.memo))
        if assignment.branch is not None:
            change.facts.branch = assignment.branch
        # A task is run whole each time, so on top of its earlier run it would do its work twice.
        self._task = (
            assignment.task if assignment.task and (assignment.task[0].run or assignment.task[0].tool) else None
        )
        self.place = Workplace(
            config,
            node,
            assignment.session,
            change,
            writes_rules=self.writes_rules,
            anew=bool(self._task and not self._task[0].idempotent),
        )
        self.secrets = NodeSecrets(change, self.place.workspace.start.facts)
        self.partly_read: dict[str, file_tools.Pages] = {}
        self.granted_tools = GrantedTools(config, node.name, assignment.session, stop, self.deadline, self.place)
        self.instructions = self.request = ""
        table = RULE_TOOLS if self.writes_rules else TOOLS
        self._tools = {tool.spec.name: tool for tool in table if tool.granted(self.place.policy)}
        self._ending: Ending | None = None
        self._acted = False
        self._tries_left = 2
        self._clashed = False
        self._last_notes = ""

    def work(self, models: Models) -> Outcome:
        try:
            with closing(self.granted_tools):
                self._work(models)
        except (Unavailable, Failed, Cut) as error:
            self.end(self._ending_for(error))
        ending = self._ending or Ending("failed", "The agent left without finishing")
        if ending.kind == "waiting" and (faults := gate.outgoing_faults(self)):  # its process may have written on
            ending = Ending("gate", f"Nothing was sent: {'; '.join(faults[:5])}")
        self.note("end", ending=ending.kind, detail=ending.detail)
        aside = put_aside(self.place.workspace, self.mailbox, self.secrets)
        outcome = collect(
            self.assignment.config, self.mailbox, self.secrets, ending, self.assignment.text, acted=self._acted
        )
        return replace(outcome, aside=aside)

    def _work(self, models: Models) -> None:
        assignment, config = self.assignment, self.assignment.config
        if self.place.change:
            origins.trace(self.place.change)
            self.catch_up()
        unsettled = dict(self.place.change.facts.clashes)
        ran = guarded.run_approved(self, assignment.approved_call) if assignment.approved_call else None
        if self._task:
            tasks.run(self, *self._task, ran)
        else:
            commands = () if self.writes_rules else self.place.policy.prepare
            prepared = [(command, self.place.run(command, self.deadline, self.stop)) for command in commands]
            if unsettled:  # only the agent settles a clash, once it has been told
                self.place.workspace.settle()
                self.place.change.facts.clashes = unsettled
            for problem in () if self.writes_rules else self.granted_tools.problems:
                assignment.journal("tool_unavailable", problem=self.hide(problem))
            rules = rule_changes.INSTRUCTIONS.format(node=assignment.node.name) if self.writes_rules else ""
            self.instructions = self.scrub(rules or prompt.instructions(config, assignment.node, self.place.view))
            handover = [*self.handover, *filter(None, [clashes.told(self.place.change)])]
            self.request = self.scrub(prompt.request(assignment, handover, prepared, bare=self.writes_rules))
            self.note("prompt", agent=assignment.agent, instructions=self.instructions, request=self.request)
            agents.run(config.mesh.agents[assignment.agent], self, models)

    def catch_up(self) -> None:
        """Merge what the operator has done meanwhile into the change."""
        for path in catch_up(self.place.change):
            self.place.workspace.start.saw(path)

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
        return [*(tool.spec for tool in self._tools.values()), *(() if self.writes_rules else self.granted_tools.specs)]

    @property
    def ended(self) -> bool:
        return self._ending is not None

    def check(self) -> None:
        if self.stop.is_set():
            raise Cut("The session was stopped")
        if time.monotonic() >= self.deadline:
            raise OverLimit(f"The session ran out of time (minutes_per_session is {self.limits.minutes_per_session:g})")
        if self.place.workspace.too_large:
            raise OverLimit(f"The session's change grew past change_mb ({self.limits.change_mb:g})")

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
        if self.writes_rules or not self.granted_tools.tier(name):
            raise Refused(f"There is no tool {name!r} here. Use one of: {', '.join(t.name for t in self.tools)}.")
        ran = guarded.call(self, name, arguments)
        return guarded.told(ran) if ran else "The operator has to confirm this. The session is over, and resumes later."

    def claim_finished(self) -> str | None:
        verdict = gate.judge(self)
        # The first clash is no fault of the agent's, and costs it no try.
        self._tries_left = 1 if verdict.clash and not self._clashed else self._tries_left - 1
        self._clashed |= verdict.clash
        self.note("gate", faults=verdict.faults, output=verdict.output)
        faults = "; ".join(verdict.faults)
        if not faults:
            self.end(Ending("passed"))
        elif verdict.clash and self._tries_left <= 0:
            self.end(self._clash_ending())
        elif self._tries_left <= 0:
            self.end(Ending("gate", f"The gate failed: {faults}"))
        else:
            advice = "You have one more try: mend that, then call the tool finish with your notes."
            return self.scrub(f"Not finished: {faults}. {advice}\n{verdict.output}".rstrip())
        return None

    def _clash_ending(self) -> Ending:
        """Once the operator has been told and has approved, the memo may finish without those edits."""
        facts = self.place.change.facts
        facts.clashes = {path: clash._replace(blocks=False) for path, clash in facts.clashes.items()}
        why = f"Nothing has landed: its edits clash with yours in {some(sorted(facts.clashes))}"
        return Ending("clash", f"{why}. After an approval your version stays, unless the agent then edits it")

    def reserve(self, input_tokens: int, output_tokens: int, price: Price | None) -> int:
        return self.budget.reserve(input_tokens, output_tokens, price, self.check)

    def spend(self, usage: Usage | None) -> None:
        self.budget.spend(usage)

    def acting(self) -> None:
        self._acted = True

    def note(self, kind: str, **fields: object) -> None:
        entry = {"time": datetime.now(UTC).isoformat(timespec="milliseconds"), "kind": kind, **fields}
        with (self.assignment.folder / "transcript.jsonl").open("a") as transcript:
            transcript.write(self.hide(json.dumps(entry, default=str)) + "\n")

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

    def add_notes(self, notes: str) -> None:
        """In place of those of a `finish` that did not pass."""

        def edit(text: str) -> str:
            if self._last_notes and text.endswith(self._last_notes):
                text = text.removesuffix(self._last_notes)
            return add_notes(text, self.hide(notes))

        self.edit_memo(edit)
        self._last_notes = f"\n{inert(self.hide(notes))}\n"

    def finish_for_agent(self, notes: str) -> None:
        """Go to the gate for a program that has done the whole memo, and could make nothing of a second try."""
        self.edit_memo(lambda text: add_notes(tick_all(text), notes))
        self._tries_left, self._clashed = 1, True
        self.claim_finished()

    def hide(self, text: str) -> str:
        """For what is recorded."""
        return self.secrets.hide(self.scrub(text))

    def scrub(self, text: str) -> str:
        """For what the agent is shown."""
        return scrub(self.assignment.config.mesh, text)
