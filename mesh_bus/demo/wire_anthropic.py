"""Anthropic's /v1/messages."""

import json
from collections.abc import Iterator

from mesh_bus.demo.script import Json, Reply, Request, event, new_id, opening, text_of

_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def read(path: str, body: Json) -> Request:
    messages = body["messages"]
    blocks = [block for m in messages if isinstance(m["content"], list) for block in m["content"]]
    return Request(
        wire="anthropic",
        model=body.get("model", ""),
        system=text_of(body.get("system")),
        prompt=text_of([m["content"] for m in opening(messages)]),
        turn=sum(m["role"] == "assistant" for m in messages),
        results=[text_of(block.get("content")) for block in blocks if block["type"] == "tool_result"],
        tools=[tool["name"] for tool in body.get("tools") or ()],
        body=body,
    )


def answer(request: Request, reply: Reply) -> Json:
    text = [{"type": "text", "text": reply.text}] if reply.text else []
    calls = [{"type": "tool_use", "id": new_id("toolu"), "name": c.name, "input": c.decoded} for c in reply.calls]
    return {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": [*text, *calls],
        "stop_reason": "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": (reply.input_tokens or 0) - reply.cached_tokens - reply.cache_write_tokens,
            "cache_read_input_tokens": reply.cached_tokens,
            "cache_creation_input_tokens": reply.cache_write_tokens,
            "output_tokens": reply.output_tokens,
        },
    }


def stream(whole: Json) -> Iterator[str]:
    usage = whole["usage"]
    start: Json = {**whole, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
    yield event({"type": "message_start", "message": start})
    for index, block in enumerate(whole["content"]):
        empty, deltas = _split(block)
        yield event({"type": "content_block_start", "index": index, "content_block": empty})
        for delta in deltas:
            yield event({"type": "content_block_delta", "index": index, "delta": delta})
        yield event({"type": "content_block_stop", "index": index})
    end = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield event({"type": "message_delta", "delta": end, "usage": {"output_tokens": usage["output_tokens"]}})
    yield event({"type": "message_stop"})


def _split(block: Json) -> tuple[Json, list[Json]]:
    if block["type"] == "text":
        return {**block, "text": ""}, [{"type": "text_delta", "text": block["text"]}]
    if block["type"] == "tool_use":
        arguments = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
        return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": arguments}]
    return block, []


def error(status: int, message: str) -> Json:
    kind = _ERRORS.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}
