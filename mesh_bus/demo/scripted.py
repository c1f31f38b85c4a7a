"""A scripted model on loopback, for the demo, tests and benchmarks. Real clients speak to it over real HTTP."""

import json
import select
import socket
import threading
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Protocol, Self

from mesh_bus.demo import wire_anthropic, wire_gemini, wire_openai, wire_responses
from mesh_bus.demo.script import Call, Json, Reply, Request, Script, approves, call, steps

__all__ = ["Call", "Reply", "Request", "Script", "ScriptedModel", "call", "steps"]


class Wire(Protocol):
    """One vendor's wire format."""

    def read(self, path: str, body: Json) -> Request: ...
    def answer(self, request: Request, reply: Reply) -> Json: ...
    def stream(self, whole: Json) -> Iterator[str]: ...
    def error(self, status: int, message: str) -> Json: ...


_WIRES: dict[str, Wire] = {  # by the end of the path
    "/chat/completions": wire_openai,
    "/messages": wire_anthropic,
    ":generateContent": wire_gemini,
    ":streamGenerateContent": wire_gemini,
    "/responses": wire_responses,
}


class ScriptedModel(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, script: Script, reviewer: Script = approves) -> None:
        """`reviewer` answers the requests of a review, and `script` all others."""
        super().__init__(("127.0.0.1", 0), _Connection)
        self.script, self.reviewer = script, reviewer
        self.reviews: list[Request] = []
        self.requests: list[Request] = []
        self.hung_up = threading.Event()  # a client left while its reply was being delayed
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.api_base = f"{self.url}/v1"
        self.connections: set[socket.socket] = set()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), name="scripted-model", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):  # or a kept-alive client would still get answers
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def reply_to(self, request: Request, size: int) -> Reply:
        (self.reviews if request.is_review else self.requests).append(request)
        try:
            reply = (self.reviewer if request.is_review else self.script)(request)
        except Exception as error:
            traceback.print_exc()
            return Reply(status=400, error=f"The script raised {error!r}")  # 400, so that no client retries
        written = len(reply.text) + sum(len(each.name) + len(each.encoded) for each in reply.calls)
        return replace(
            reply,
            input_tokens=size // 4 if reply.input_tokens is None else reply.input_tokens,
            output_tokens=written // 4 + 1 if reply.output_tokens is None else reply.output_tokens,
        )


class _Connection(BaseHTTPRequestHandler):
    server: ScriptedModel
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with suppress(ConnectionError):
            super().handle()
        self.server.connections.discard(self.connection)

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        self._send(404, wire_openai.error(404, f"The scripted model does not serve {self.path}"))

    def do_POST(self) -> None:
        arrived = time.perf_counter()
        data = self._body()
        path = self.path.partition("?")[0]
        if path.endswith(("/count_tokens", ":countTokens")):
            return self._send(200, {"input_tokens": len(data) // 4, "totalTokens": len(data) // 4})
        wire = next((wire for ending, wire in _WIRES.items() if path.endswith(ending)), None)
        if wire is None:
            return self.do_GET()
        try:
            request = replace(wire.read(path, json.loads(data)), key=self._key(), time=arrived)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return self._send(400, wire.error(400, f"The request is not in this wire format: {error!r}"))
        streamed = bool(request.body.get("stream")) or path.endswith(":streamGenerateContent")
        return self._answer(wire, request, self.server.reply_to(request, len(data)), streamed)

    def _answer(self, wire: Wire, request: Request, reply: Reply, streamed: bool) -> None:
        if reply.delay and select.select([self.connection], [], [], reply.delay)[0]:
            self.server.hung_up.set()
            self.close_connection = True
        elif reply.status >= 400:
            message = reply.error or next((s.phrase for s in HTTPStatus if s == reply.status), "Error")
            self._send(reply.status, reply.raw or wire.error(reply.status, message), reply.headers)
        else:
            whole = wire.answer(request, reply) if reply.raw is None else reply.raw
            self._send(reply.status, "".join(wire.stream(whole)) if streamed else whole, reply.headers)

    def _body(self) -> bytes:
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline().strip() or b"0", 16):
            chunks.append(self.rfile.read(size + 2)[:size])
        self.rfile.readline()
        return b"".join(chunks)

    def _key(self) -> str:
        bearer = self.headers.get("Authorization", "").removeprefix("Bearer ")
        return self.headers.get("x-api-key") or self.headers.get("x-goog-api-key") or bearer

    def _send(self, status: int, content: Json | str, headers: Mapping[str, str] | None = None) -> None:
        data = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if isinstance(content, str) else "application/json")
        self.send_header("Content-Length", str(len(data)))
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)
