"""`mesh-bus demo`: a scratch mesh, the real daemon, and two memos."""

import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import yaml

from mesh_bus.config.home import Home
from mesh_bus.demo.scripted import Reply, Request, ScriptedModel, call, steps
from mesh_bus.errors import MeshError
from mesh_bus.git.commit import commit_only
from mesh_bus.git.run import git
from mesh_bus.journal import chain
from mesh_bus.journal.events import Event
from mesh_bus.journal.store import Store
from mesh_bus.memos.compose import compose
from mesh_bus.operations import setup
from mesh_bus.reports.verify import verify
from mesh_bus.sandbox import spawn

_NODES = {
    "harbor-web": ("harbor", "The storefront"),
    "harbor-infra": ("harbor", "The storefront's servers"),
    "orchard-books": ("orchard", "Another client's bookkeeping"),
}
_MEMOS = {
    "redirect.md": compose(
        sender="harbor-web",
        to=["harbor-infra"],
        subject="Add a redirect",
        body="The shop has moved from /store to /shop.",
        actions=["Write the line `/store /shop` to redirects.txt", "Tell harbor-web in a memo that it is done"],
    ),
    "prices.md": compose(sender="harbor-web", to=["orchard-books"], subject="Our price list", body="For Harbor only."),
}
_INFRA = steps(
    [call("write_file", path="redirects.txt", content="/store /shop\n"), call("tick_action", number=1)],
    [
        call("send_memo", to="harbor-web", subject="Re: Add a redirect", body="It is live."),
        call("tick_action", number=2),
    ],
    call("finish", notes="Added the redirect and told harbor-web."),
)
_WEB = steps(call("finish", notes="Noted: the redirect is live."))


def _script(request: Request) -> Reply:
    return (_INFRA if re.search(r"project harbor-infra\b", request.system) else _WEB)(request)


def tour(
    home: Path | None, agent: dict[str, object] | None, say: Callable[[str], None], show: Callable[[Event], None]
) -> None:
    if home and home.exists() and any(home.iterdir()):
        raise MeshError(f"{home} is not empty, and the demo makes a mesh of its own. Name a new folder, or none.")
    place = Home.at(home or Path(tempfile.mkdtemp(prefix="mesh-bus-demo-")))
    with ExitStack() as stack:
        if agent is None:
            say("The model is scripted: it is served on loopback, and reached through LiteLLM like a real one.")
            model = stack.enter_context(ScriptedModel(_script))
            agent = {"model": "openai/scripted", "api_base": model.api_base, "price": {"input": 0, "output": 0}}
        _make(place, agent)
        say(f"Three nodes in two organizations are in {place.root / 'projects'}. Starting the daemon.\n")
        with (place.run / "demo.log").open("wb") as log:
            argv = [sys.executable, "-m", "mesh_bus", "run", "--home", str(place.root)]
            daemon = spawn.start(argv, env=os.environ, stdin=spawn.DEVNULL, stdout=log, stderr=log)
        stack.callback(daemon.wait)
        stack.callback(daemon.terminate)
        _watch(place, daemon, show)
    _conclude(place, say)


def _make(home: Home, agent: dict[str, object]) -> None:
    setup.init(home)
    home.mesh.write_text(yaml.safe_dump({"agents": {"demo": agent}}))
    with (home.root / ".gitignore").open("a") as ignore:
        ignore.write("projects/\n")
    for name, (organization, description) in _NODES.items():
        folder = home.root / "projects" / name
        folder.mkdir(parents=True)
        (folder / "BRIEF.md").write_text(f"# {name}\n\n{description}.\n")
        git(folder, "init", "--quiet", "--initial-branch=main")
        commit_only(folder, ["BRIEF.md"], "Start the project")
        setup.add(home, folder, organization=organization, description=description, agent=["demo"], auto=True)


def _watch(home: Home, daemon: spawn.Process, show: Callable[[Event], None]) -> None:
    """Drop the memos, and show the journal until nothing more can move."""
    store = Store(home)
    position = store.position
    for name, data in _MEMOS.items():
        (home.run / name).write_bytes(data)
        (home.run / name).rename(home.root / "memos/incoming" / name)
    while daemon.poll() is None:
        store.catch_up()
        for events, position in chain.transactions(home.audit, position):  # noqa: B007, B020
            for event in events:
                show(event)
        totals, states = store.ledger.totals, [record.state for record in store.ledger.open.values()]
        if totals.resting:
            raise MeshError(next(iter(totals.resting.values()))["reason"])
        busy = totals.commits or "running" in states or ("waiting" in states and not totals.obstacles)
        if len(store.ledger.every()) >= len(_MEMOS) and not busy:
            return
        time.sleep(0.1)
    raise MeshError(f"The daemon stopped early. See {home.run / 'demo.log'}.")


def _conclude(home: Home, say: Callable[[str], None]) -> None:
    records = Store(home).ledger.every()
    work = next(record for record in records if record.headers.subject == "Add a redirect")
    held = next(record for record in records if record.headers.subject == "Our price list")
    if work.state != "done":
        raise MeshError(f"The memo is {work.state}: {work.reason} See `mesh-bus explain {work.id} --home {home.root}`.")
    say(f"\nOne memo was worked and archived; the other is {held.state} at the organization boundary.")
    say(f"The audit verifies ({verify(home).lines} lines). Where to look:\n")
    say(f"  cat {work.file.path}")
    say(f"  git -C {home.root / 'projects/harbor-infra'} log --stat")
    for words in ("list --all", f"explain {work.id}", f"diff {work.id}", "audit verify"):
        say(f"  {sys.argv[0] if sys.argv[0].endswith('mesh-bus') else 'mesh-bus'} {words} --home {home.root}")
