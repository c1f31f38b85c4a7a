"""What LiteLLM's map knows of a model: its price, its longest reply, its way of caching, and whether it sees."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from mesh_bus.config.agents import Price

# Not the rates for batches, priority or long-lived caches, which the bus never asks for.
_ABOVE = r"(?:_above_(\d+)k_tokens)?"
_FRESH = re.compile(f"input_cost_per_token{_ABOVE}")
_CACHED = re.compile(f"cache_read_input_token_cost{_ABOVE}")
_WRITTEN = re.compile(f"cache_creation_input_token_cost{_ABOVE}")
_OUTPUT = re.compile(f"output_cost_per_(?:reasoning_)?token{_ABOVE}")


class Tokens(NamedTuple):
    input: int = 0  # those that no cache had a part in
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0

    @classmethod
    def split(cls, sent: int, cache_read: int, cache_write: int, output: int) -> "Tokens":
        """From counts in which the input includes what the cache had a part in."""
        return cls(max(sent - cache_read - cache_write, 0), cache_read, cache_write, output)

    @property
    def sent(self) -> int:
        return self.input + self.cache_read + self.cache_write


class _Rates(NamedTuple):
    """USD per million, for each field of `Tokens`."""

    input: float
    cache_read: float
    cache_write: float
    output: float


@dataclass(frozen=True)
class Listing:
    provider: str
    name: str
    entry: Mapping[str, Any]  # empty for a model that is not in the map

    @property
    def max_output(self) -> int | None:
        return int(self.entry.get("max_output_tokens") or 0) or None

    @property
    def wants_cache_marks(self) -> bool:
        """Claude caches only what is marked. Others cache unasked, and take marks amiss."""
        if self.provider in ("bedrock", "vertex_ai"):
            return "claude" in self.name and bool(self.entry.get("supports_prompt_caching"))
        return self.provider == "anthropic" or (self.provider == "openrouter" and "claude" in self.name)

    @property
    def is_blind(self) -> bool:
        """A model that is not in the map may see, and is tried."""
        return bool(self.entry) and not self.entry.get("supports_vision")

    def ceiling(self, input_tokens: int, own: Price | None = None) -> Price | None:
        """The dearest rates that a request of this size can meet, whatever the cache does. `own` is the agent's."""
        rates = self._rates(input_tokens, own)
        return rates and Price(input=max(rates.input, rates.cache_read, rates.cache_write), output=rates.output)

    def cost(self, tokens: Tokens, largest_request: int, own: Price | None = None) -> float | None:
        """Dollars for some calls, at the rates for the largest of them."""
        rates = self._rates(largest_request, own)
        return rates and sum(count * rate for count, rate in zip(tokens, rates, strict=True)) / 1e6

    def _rates(self, input_tokens: int, own: Price | None) -> _Rates | None:
        fresh, read, write, output = (
            self._dearest(rate, input_tokens) for rate in (_FRESH, _CACHED, _WRITTEN, _OUTPUT)
        )
        if own is None:  # the map says 0 for much that it does not know
            return _Rates(fresh, read or fresh, write or fresh, output) if fresh or output else None

        def cache_rate(given: float | None, in_map: float) -> float:
            if given is not None:
                return given
            return own.input * in_map / fresh if in_map and fresh else own.input

        return _Rates(own.input, cache_rate(own.cache_read, read), cache_rate(own.cache_write, write), own.output)

    def _dearest(self, rate: re.Pattern[str], input_tokens: int) -> float:
        tiers = [tier for tier in self.entry.get("tiered_pricing", ()) if tier.get("range", [0])[0] <= input_tokens]
        rates = [
            float(value or 0)
            for table in (self.entry, *tiers, *self.entry.get("scheduled_pricing", ()))
            for name, value in table.items()
            if (found := rate.fullmatch(name)) and int(found[1] or 0) * 1000 <= input_tokens
        ]
        return round(max(rates, default=0.0) * 1e6, 9)


@lru_cache(maxsize=32)
def listed(provider: str, name: str) -> Listing:
    """From the map's own file: a mesh of vendor CLIs should not pay for LiteLLM's import to learn a price."""
    spec = find_spec("litellm")
    file = Path(spec.origin if spec and spec.origin else "").with_name("model_prices_and_context_window_backup.json")
    table = json.loads(file.read_bytes()) if file.is_file() else {}
    return Listing(provider, name, table.get(f"{provider}/{name}") or table.get(name) or {})
