"""OpenAI's chat completions."""

from collections.abc import Iterator

from mesh_bus.demo.script import Json, Reply, Request, event, new_id, opening, text_of


def read(path: str, body: Json) -> Request:
    messages = body["messages"]
    return Request(
        wire="openai",
        model=body.get("model", ""),
        system=text_of([m.get("content") for m in messages if m["role"] in ("system", "developer")]),
        prompt=text_of([m.get("content") for m in opening(messages)]),
        turn=sum(m["role"] == "assistant" for m in messages),
        results=[text_of(m.get("content")) for m in messages if m["role"] == "tool"],
        tools=[tool["function"]["name"] for tool in body.get("tools") or ()],
        body=body,
    )


def answer(request: Request, reply: Reply) -> Json:
    message: Json = {"role": "assistant", "content": reply.text or None}
    if reply.calls:
        message["tool_calls"] = [
            {"id": new_id("call"), "type": "function", "function": {"name": call.name, "arguments": call.encoded}}
            for call in reply.calls
        ]
    return {
        "id": new_id("chatcmpl"),
        "object": "chat.completion",
        "created": 0,
        "model": request.model,
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if reply.calls else "stop"}],
        "usage": {
            "prompt_tokens": reply.input_tokens,
            "prompt_tokens_details": {
                "cached_tokens": reply.cached_tokens,
                "cache_write_tokens": reply.cache_write_tokens,
            },
            "completion_tokens": reply.output_tokens,
            "total_tokens": (reply.input_tokens or 0) + (reply.output_tokens or 0),
        },
    }


def stream(whole: Json) -> Iterator[str]:
    chunk = {**whole, "object": "chat.completion.chunk", "usage": None}
    for choice in whole["choices"]:
        delta = dict(choice["message"])
        if "tool_calls" in delta:
            delta["tool_calls"] = [{"index": n, **call} for n, call in enumerate(delta["tool_calls"])]
        yield event({**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]})
        yield event({**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
    yield event({**chunk, "choices": [], "usage": whole.get("usage")})
    yield "data: [DONE]\n\n"


def error(status: int, message: str) -> Json:
    # OpenAI's clients tell a spent quota from a rate limit by this field alone.
    kinds = {401: "invalid_api_key", 429: "insufficient_quota" if "quota" in message else "rate_limit_exceeded"}
    kind = kinds.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"error": {"message": message, "type": kind, "code": kind}}
