"""A client of one MCP server, for code that is not async. Importing it imports the SDK, which is slow."""

import json
import os
import secrets
import socket
import tempfile
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import anyio
import psutil
from anyio.abc import UNIXSocketStream
from anyio.from_thread import start_blocking_portal
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp import Client, types
from mcp.shared.message import SessionMessage

from mesh_bus.adapters.contract import ToolSpec
from mesh_bus.errors import MeshError
from mesh_bus.sandbox import processes, spawn
from mesh_bus.sandbox.streams import LONGEST_LINE

T = TypeVar("T")

_MOST_PAGES = 20
_GONE = (anyio.IncompleteRead, anyio.DelimiterNotFound, anyio.BrokenResourceError, anyio.ClosedResourceError)


class ServerFailed(MeshError):
    """The server ended, or answered with an error of the protocol."""


class Server:
    """Each wait takes a `check`, which is called many times a second and ends the wait by raising."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], folder: Path) -> None:
        self._mark = secrets.token_hex(8)
        self._client: Future[Client] = Future()
        self._closing = threading.Lock()
        with ExitStack() as stack:
            self._errors = stack.enter_context(tempfile.TemporaryFile("a+b"))
            self._socket, theirs = socket.socketpair()
            stack.enter_context(self._socket)
            # Not the SDK's own launcher, which adds to the environment and knows nothing of the bus's markers.
            with theirs:
                streams = {"stdin": theirs, "stdout": theirs, "stderr": self._errors}
                self._process = spawn.start(argv, env={**env, processes.RUN: self._mark}, cwd=folder, **streams)
            self._portal = stack.enter_context(start_blocking_portal())
            self._serving = self._portal.start_task_soon(self._serve)
            stack.callback(self._portal.call, self._portal.stop, True)
            stack.callback(self._end)
            self._stack = stack.pop_all()

    def tools(self, check: Callable[[], None]) -> list[ToolSpec]:
        async def listing(client: Client) -> list[ToolSpec]:
            specs, cursor = [], None
            for _ in range(_MOST_PAGES):
                page = await client.list_tools(cursor=cursor)
                specs += [ToolSpec(tool.name, tool.description or "", tool.input_schema) for tool in page.tools]
                if not (cursor := page.next_cursor):
                    break
            return specs

        return self._ask(listing, check)

    def call(self, name: str, arguments: Mapping[str, Any], check: Callable[[], None]) -> tuple[bool, str]:
        result = self._ask(lambda client: client.call_tool(name, dict(arguments)), check)
        text = "\n".join(map(_text, result.content))
        structured = result.structured_content
        return not result.is_error, text or ("" if structured is None else json.dumps(structured))

    def close(self) -> None:
        with self._closing:
            self._stack.close()

    def _end(self) -> None:
        with suppress(OSError, psutil.Error):
            self._socket.shutdown(socket.SHUT_WR)  # the protocol's way to ask a server to leave
            psutil.Process(self._process.pid).wait(0.5)
        processes.end_run(self._mark, self._process.pid)
        self._process.kill()
        self._process.wait()

    def _ask(self, request: Callable[[Client], Awaitable[T]], check: Callable[[], None]) -> T:
        client = self._await(self._client, check)
        return self._await(self._portal.start_task_soon(request, client), check)

    def _await(self, future: Future[T], check: Callable[[], None]) -> T:
        while not wait([future], 0.05).done and not self._serving.done():
            check()
        failed = future if future.done() else self._serving
        if (error := failed.exception()) is None:
            return future.result(0)
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise ServerFailed(f"{str(error) or type(error).__name__}\n{self._last_words()}".strip())

    def _last_words(self) -> str:
        """Whole lines only, since half of a secret could not be recognised and hidden."""
        start = max(os.fstat(self._errors.fileno()).st_size - 4000, 0)
        lines = os.pread(self._errors.fileno(), 4000, start).decode(errors="replace").splitlines()
        return "\n".join(lines[bool(start) :][-3:])

    async def _serve(self) -> None:
        async with Client(_transport(self._socket), cache=None) as client:
            self._client.set_result(client)
            await anyio.sleep_forever()


@asynccontextmanager
async def _transport(connection: socket.socket) -> AsyncIterator[Any]:
    """The protocol's stdio transport: one JSON message a line."""
    arrive, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, leave = anyio.create_memory_object_stream[SessionMessage]()

    async def read(stream: UNIXSocketStream) -> None:
        lines = BufferedByteReceiveStream(stream)
        with arrive, suppress(*_GONE):
            while True:
                line = await lines.receive_until(b"\n", LONGEST_LINE)
                with suppress(ValueError):  # servers do print banners
                    await arrive.send(SessionMessage(types.jsonrpc_message_adapter.validate_json(line, by_name=False)))

    async def write(stream: UNIXSocketStream) -> None:
        async for sent in leave:
            with suppress(*_GONE):
                await stream.send(sent.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    with incoming, outgoing, leave:
        async with await UNIXSocketStream.from_socket(connection.dup()) as stream, anyio.create_task_group() as group:
            group.start_soon(read, stream)
            group.start_soon(write, stream)
            yield incoming, outgoing
            group.cancel_scope.cancel()


def _text(block: types.ContentBlock) -> str:
    text = getattr(getattr(block, "resource", block), "text", None)
    return text if isinstance(text, str) else f"[{block.type}: {getattr(block, 'uri', 'not shown')}]"
