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
    from mesh_bus.operations import own_session
    from mesh_bus.operations.operation import usable_config
    from mesh_bus.sandbox.spawn import in_terminal

    config = usable_config(Home.existing(home))
    found = own_session.node_named(config, node)
    argv = program or interactive(config, found.name)
    with own_session.taken(config.home, found.name):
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
    from mesh_bus.mcp import own_tools
    from mesh_bus.operations import own_session
    from mesh_bus.operations.operation import usable_config

    config = usable_config(Home.existing(home))
    with own_session.OwnSession(config.home, own_session.node_named(config, node).name) as opened:
        return own_tools.serve(opened)
