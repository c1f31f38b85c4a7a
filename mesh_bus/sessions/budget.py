"""Caps on turns, tokens and money. The most that a call can cost is journalled before the call is made."""

import time
from collections.abc import Callable, Mapping

from mesh_bus.adapters.contract import Cut, Usage
from mesh_bus.audit.store import Store
from mesh_bus.config.agents import Price
from mesh_bus.config.load import Config, Scope

_SHORTEST_REPLY = 256  # tokens; a call with room for less is not worth its input


class OverLimit(Cut):
    """One of the session's own limits is reached."""


class MonthSpent(OverLimit):
    def __init__(self, reason: str, needs_usd: float) -> None:
        super().__init__(reason)
        self.needs_usd = needs_usd


def within(scope: Scope, by_node: Mapping[str, float]) -> float:
    return sum(amount for node, amount in by_node.items() if scope.nodes is None or node in scope.nodes)


def month_left(store: Store, scopes: list[Scope], *, less_reserved: bool = False) -> tuple[float, Scope]:
    """The dollars left this month under the tightest cap that applies, and whose cap that is."""
    totals = store.ledger.totals
    used = {node: spend["usd"] for node, spend in totals.spend.get(store.now()[:7], {}).items()}
    for session in totals.running.values() if less_reserved else ():
        used[session["node"]] = used.get(session["node"], 0) + session["reserved_usd"]
    left = [(scope.usd_per_month - within(scope, used), scope) for scope in scopes if scope.usd_per_month is not None]
    return min(left, key=lambda pair: pair[0])


def month_reason(scope: Scope) -> str:
    return f"usd_per_month (${scope.usd_per_month:g}) for {scope.label} leaves too little for another call"


class Budget:
    """One session's account. The config is asked anew for each call, so that a lowered cap bites at once."""

    def __init__(self, store: Store, config: Callable[[], Config], session: str, node: str) -> None:
        self.store, self.config, self.session, self.node = store, config, session, node
        self.turns = self.tokens = 0
        self.usd = 0.0
        self._reserved = Usage(0, 0)

    def reserve(self, input_tokens: int, output_tokens: int, price: Price | None, check: Callable[[], None]) -> int:
        while True:
            with self.store.transaction():
                check()
                output = self._affordable(input_tokens, output_tokens, price)
                usd = None if price is None else (input_tokens * price.input + output * price.output) / 1e6
                left, _ = month_left(self.store, self.config().scopes(self.node), less_reserved=True)
                if not usd or usd <= left + 1e-12:
                    self._reserved = Usage(input_tokens + output, usd)
                    self._record("reserved", self._reserved)
                    return output
            time.sleep(0.05)  # other sessions' calls hold the rest, and most of that will come back

    def _affordable(self, input_tokens: int, output_tokens: int, price: Price | None) -> int:
        limits = self.config().limits(self.node)
        least = min(output_tokens, _SHORTEST_REPLY)
        if self.turns >= limits.turns_per_session:
            raise OverLimit(f"The session reached turns_per_session ({limits.turns_per_session})")
        output = min(output_tokens, limits.tokens_per_session - self.tokens - input_tokens)
        if output < least:
            raise OverLimit(f"The next call could pass tokens_per_session ({limits.tokens_per_session:,})")
        month, scope = month_left(self.store, self.config().scopes(self.node))
        if price is None:
            if month <= 0:  # unpriced is not free
                raise MonthSpent(month_reason(scope), 1e-9)
            return output
        reading = input_tokens * price.input / 1e6
        needs = reading + least * price.output / 1e6
        if needs > limits.usd_per_session - self.usd:
            raise OverLimit(f"The next call could pass usd_per_session (${limits.usd_per_session:g})")
        if needs > max(month, 0):
            raise MonthSpent(month_reason(scope), needs)
        room = min(month, limits.usd_per_session - self.usd) - reading
        return min(output, int(room * 1e6 / price.output)) if price.output else output

    def spend(self, usage: Usage | None) -> None:
        usage = usage or self._reserved
        self.turns += bool(usage.tokens)
        self.tokens += usage.tokens
        self.usd += usage.usd or 0
        with self.store.transaction():
            self._record("spent", usage)

    def _record(self, event: str, usage: Usage) -> None:
        memo = self.store.ledger.totals.running[self.session]["memo"]
        self.store.record(event, memo, self.node, session=self.session, usd=usage.usd, tokens=usage.tokens)
