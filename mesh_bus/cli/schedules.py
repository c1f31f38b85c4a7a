"""`mesh-bus schedules`: the standing instructions."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Any

import typer

from mesh_bus.cli import show
from mesh_bus.cli.options import HomeOption, Json
from mesh_bus.config.home import Home
from mesh_bus.text import one_line

app = typer.Typer()


class Verb(StrEnum):
    pause = "pause"
    resume = "resume"
    fire = "fire"


@app.command(epilog="Example: mesh-bus schedules fire weekly-review")
def schedules(
    verb: Annotated[Verb | None, typer.Argument(metavar="[pause|resume|fire]", help="Default: list them.")] = None,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A schedule of mesh.yaml.")] = None,
    home: HomeOption = None,
    as_json: Json = False,
) -> None:
    """List the schedules with their next firings, or pause, resume or fire one."""
    from mesh_bus.operations.schedules import fire, pause, resume
    from mesh_bus.reports.schedules import listing

    place = Home.existing(home)
    if verb is None:
        show.report(listing(place), as_json, _show)
    elif name is None:
        raise typer.BadParameter(f"Name the schedule to {verb}.")
    elif verb == Verb.fire:
        from mesh_bus.reports.views import rows

        show.report(rows(place, fire(place, name)), as_json, show.outcomes)
    else:
        (pause if verb == Verb.pause else resume)(place, name)
        show.report([row for row in listing(place) if row["name"].casefold() == name.casefold()], as_json, _show)


def _show(rows: Sequence[dict[str, Any]]) -> None:
    if not rows:
        show.say("No schedules. Add one under `schedules:` in mesh.yaml.")
        return
    lines = [("NAME", "CRON", "NEXT", "TO", "SUBJECT")]
    lines += [(row["name"], row["cron"], _next(row), ", ".join(row["to"]), row["subject"]) for row in rows]
    cells = [[one_line(cell) for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    show.say("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells))
    for row in rows:
        if row["problem"]:
            show.say(one_line(f"{row['name']}: its memo would be held. {row['problem']}", 600))
        if row["open"]:
            show.say(one_line(f"{row['name']}: will not fire until {', '.join(row['open'])} is finished.", 600))


def _next(row: dict[str, Any]) -> str:
    if row["overdue"]:
        return "at the next `mesh-bus run`"
    if row["next"]:
        return f"{row['next'][:16].replace('T', ' ')} {row['timezone']}"
    return "paused" if row["paused"] else "never"
