"""What a script sees and what it answers, the same in every wire format."""

import json
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Request:
    wire: str  # openai, anthropic, gemini or responses
    model: str
    system: str
    prompt: str  # what the user said before the first assistant turn
    turn: int  # assistant turns so far
    results: list[str]  # tool results so far
    tools: list[str]
    body: Json = field(repr=False)
    key: str = ""
    time: float = field(default_factory=time.perf_counter)

    @property
    def is_review(self) -> bool:
        return any(tool.endswith("verdict") for tool in self.tools)

    @property
    def text(self) -> str:
        """Everything that was sent, without JSON's escapes, so that `in` finds any text in it."""
        return "\n".join(_strings(self.body))


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Json | str  # a string is sent as it is, so it may be malformed

    @property
    def encoded(self) -> str:
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)

    @property
    def decoded(self) -> object:
        """For the formats that carry arguments as a value."""
        try:
            return json.loads(self.encoded)
        except ValueError:
            return self.arguments


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: Sequence[Call] = ()
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    error: str = ""  # the message of a reply whose status is 400 or more
    input_tokens: int | None = None  # None: a quarter of the bytes
    output_tokens: int | None = None
    cached_tokens: int = 0  # of the input tokens, those read from the cache
    cache_write_tokens: int = 0  # and those written to it
    delay: float = 0.0
    raw: Json | None = None  # the whole body, for what the fields above cannot say


Script = Callable[[Request], Reply]


def call(name: str, /, **arguments: object) -> Call:
    return Call(name, arguments)


def steps(*items: Call | list[Call] | Reply | str) -> Script:
    """A script that answers turn n with item n, and with plain text after the last."""

    def script(request: Request) -> Reply:
        item = items[request.turn] if request.turn < len(items) else "I have nothing more to do."
        if isinstance(item, Reply):
            return item
        if isinstance(item, str):
            return Reply(item)
        return Reply(calls=[item] if isinstance(item, Call) else item)

    return script


def approves(request: Request) -> Reply:
    """A reviewer that passes all work. A vendor's CLI puts a prefix before the tool's name."""
    tool = next(tool for tool in request.tools if tool.endswith("verdict"))
    return steps(call(tool, passed=True, reasons="It does what the memo asks."))(request)


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:16]}"


def text_of(content: Any) -> str:
    """Every format gives content as a string or as a list of parts."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    if isinstance(content, dict):
        return str(content.get("text") or "")
    return str(content or "")


def opening(messages: Sequence[Json], assistant: str = "assistant") -> list[Json]:
    """The user's messages before the first assistant turn."""
    end = next((n for n, message in enumerate(messages) if message.get("role") == assistant), len(messages))
    return [message for message in messages[:end] if message.get("role", "user") == "user"]


def event(data: Json) -> str:
    """One server-sent event, named after its type if it has one."""
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"


def _strings(value: object) -> list[str]:
    if isinstance(value, dict):
        return [text for pair in value.items() for item in pair for text in _strings(item)]
    if isinstance(value, list):
        return [text for item in value for text in _strings(item)]
    return [value] if isinstance(value, str) else []
