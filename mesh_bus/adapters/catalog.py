"""What LiteLLM's map knows of a model: its price, its longest reply and its way of caching."""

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
_INPUT = re.compile(f"(?:input_cost_per_token|cache_creation_input_token_cost){_ABOVE}")
_FRESH = re.compile(f"input_cost_per_token{_ABOVE}")
_CACHED = re.compile(f"cache_read_input_token_cost{_ABOVE}")
_OUTPUT = re.compile(f"output_cost_per_(?:reasoning_)?token{_ABOVE}")


class Tokens(NamedTuple):
    input: int = 0  # those that no cache had a part in
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0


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

    def ceiling(self, input_tokens: int) -> Price | None:
        """The dearest rates that a request of this size can meet. The map says 0 for much that it does not know."""
        price = Price(input=self._dearest(_INPUT, input_tokens), output=self._dearest(_OUTPUT, input_tokens))
        return price if price.input or price.output else None

    def cost(self, tokens: Tokens, largest_request: int) -> float | None:
        """Dollars for what a vendor CLI has used, at the rates for its largest request."""
        if not (price := self.ceiling(largest_request)):
            return None
        fresh, cached = (self._dearest(rate, largest_request) or price.input for rate in (_FRESH, _CACHED))
        rates = (fresh, cached, price.input, price.output)
        return sum(count * rate for count, rate in zip(tokens, rates, strict=True)) / 1e6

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
