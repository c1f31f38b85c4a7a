"""The commands that make a home and its nodes."""

from pathlib import Path
from typing import Annotated

import typer

from mesh_bus.cli import show
from mesh_bus.cli.options import HomeOption, Json
from mesh_bus.config.home import Home

app = typer.Typer()


@app.command(epilog="Example: mesh-bus init --home ~/mesh")
def init(home: HomeOption = None, as_json: Json = False) -> None:
    """Make a home: a git repo with the three config files. Overwrites nothing."""
    from mesh_bus.bus.setup import init

    place = Home.at(home)
    told = f"{place.root} is ready. Register a project with `mesh-bus add PATH --org NAME`."
    show.report({"home": str(place.root), "written": init(place)}, as_json, lambda _: show.say(told))


@app.command(epilog="Example: mesh-bus add ~/Projects/Harbor/web --name harbor-web --org harbor")
def add(
    path: Annotated[Path, typer.Argument(help="The project's folder.")],
    name: Annotated[str | None, typer.Option(help="Default: the folder's name.")] = None,
    org: Annotated[str | None, typer.Option("--org", "--organization", help="Default: one of its own.")] = None,
    description: Annotated[str, typer.Option(help="What other nodes' agents are told about it.")] = "",
    tag: Annotated[list[str] | None, typer.Option(help="May be repeated.")] = None,
    agent: Annotated[list[str] | None, typer.Option(help="An agent of mesh.yaml. Repeat for a failover order.")] = None,
    auto: Annotated[bool, typer.Option("--auto", help="Run its new memos without asking.")] = False,
    home: HomeOption = None,
    as_json: Json = False,
) -> None:
    """Register an existing project as a node."""
    from mesh_bus.bus.setup import add

    given = {"name": name, "organization": org}
    node, backlog = add(
        Home.existing(home), path, **given, description=description, tags=tag or (), agent=agent or (), auto=auto
    )
    told = f"Added {node}." + (f" Its {backlog} memo(s) are backlog, which never runs unasked." if backlog else "")
    show.report({"node": node, "backlog": backlog}, as_json, lambda _: show.say(told))
