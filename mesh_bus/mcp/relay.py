"""`mesh-bus mcp` inside a session. It knows no home: it passes each call to the socket that the daemon serves."""

import json
import socket
from typing import Any

from mesh_bus.mcp import server


def serve(path: str) -> None:
    def call(name: str, arguments: dict[str, Any]) -> str | server.Answer:
        try:
            answer = _ask(path, {"name": name, "arguments": arguments})
        except (OSError, ValueError):
            return "Error: The session is over. End your turn now."
        return answer if isinstance(answer, str) else server.Answer(answer["text"], answer["images"])

    server.serve(_ask(path, {}), call)


def _ask(path: str, request: dict[str, Any]) -> Any:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        connection.sendall(json.dumps(request).encode() + b"\n")
        with connection.makefile("rb") as answer:
            return json.load(answer)
