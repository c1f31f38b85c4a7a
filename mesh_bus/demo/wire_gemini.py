"""Gemini's generateContent."""

import json
from collections.abc import Iterator

from mesh_bus.demo.script import Json, Reply, Request, event, opening, text_of

_ERRORS = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}


def read(path: str, body: Json) -> Request:
    contents = body["contents"]
    # The API takes each field in camel case or snake case, and its clients differ.
    system = body.get("systemInstruction") or body.get("system_instruction") or {}
    results = [p.get("functionResponse") or p.get("function_response") for c in contents for p in c["parts"]]
    tools = [t.get("functionDeclarations") or t.get("function_declarations") or () for t in body.get("tools") or ()]
    return Request(
        wire="gemini",
        model=path.rpartition("/")[2].rpartition(":")[0],
        system=text_of(system.get("parts")),
        prompt=text_of([c["parts"] for c in opening(contents, assistant="model")]),
        turn=sum(c.get("role") == "model" for c in contents),
        results=[_result(result["response"]) for result in results if result],
        tools=[function["name"] for functions in tools for function in functions],
        body=body,
    )


def _result(response: Json) -> str:
    """A result must be an object, so clients wrap text under a key of their own choice."""
    values = list(response.values())
    return values[0] if len(values) == 1 and isinstance(values[0], str) else json.dumps(response)


def answer(request: Request, reply: Reply) -> Json:
    text = [{"text": reply.text}] if reply.text or not reply.calls else []
    calls = [{"functionCall": {"name": call.name, "args": call.decoded}} for call in reply.calls]
    return {
        "candidates": [{"index": 0, "content": {"role": "model", "parts": [*text, *calls]}, "finishReason": "STOP"}],
        "modelVersion": request.model,
        "usageMetadata": {
            "promptTokenCount": reply.input_tokens,
            "cachedContentTokenCount": reply.cached_tokens,
            "candidatesTokenCount": reply.output_tokens,
            "totalTokenCount": (reply.input_tokens or 0) + (reply.output_tokens or 0),
        },
    }


def stream(whole: Json) -> Iterator[str]:
    yield event(whole)


def error(status: int, message: str) -> Json:
    kind = _ERRORS.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
    return {"error": {"code": status, "message": message, "status": kind}}
