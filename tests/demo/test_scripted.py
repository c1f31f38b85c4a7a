"""The scripted model, as its clients see it. test_builtin.py drives it with LiteLLM."""

import json
from http.client import HTTPConnection

import pytest

from mesh_bus.demo.scripted import Reply, ScriptedModel, call, steps

SAID = 'two\n"lines"'
CHAT = {
    "model": "m",
    "tools": [{"type": "function", "function": {"name": "echo"}}],
    "messages": [
        {"role": "system", "content": "rules"},
        {"role": "user", "content": SAID},
        {"role": "assistant", "content": "ok"},
        {"role": "tool", "content": "result"},
        {"role": "user", "content": "later"},
    ],
}
MESSAGES = {
    "model": "m",
    "system": [{"type": "text", "text": "rules"}],
    "tools": [{"name": "echo"}],
    "messages": [
        {"role": "user", "content": SAID},
        {"role": "assistant", "content": "ok"},
        {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "text", "text": "result"}]}]},
    ],
}
GEMINI = {
    "systemInstruction": {"parts": [{"text": "rules"}]},
    "tools": [{"functionDeclarations": [{"name": "echo"}]}],
    "contents": [
        {"role": "user", "parts": [{"text": SAID}]},
        {"role": "model", "parts": [{"text": "ok"}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "echo", "response": {"output": "result"}}}]},
    ],
}
RESPONSES = {
    "model": "m",
    "instructions": "rules",
    "tools": [{"type": "function", "name": "echo"}],
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": SAID}]},
        {"role": "assistant", "content": "ok"},
        {"type": "function_call", "name": "echo"},
        {"type": "function_call_output", "output": "result"},
    ],
}
STREAMS = {
    "/v1/chat/completions": {**CHAT, "stream": True},
    "/v1/messages?beta=true": {**MESSAGES, "stream": True},
    "/v1beta/models/m:streamGenerateContent?alt=sse": GEMINI,
    "/v1/responses": {**RESPONSES, "stream": True},
}


@pytest.fixture
def model():
    with ScriptedModel(steps("first", Reply("second", [call("echo", name="needle")], output_tokens=4321))) as model:
        yield model


@pytest.fixture
def connection(model):
    connection = HTTPConnection(model.url.removeprefix("http://"))
    yield connection
    connection.close()


def post(connection, path, body):
    connection.request("POST", path, json.dumps(body), {"Authorization": "Bearer fake"})
    response = connection.getresponse()
    return response, response.read().decode()


@pytest.mark.parametrize("path", STREAMS)
def test_a_request_reads_the_same_in_every_format(model, connection, path):
    post(connection, path, STREAMS[path])
    (seen,) = model.requests
    assert (seen.model, seen.key, seen.system, seen.prompt) == ("m", "fake", "rules", SAID)
    assert (seen.turn, seen.results, seen.tools) == (1, ["result"], ["echo"])
    assert SAID in seen.text


@pytest.mark.parametrize("path", STREAMS)
def test_a_stream_carries_the_text_the_calls_and_the_usage(connection, path):
    response, text = post(connection, path, STREAMS[path])
    events = [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")]
    assert response.getheader("Content-Type") == "text/event-stream"
    assert all(part in str(events) for part in ("second", "needle", "4321"))


def test_a_tool_in_a_namespace_is_called_by_its_full_name(model, connection):
    model.script = lambda request: Reply(calls=[call(request.tools[0])])
    tools = [{"type": "namespace", "name": "mcp__bus", "tools": [{"type": "function", "name": "finish"}]}]
    (item,) = json.loads(post(connection, "/v1/responses", {"input": "hi", "tools": tools})[1])["output"]
    assert (model.requests[0].tools, item["namespace"], item["name"]) == (["mcp__bus__finish"], "mcp__bus", "finish")


def test_steps_end_in_plain_text_on_a_connection_that_stays_open(model, connection):
    model.script = steps()
    post(connection, "/v1/chat/completions", CHAT)
    first = connection.sock
    (choice,) = json.loads(post(connection, "/v1/chat/completions", CHAT)[1])["choices"]
    assert choice["finish_reason"] == "stop"
    assert first is connection.sock is not None


def test_an_error_has_its_status_headers_and_message(model, connection):
    model.script = lambda request: Reply(status=429, headers={"Retry-After": "3"}, error="Slow down")
    response, text = post(connection, "/v1/messages", MESSAGES)
    assert (response.status, response.getheader("Retry-After")) == (429, "3")
    assert json.loads(text)["error"] == {"type": "rate_limit_error", "message": "Slow down"}


def test_mistakes_are_answered_rather_than_left_to_hang(model, connection):
    model.script = lambda request: 1 / 0
    assert post(connection, "/nowhere", {})[0].status == 404
    assert post(connection, "/v1/messages", {})[0].status == 400
    assert "ZeroDivisionError" in post(connection, "/v1/messages", MESSAGES)[1]
