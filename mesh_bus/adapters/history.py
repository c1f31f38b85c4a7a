"""The conversation so far: what is sent, how large it can be, and how it is made to fit."""

from collections.abc import Sequence
from dataclasses import dataclass

from mesh_bus.adapters.contract import ToolSpec
from mesh_bus.adapters.lines import Json, encode
from mesh_bus.adapters.replies import Reply
from mesh_bus.text import one_line

TEMPLATE_TOKENS = 600  # what a provider adds unseen, such as Anthropic's preamble on tools
SHORT_RESULT = 400
DONE_LINES = 30
_GAP = "\n[... cut to fit the context window; ask for a smaller part if you need it ...]\n"
_DONE = "\n\nYour earlier turns were dropped to fit the context window. Their last calls, which need no repeating:\n"


@dataclass
class _Turn:
    said: Json
    heard: list[Json]  # a result for each call, or one message from the bus
    done: list[str]  # what is remembered of it once it is dropped

    @property
    def size(self) -> int:
        return len(encode([self.said, *self.heard]))


class History:
    def __init__(self, instructions: str, request: str, tools: Sequence[ToolSpec]) -> None:
        self._instructions = instructions
        self._request = request
        self._tools = [{"type": "function", "function": vars(tool)} for tool in tools]
        self._turns: list[_Turn] = []
        self._done: list[str] = []
        self.call_ids: set[str] = set()
        self.most_tokens = self._bytes()  # an upper bound on the next request, as no token is shorter than a byte

    def request(self, cache_marks: bool = False) -> Json:
        messages: list[Json] = [
            {"role": "system", "content": self._instructions},
            {"role": "user", "content": self._request + self._summary()},
            *(message for turn in self._turns for message in (turn.said, *turn.heard)),
        ]
        if cache_marks:  # the first serves later sessions, the last serves the next turn
            for index in (0, -1):
                messages[index] = {**messages[index], "cache_control": {"type": "ephemeral"}}
        return {"messages": messages, "tools": self._tools or None}

    def measured(self, tokens: int) -> None:
        """The provider counted the last request and its reply, which gives a far closer bound than bytes."""
        self.most_tokens = tokens

    def add(self, reply: Reply, answers: Sequence[str]) -> None:
        """Record a turn, with a result for each of its calls or, if it made none, what the model is told."""
        pairs = list(zip(reply.calls, answers, strict=False))
        heard = [{"role": "tool", "tool_call_id": call.id, "content": text or "(no output)"} for call, text in pairs]
        done = [f"- {c.name} {one_line(encode(c.arguments).decode(), 80)} -> {one_line(text, 60)}" for c, text in pairs]
        turn = _Turn(reply.message, heard or [{"role": "user", "content": "\n\n".join(answers)}], done)
        self._turns.append(turn)
        self.most_tokens += turn.size

    def shrink(self) -> bool:
        """Halve what follows the request, losing the least useful first. False if nothing follows it."""
        if not self._turns:
            return False
        room = self._turn_bytes() // 2
        *old, newest = self._turns
        cuts = sum(_shorten(turn, SHORT_RESULT) for turn in old)
        if newest.size > room:  # one huge result must not cost the model all its earlier turns
            cuts += _shorten(newest, max(room // 2 // len(newest.heard), SHORT_RESULT))
        excess = self._turn_bytes() - room
        while excess > 0 and len(self._turns) > (1 if cuts or old else 0):
            dropped = self._turns.pop(0)
            self._done = [*self._done, *dropped.done][-DONE_LINES:]
            excess -= dropped.size
        self.most_tokens = min(self._bytes(), self.most_tokens + cuts * len(_GAP) + len(encode(self._summary())))
        return True

    def _summary(self) -> str:
        return _DONE + "\n".join(self._done) if self._done else ""

    def _turn_bytes(self) -> int:
        return sum(turn.size for turn in self._turns)

    def _bytes(self) -> int:
        return len(encode(self.request())) + TEMPLATE_TOKENS


def _shorten(turn: _Turn, width: int) -> int:
    """Keep both ends of each long result, since a command's verdict comes last. Returns how many were cut."""
    long = [message for message in turn.heard if len(message["content"]) > width + len(_GAP)]
    for message in long:
        message["content"] = message["content"][: width // 2] + _GAP + message["content"][-(width // 2) :]
    return len(long)
