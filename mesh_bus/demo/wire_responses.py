"""OpenAI's /v1/responses."""

from collections.abc import Iterator
from itertools import groupby, takewhile

from mesh_bus.demo.script import Call, Json, Reply, Request, event, new_id, text_of
from mesh_bus.demo.wire_openai import error as error


def read(path: str, body: Json) -> Request:
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    system = [item.get("content") for item in items if item.get("role") in ("system", "developer")]
    opening = takewhile(lambda item: not _from_model(item), items)
    return Request(
        wire="responses",
        model=body.get("model", ""),
        system=text_of([body.get("instructions"), *system]),
        prompt=text_of([item["content"] for item in opening if item.get("role") == "user"]),
        turn=sum(from_model for from_model, _ in groupby(items, _from_model)),  # one turn is a run of items
        results=[text_of(item["output"]) for item in items if item.get("type", "").endswith("call_output")],
        tools=list(_tools(body)),
        body=body,
    )


def _from_model(item: Json) -> bool:
    return item.get("role") == "assistant" or item.get("type", "").endswith(("_call", "reasoning"))


def _tools(body: Json) -> dict[str, Json]:
    """How to call each tool, by its full name. One in a namespace is listed as NAMESPACE__NAME."""
    found: dict[str, Json] = {}
    items = body["input"] if isinstance(body["input"], list) else ()
    later = [tool for item in items if item.get("type") == "additional_tools" for tool in item["tools"]]
    for tool in [*(body.get("tools") or ()), *later]:
        name = tool.get("name", tool["type"])
        if tool["type"] != "namespace":
            found[name] = {"name": name, "type": tool["type"]}
        for inner in tool.get("tools", ()):
            full = f"{name.removesuffix('__')}__{inner['name']}"
            found[full] = {"namespace": name, "name": inner["name"], "type": inner.get("type")}
    return found


def answer(request: Request, reply: Reply) -> Json:
    content = [{"type": "output_text", "text": reply.text, "annotations": []}]
    message = {"type": "message", "id": new_id("msg"), "role": "assistant", "status": "completed", "content": content}
    calls = [_call(call, _tools(request.body)) for call in reply.calls]
    return {
        "id": new_id("resp"),
        "object": "response",
        "created_at": 0,
        "status": "completed",
        "model": request.model,
        "output": [message, *calls] if reply.text or not calls else calls,
        "usage": {
            "input_tokens": reply.input_tokens,
            "input_tokens_details": {
                "cached_tokens": reply.cached_tokens,
                "cache_write_tokens": reply.cache_write_tokens,
            },
            "output_tokens": reply.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": (reply.input_tokens or 0) + (reply.output_tokens or 0),
        },
    }


def _call(call: Call, tools: dict[str, Json]) -> Json:
    tool = tools.get(call.name, {"name": call.name})
    free_text = tool.get("type") == "custom"  # such as a patch
    return {
        **tool,
        "type": "custom_tool_call" if free_text else "function_call",
        "id": new_id("fc"),
        "call_id": new_id("call"),
        "status": "completed",
        "input" if free_text else "arguments": call.encoded,
    }


def stream(whole: Json) -> Iterator[str]:
    for number, data in enumerate(_events(whole)):
        yield event({**data, "sequence_number": number})


def _events(whole: Json) -> Iterator[Json]:
    yield {"type": "response.created", "response": {**whole, "status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(whole["output"]):
        place = {"output_index": index, "item_id": item.get("id")}
        if item["type"] == "message":
            yield {"type": "response.output_item.added", **place, "item": {**item, "content": []}}
            yield {"type": "response.output_text.delta", **place, "content_index": 0, "delta": text_of(item["content"])}
        elif item["type"] == "function_call":
            yield {"type": "response.output_item.added", **place, "item": {**item, "arguments": ""}}
            yield {"type": "response.function_call_arguments.delta", **place, "delta": item["arguments"]}
        yield {"type": "response.output_item.done", **place, "item": item}
    yield {"type": "response.completed", "response": whole}
