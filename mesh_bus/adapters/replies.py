"""A model's reply, mended so that any provider will take it back as history."""

import json
import re
import uuid
from dataclasses import dataclass

from mesh_bus.adapters.lines import Json, encode
from mesh_bus.text import one_line

# Providers reject or misread a later turn unless their signed reasoning comes back untouched.
_REASONING = ("thinking_blocks", "reasoning_content", "reasoning_items")
_CUT = "Not run: your reply reached its length limit within this call. Do the work in smaller pieces."


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: Json
    problem: str | None  # why it cannot be run, in words for the model


@dataclass(frozen=True)
class Reply:
    text: str
    calls: list[ToolCall]
    finish: str  # stop, tool_calls, length, content_filter and so on; "empty" if there was no choice at all
    message: Json  # for the history


def read_reply(response: Json, used_ids: set[str]) -> Reply:
    choice = (response.get("choices") or [{"finish_reason": "empty"}])[0]
    given, finish = choice.get("message") or {}, choice.get("finish_reason") or "stop"
    text = str(given.get("content") or "").strip()
    raw_calls = given.get("tool_calls") or []
    calls = [_read_call(raw, used_ids, cut=finish == "length" and raw is raw_calls[-1]) for raw in raw_calls]
    # Anthropic and Gemini refuse a turn with nothing in it.
    message = {"role": "assistant", "content": text or (None if calls else "(no reply)"), **_reasoning(given)}
    if calls:
        message["tool_calls"] = [_for_history(call, raw) for call, raw in zip(calls, raw_calls, strict=True)]
    return Reply(text, calls, finish, message)


def _reasoning(given: Json) -> Json:
    kept = {name: given[name] for name in _REASONING if given.get(name)}
    special = given.get("provider_specific_fields") or {}
    if special.get("thought_signatures"):  # Gemini
        kept["provider_specific_fields"] = {"thought_signatures": special["thought_signatures"]}
    if details := given.get("reasoning_details") or special.get("reasoning_details"):  # OpenRouter
        kept["reasoning_details"] = details
    return kept


def _read_call(raw: Json, used_ids: set[str], cut: bool) -> ToolCall:
    function = raw.get("function") or {}
    call_id = raw.get("id")
    if not call_id or call_id in used_ids:
        call_id = uuid.uuid4().hex[:9]  # the one shape that every provider takes
    used_ids.add(call_id)
    name = str(function.get("name") or "unnamed")
    if cut:  # even if it parses: Anthropic closes the object, and half a file would be written
        return ToolCall(call_id, name, {}, _CUT)
    written = function.get("arguments") or "{}"
    try:
        return ToolCall(call_id, name, _arguments(written), None)
    except (ValueError, RecursionError) as error:
        problem = f"Not run: the arguments must be one JSON object ({error}). You wrote: {one_line(str(written))}"
        return ToolCall(call_id, name, {}, f"{problem}\nCall the tool again with valid JSON.")


def _arguments(written: str) -> Json:
    value = json.loads(written, strict=False, parse_constant=_not_json)  # small models leave newlines unescaped
    if not isinstance(value, dict):
        raise ValueError("this is JSON, but no object")
    return dict(json.loads(encode(value)))


def _not_json(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _for_history(call: ToolCall, raw: Json) -> Json:
    """The call as it came, signatures and all, but with an id, a name and arguments that are valid."""
    function = {
        "name": re.sub(r"[^\w-]", "_", call.name, flags=re.A)[:64],
        "arguments": encode(call.arguments).decode(),
    }
    signatures = {name: raw[name] for name in ("provider_specific_fields", "extra_content") if raw.get(name)}
    return {"id": call.id, "type": "function", "function": function, **signatures}
