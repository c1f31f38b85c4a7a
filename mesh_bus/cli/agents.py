"""The commands work and mcp."""

import os
from typing import Annotated

import typer

from mesh_bus.cli.options import HomeOption
from mesh_bus.config.home import Home

app = typer.Typer()


@app.command(epilog="Example: mesh-bus work harbor-web")
def work(
    node: Annotated[str, typer.Argument(help="The node to work in.", metavar="NODE")],
    program: Annotated[
        list[str] | None, typer.Argument(help="Run this, in place of the node's CLI.", metavar="[-- PROGRAM...]")
    ] = None,
    home: HomeOption = None,
) -> None:
    """Open a node's CLI for yourself. The bus starts no session there until you leave it."""
    from mesh_bus.adapters.vendor import interactive
    from mesh_bus.bus import desk
    from mesh_bus.sandbox.spawn import in_terminal

    config = desk.usable(Home.existing(home))
    found = desk.node_named(config, node)
    argv = program or interactive(config, found.name)
    with desk.taken(config.home, found.name):
        code = in_terminal(argv, found.path)
    raise typer.Exit(code)


@app.command(epilog="Example: mesh-bus mcp --node harbor-web")
def mcp(
    node: Annotated[str | None, typer.Option(help="Default: the node that the working directory is in.")] = None,
    home: HomeOption = None,
) -> None:
    """Serve a node's memos to your own coding session, over MCP on standard input and output."""
    if socket := os.environ.get("MESH_BUS_SOCKET"):  # inside a session, which has its own tools and no home
        from mesh_bus.mcp import relay

        return relay.serve(socket)
    from mesh_bus.bus import desk
    from mesh_bus.mcp import desk_tools

    config = desk.usable(Home.existing(home))
    with desk.Desk(config.home, desk.node_named(config, node).name) as opened:
        return desk_tools.serve(opened)
