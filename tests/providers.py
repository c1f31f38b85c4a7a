"""Scripts that treat a conversation as the providers' documentation says: the prompt cache, and signed thinking."""

import hashlib
import json
from dataclasses import replace

from mesh_bus.demo import wire_anthropic
from mesh_bus.demo.scripted import Reply


def _unmarked(value):
    if isinstance(value, dict):
        return {name: _unmarked(inner) for name, inner in value.items() if name != "cache_control"}
    return list(map(_unmarked, value)) if isinstance(value, list) else value


def pieces(request):
    """The tools, the system prompt and each block of each message, as sent, but for the marks for the cache."""
    body = _unmarked(request.body)
    found = [body.get("tools"), [body.get(name) for name in ("system", "instructions", "system_instruction")]]
    for message in body.get("messages") or body.get("contents") or body["input"]:
        blocks = message.get("parts") or (request.wire == "anthropic" and message["content"])
        found += [[message["role"], block] for block in blocks] if blocks else [message]
    return list(map(json.dumps, found))


def extends(later, earlier):
    before = pieces(earlier)
    return pieces(later)[: len(before)] == before


class Caching:
    """Reads from the cache what the request before had too, and writes the rest. Four bytes are a token."""

    def __init__(self, script, misses=lambda request: False):
        self.script, self.misses, self.before = script, misses, None

    def __call__(self, request):
        sent = len("".join(pieces(request))) // 4
        is_hit = self.before and extends(request, self.before) and not self.misses(request)
        cached = len("".join(pieces(self.before))) // 4 if is_hit else 0
        self.before = request
        return replace(self.script(request), input_tokens=sent, cached_tokens=cached, cache_write_tokens=sent - cached)


class Signing:
    """Claude thinks before its text and between its calls, and refuses thinking after anything that has changed."""

    def __init__(self, script):
        self.script, self.secret, self.said, self.refused = script, "", [], 0

    def _signature(self, before):
        return hashlib.sha256("".join([self.secret, *before]).encode()).hexdigest()

    def __call__(self, request):
        sent = pieces(request)
        for number, piece in enumerate(sent[2:], 2):
            _, block = json.loads(piece)
            if block["type"] == "thinking" and block["signature"] != self._signature(sent[:number]):
                self.refused += 1
                error = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
                return Reply(status=400, error=f"messages.1.content.0: {error}")
        reply = self.script(request)
        if reply.status != 200:
            return reply
        body = wire_anthropic.answer(request, replace(reply, input_tokens=len("".join(sent)) // 4, output_tokens=50))
        content = []
        for block in body["content"]:
            if not content or content[-1]["type"] == "tool_use":
                before = [*sent, *(json.dumps(["assistant", each]) for each in content)]
                content.append(
                    {"type": "thinking", "thinking": "" if content else "Hm.", "signature": self._signature(before)}
                )
            content.append(block)
        self.said.append(content)
        return Reply(raw=body | {"content": content})
