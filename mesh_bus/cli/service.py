"""The commands service, doctor, sync and schema."""

from typing import Annotated, Any, Literal

import typer

from mesh_bus.cli import show
from mesh_bus.cli.options import HomeOption, Json
from mesh_bus.config.home import Home

app = typer.Typer()
service = typer.Typer(no_args_is_help=True, epilog="Example: mesh-bus service install")
sync = typer.Typer(no_args_is_help=True, epilog="Example: mesh-bus sync diff")
app.add_typer(service, name="service", help="Have systemd or launchd run the bus.")
app.add_typer(sync, name="sync", help="Review what was changed on the home's remote.")

Launchd = Annotated[bool, typer.Option("--launchd", help="Use launchd. Default: on macOS only.")]


@service.command(epilog="Example: mesh-bus service install --timer --minutes 10")
def install(
    timer: Annotated[bool, typer.Option("--timer", help="Call `run --once` on a timer, with no daemon.")] = False,
    minutes: Annotated[int | None, typer.Option(min=1, help="Between the timer's runs. Default: 5.")] = None,
    start: Annotated[bool, typer.Option(help="Start it now and at each login.")] = True,
    launchd: Launchd = False,
    home: HomeOption = None,
    as_json: Json = False,
) -> None:
    """Write the service's files and start it."""
    from mesh_bus.service.install import install

    def tell(done: dict[str, Any]) -> None:
        show.say(f"Wrote {' and '.join(done['files'])}.\nIts keys are in {done['environment_file']}.")
        if done["unset"]:
            show.say(f"Set {', '.join(done['unset'])} there, and install again.")
        show.say(f"{done['name']} is started." if done["started"] else f"It is not started{_left_to_do(done)}")

    every = minutes or (5 if timer else None)
    show.report(install(Home.existing(home), minutes=every, launchd=launchd, start=start), as_json, tell)


@service.command(epilog="Example: mesh-bus service uninstall")
def uninstall(launchd: Launchd = False, home: HomeOption = None, as_json: Json = False) -> None:
    """Stop the service and remove its files. The home and the keys stay."""
    from mesh_bus.service.install import uninstall

    def tell(done: dict[str, Any]) -> None:
        kept = f"Removed {' and '.join(done['removed'])}.\nIts keys are still in {done['environment_file']}."
        show.say(kept if done["removed"] else "No service is installed for this home.")
        if done["problem"]:
            show.say(f"It may still be running{_left_to_do(done)}")

    show.report(uninstall(Home.at(home), launchd=launchd), as_json, tell)


def _left_to_do(done: dict[str, Any]) -> str:
    why = f": {done['problem']}" if done["problem"] else ""
    return f"{why}. In a login session of your own, run:" + "".join(f"\n  {line}" for line in done["commands"])


@service.command("status", epilog="Example: mesh-bus service status --json")
def service_status(launchd: Launchd = False, home: HomeOption = None, as_json: Json = False) -> None:
    """Show whether the service is installed and running."""
    from mesh_bus.service.install import status

    def tell(now: dict[str, Any]) -> None:
        state = now["state"] or f"unknown: {now['problem']}"
        facts = [("State", state), ("Files", ", ".join(now["files"])), ("Keys", now["environment_file"])]
        installed = [("Service", now["name"]), *facts, ("Logs", now["logs"])]
        absent = [("Service", "not installed (`mesh-bus service install` does that)")]
        show.pairs([*(installed if now["installed"] else absent), ("Daemon", now["daemon"])])

    show.report(status(Home.at(home), launchd=launchd), as_json, tell)


@app.command(epilog="Example: mesh-bus doctor --checks harbor-web")
def doctor(
    checks: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="Also run this node's checks in its sandbox.")
    ] = None,
    home: HomeOption = None,
    as_json: Json = False,
) -> None:
    """Check config, paths, keys, sandbox, overlay, programs, audit, git and inotify. Exits 1 if any needs mending."""
    from mesh_bus.service.doctor import examine

    def tell(result: dict[str, Any]) -> None:
        show.say(f"The home is {result['home']}.")
        for found in result["checks"]:
            show.say(f"{found['level']:<8} {found['check']:<9} {found['text']}")

    result = examine(Home.existing(home), checks or ())
    show.report(result, as_json, tell)
    raise typer.Exit(0 if result["ok"] else 1)


@sync.command(epilog="Example: mesh-bus sync diff")
def diff(home: HomeOption = None, as_json: Json = False) -> None:
    """Show the changes that wait for your approval."""
    from mesh_bus.sync.review import diff

    def tell(waiting: dict[str, Any]) -> None:
        for change in waiting["changes"]:
            show.say(change["diff"] + "\n")
        show.say(f"`mesh-bus sync approve {waiting['id']}` applies this." if waiting["id"] else "Nothing waits.")

    show.report(diff(Home.existing(home)), as_json, tell)


@sync.command(epilog="Example: mesh-bus sync approve 3f9a1c20")
def approve(
    shown: Annotated[str | None, typer.Argument(help="From `sync diff`: approve only that.", metavar="[ID]")] = None,
    home: HomeOption = None,
    as_json: Json = False,
) -> None:
    """Apply the changes that wait, keeping your own edits."""
    from mesh_bus.sync.review import approve

    paths = approve(Home.existing(home), shown)
    show.report({"applied": paths}, as_json, lambda _: show.say(f"Applied the changes to {', '.join(paths)}."))


@sync.command(epilog="Example: mesh-bus sync reject")
def reject(home: HomeOption = None, as_json: Json = False) -> None:
    """Drop the changes that wait. They stay in git's history."""
    from mesh_bus.sync.review import reject

    paths = reject(Home.existing(home))
    show.report({"rejected": paths}, as_json, lambda _: show.say(f"Rejected the changes to {', '.join(paths)}."))


@sync.command(epilog="Example: mesh-bus sync dismiss")
def dismiss(home: HomeOption = None, as_json: Json = False) -> None:
    """End the notices in `status` of changes that could not be taken."""
    from mesh_bus.sync.review import dismiss

    count = dismiss(Home.existing(home))
    show.report({"dismissed": count}, as_json, lambda _: show.say(f"Dismissed {count} notice(s)."))


@app.command(epilog="Example: mesh-bus schema mesh")
def schema(
    name: Annotated[Literal["mesh", "registry", "routes"], typer.Argument(help="Which file.")] = "mesh",
    write: Annotated[bool, typer.Option("--write", help="Write all three into the home's schemas/.")] = False,
    home: HomeOption = None,
    as_json: Json = False,
) -> None:
    """Print a config file's JSON Schema, with which an editor completes and checks it."""
    from mesh_bus.config import json_schemas

    if write:
        written = json_schemas.write(Home.existing(home))
        show.report({"written": written}, as_json, lambda _: show.say("The home's schemas/ is up to date."))
    else:
        print(json_schemas.schema_of(name), end="")
