"""Following one run of a vendor CLI: what it has used, and whether that has reached its allowance."""

import json
from contextlib import suppress
from pathlib import Path

from mesh_bus.adapters import catalog
from mesh_bus.adapters.catalog import Tokens
from mesh_bus.adapters.contract import Allowance, Harness, Usage
from mesh_bus.adapters.events import Format, Reader, Report
from mesh_bus.config.agents import Agent
from mesh_bus.sandbox.nofollow import read_from
from mesh_bus.sandbox.streams import LONGEST_LINE, Lines


class Meter:
    def __init__(self, agent: Agent, harness: Harness, form: Format, state: Path, allowance: Allowance) -> None:
        self.report = Report(model=agent.model)
        self._agent, self._harness, self._form, self._state, self._allowance = agent, harness, form, state, allowance
        self._logs: dict[Path, tuple[int, Lines]] = {}
        self._turns, self._tokens, self._usd = 0, Tokens(), 0.0  # as journalled so far

    def hear(self, line: bytes) -> None:
        self._take(line, self._form.stream)
        if self.report.acted:
            self._harness.acting()
        while self.report.ran:
            self._harness.ran(*self.report.ran.pop(0))

    def _take(self, line: bytes, reader: Reader) -> None:
        try:
            event = json.loads(line)
            if reader(event, self.report):
                self._harness.note("cli", event=event)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            if reader is self._form.stream and line.strip():  # a warning, or an event of a version that is new to us
                self._harness.note("cli", text=line.decode(errors="replace"))

    def update(self) -> None:
        """Journal what has been used since the last time."""
        self._read_logs()
        report, before = self.report, self._tokens
        tokens = Tokens(*map(sum, zip(Tokens(), *report.replies.values(), strict=True)))
        tokens = max(tokens, report.total or tokens, before, key=sum)
        cost = self._cost(tokens)
        turns, usd = len(report.replies), max(cost or 0, self._usd)
        if (turns, sum(tokens), usd) == (self._turns, sum(before), self._usd):
            return
        more = sum(tokens) - sum(before)
        sent = min(max(tokens.sent - before.sent, 0), more)  # its final total may divide the tokens otherwise
        cached = min(max(tokens.cache_read - before.cache_read, 0), sent)
        usage, new_turns = Usage(more, None if cost is None else usd - self._usd, sent, cached), turns - self._turns
        self._turns, self._tokens, self._usd = turns, tokens, usd
        self._harness.budget.draw(usage, new_turns)

    def close(self) -> None:
        self.update()
        if self.report.acted and not sum(self._tokens):
            # It worked and told nothing that can be read. Taking that for free would switch every cap off.
            self._harness.budget.draw(Usage(self._allowance.tokens, self._allowance.usd), 1)

    def reached(self) -> str:
        """Which cap the run has reached, if any. Its last allowed reply may still have its tools run."""
        if self._turns > self._allowance.turns:
            return "turns"
        return self._harness.budget.reached() or self.report.limit

    def _cost(self, tokens: Tokens) -> float | None:
        if not sum(tokens):
            return 0.0
        own = self._agent.price
        if self.report.usd and not own:
            return self.report.usd
        largest = max((reply.sent for reply in self.report.replies.values()), default=0)
        return catalog.listed(self._form.provider, self.report.model).cost(tokens, largest, own)

    def _read_logs(self) -> None:
        if not (reader := self._form.log):
            return
        with suppress(OSError):  # the agent can write here, so anything may be in the way
            for file in self._state.glob(self._form.log_files):
                offset, lines = self._logs.get(file) or (0, Lines(lambda line: self._take(line, reader)))
                data = read_from(self._state, file.relative_to(self._state).parts, offset, LONGEST_LINE)
                self._logs[file] = offset + len(data), lines
                lines.add(data)
