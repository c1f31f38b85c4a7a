"""An MCP server on standard input and output, for any table of tools."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import anyio
import anyio.to_thread
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server


class Answer(NamedTuple):
    text: str
    images: Sequence[Mapping[str, str]] = ()  # each has a media_type, and data in base64


def serve(
    tools: Sequence[Mapping[str, Any]],
    call: Callable[[str, dict[str, Any]], str | Answer],
    instructions: str | None = None,
) -> None:
    """Each tool has a name, a description and parameters. A result that starts with "Error:" is marked as one."""
    listed = [types.Tool(name=t["name"], description=t["description"], input_schema=t["parameters"]) for t in tools]

    async def run() -> None:
        in_order = anyio.CapacityLimiter(1)  # a reply's last call may be `finish`, which must not overtake the others

        async def list_tools(_context: object, _params: object) -> types.ListToolsResult:
            return types.ListToolsResult(tools=listed)

        async def call_tool(_context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
            answer = await anyio.to_thread.run_sync(call, params.name, params.arguments or {}, limiter=in_order)
            text, images = Answer(answer) if isinstance(answer, str) else answer
            shown = [types.ImageContent(data=image["data"], mime_type=image["media_type"]) for image in images]
            content: list[types.ContentBlock] = [types.TextContent(text=text), *shown]
            return types.CallToolResult(content=content, is_error=text.startswith("Error:"))

        server = Server("bus", instructions=instructions, on_list_tools=list_tools, on_call_tool=call_tool)
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())

    anyio.run(run)
