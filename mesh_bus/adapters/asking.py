"""Getting one reply from a model: every try is reserved first and settled after, whatever becomes of it."""

import time

from mesh_bus.adapters.catalog import Listing
from mesh_bus.adapters.contract import Harness, Usage
from mesh_bus.adapters.faults import Backoff, Fault, Kind, verdict
from mesh_bus.adapters.history import History
from mesh_bus.adapters.lines import Json, encode
from mesh_bus.adapters.models import Models
from mesh_bus.config.agents import Agent

REFUSED = Usage(0, 0.0)


def ask(agent: Agent, harness: Harness, models: Models, history: History) -> tuple[Json, Usage]:
    backoff = Backoff()
    while True:  # ends, since the history can shrink only so often and the backoff has only so many pauses
        harness.check()
        try:
            return _try(agent, harness, models, history)
        except Fault as fault:
            harness.check()  # a call that was stopped is no fault of the provider's
            harness.note("fault", problem=str(fault))
            if fault.kind is Kind.CONTEXT and history.shrink():
                continue
            pause = backoff.pause(fault, time.monotonic())
            if pause is None:
                raise verdict(fault, agent.model, agent.api_key_env) from None
            harness.stop.wait(min(pause, harness.deadline - time.monotonic()))


def _try(agent: Agent, harness: Harness, models: Models, history: History) -> tuple[Json, Usage]:
    listing = models.describe(agent, harness.deadline, harness.stop)
    request = history.request(listing.wants_cache_marks)
    wanted = min(agent.max_tokens, listing.max_output or agent.max_tokens)
    allowed = harness.reserve(history.most_tokens, wanted, agent.price or listing.ceiling(history.most_tokens))
    usage: Usage | None = None
    try:
        sampling = {} if agent.temperature is None else {"temperature": agent.temperature}
        response = models.complete(
            agent, {**request, **sampling, "max_tokens": allowed}, harness.deadline, harness.stop
        )
        usage = _meter(agent, listing, history, response, allowed)
        return response, usage
    except Fault as fault:
        usage = None if fault.cut_off else REFUSED
        raise
    finally:
        harness.spend(usage)


def _meter(agent: Agent, listing: Listing, history: History, response: Json, allowed: int) -> Usage:
    """LiteLLM reports missing counts as 0. They are estimated, from above, or no cap would ever trip."""
    counts = response.get("usage") or {}
    read, written = (max(counts.get(name) or 0, 0) for name in ("prompt_tokens", "completion_tokens"))
    counted = bool(read and written)
    read = read or history.most_tokens
    written = written or min(len(encode(response.get("choices"))), allowed)
    history.measured(read + written)
    price = agent.price or listing.ceiling(read)
    # LiteLLM's own figure knows about cache reads, and OpenRouter's comes from OpenRouter.
    if counted and not agent.price and (price or listing.provider == "openrouter") and (response["usd"] or 0) > 0:
        return Usage(read + written, response["usd"])
    return Usage(read + written, None if price is None else (read * price.input + written * price.output) / 1e6)
