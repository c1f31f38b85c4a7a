"""Caps on turns, tokens and money. The most that a call can cost is journalled before the call is made."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from mesh_bus.adapters.contract import Allowance, Cut, Usage
from mesh_bus.config.agents import Price
from mesh_bus.config.load import Config, Scope
from mesh_bus.journal import events
from mesh_bus.journal.store import Store

_SHORTEST_REPLY = 256  # tokens; a call with room for less is not worth its input
_LEAST_LEASE = 0.01  # dollars; a vendor CLI's first request alone costs more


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
        self._leased: float | None = None  # the dollars that a running CLI has left; None for one that is free

    def reserve(self, input_tokens: int, output_tokens: int, price: Price | None, check: Callable[[], None]) -> int:
        while True:
            with self.store.transaction():
                check()
                output = self._affordable(input_tokens, output_tokens, price)
                usd = None if price is None else (input_tokens * price.input + output * price.output) / 1e6
                left, _ = month_left(self.store, self.config().scopes(self.node), less_reserved=True)
                if not usd or usd <= left + 1e-12:
                    self._reserved = Usage(input_tokens + output, usd)
                    self._record(events.Reserved, self._reserved)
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
            self._record(events.Spent, usage)

    @contextmanager
    def lease(self, price: Price | None, check: Callable[[], None]) -> Iterator[Allowance]:
        """A vendor CLI asks nobody before a call, so all that it may spend is set aside before it starts."""
        free = price is not None and not (price.input or price.output)
        while not (allowance := self._try_lease(free)):
            try:
                check()
            except OverLimit as error:  # the time went on waiting, which is no fault of the memo's
                raise Cut(f"{error} while other sessions held the rest of the month's money") from None
            time.sleep(0.1)
        try:
            yield allowance
        finally:
            with self.store.transaction():
                if self._leased is not None:
                    self._record(events.Reserved, Usage(0, 0))
            self._leased = None

    def _try_lease(self, free: bool) -> Allowance | None:
        with self.store.transaction():
            limits, scopes = self.config().limits(self.node), self.config().scopes(self.node)
            turns, tokens = limits.turns_per_session - self.turns, limits.tokens_per_session - self.tokens
            if min(turns, tokens) <= 0:
                raise self.refusal("turns" if turns <= 0 else "tokens")
            if free:
                return Allowance(turns, tokens, 0.0)
            month, scope = month_left(self.store, scopes)
            if limits.usd_per_session <= self.usd:
                raise self.refusal("usd")
            if month < (least := min(_LEAST_LEASE, limits.usd_per_session - self.usd)):
                raise MonthSpent(month_reason(scope), least)
            usd = min(month, limits.usd_per_session - self.usd)
            if usd > month_left(self.store, scopes, less_reserved=True)[0] + 1e-9:
                return None
            self._leased = usd
            self._record(
                events.Reserved, Usage(0, usd)
            )  # no tokens: each reply is journalled, so a crash owes nothing more
            return Allowance(turns, tokens, usd)

    def draw(self, usage: Usage, turns: int) -> None:
        self.turns += turns
        self.tokens += usage.tokens
        self.usd += usage.usd or 0
        with self.store.transaction():
            self._record(events.Spent, usage)
            if self._leased is not None:
                self._leased = max(self._leased - (usage.usd or 0), 0)
                self._record(events.Reserved, Usage(0, self._leased))

    def reached(self) -> str:
        config = self.config()
        if self.tokens >= config.limits(self.node).tokens_per_session:
            return "tokens"
        if self._leased is None:
            return ""
        with self.store.lock:
            month, _ = month_left(self.store, config.scopes(self.node))
        return "usd" if min(self._leased, month, config.limits(self.node).usd_per_session - self.usd) <= 1e-9 else ""

    def refusal(self, cap: str) -> OverLimit:
        limits = self.config().limits(self.node)
        if cap != "usd":
            return OverLimit(f"The session reached {cap}_per_session ({getattr(limits, f'{cap}_per_session'):,})")
        with self.store.lock:
            month, scope = month_left(self.store, self.config().scopes(self.node))
        if month < limits.usd_per_session - self.usd:
            return MonthSpent(month_reason(scope), _LEAST_LEASE)
        return OverLimit(f"The session reached usd_per_session (${limits.usd_per_session:g})")

    def _record(self, kind: type[events.WithUsage], usage: Usage) -> None:
        memo = self.store.ledger.totals.running[self.session]["memo"]
        self.store.record(kind(session=self.session, usd=usage.usd, tokens=usage.tokens), memo, self.node)
