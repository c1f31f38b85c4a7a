"""The node as one session has it: what it sees, the processes it starts, and what it leaves behind."""

import json
import os
import re
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from mesh_bus import disk
from mesh_bus.config.load import Config
from mesh_bus.config.registry import Node
from mesh_bus.git.repo import obeyed_paths
from mesh_bus.nodes.work import Changes, Work
from mesh_bus.routing.decide import Router
from mesh_bus.sandbox import protected, spawn
from mesh_bus.sandbox.view import View
from mesh_bus.sessions.mailbox import stand_in
from mesh_bus.text import slug

_INTERPRETER = re.compile(r"(ba|da|z)?sh|python[\d.]*|node|ruby|perl")
_MOST_STAND_INS = 100  # each is a mount, and bubblewrap slows with their number


def hidden_from(config: Config, node: Node) -> tuple[Path, ...]:
    others = (other.path for other in config.registry.nodes.values() if other is not node)
    return config.home.root, config.inbox, config.registry.file, *others


def _folder_name(node: Node) -> str:
    """With the folder's identity, so that a name which passes to another project brings nothing along."""
    return f"{slug(node.name)}-{node.path.stat().st_ino}"


def _programs(config: Config, node: Node) -> set[str]:
    """The node's own files that its config has the bus run. An agent must not be able to rewrite its own gate."""
    policy = config.policy(node.name)
    commands = [*policy.checks, *policy.prepare, *(task.run for task in config.mesh.types.values())]
    commands += (config.mesh.agents[name].command for name in policy.agent)
    words = (c[1] if len(c) > 1 and _INTERPRETER.fullmatch(os.path.basename(c[0])) else c[0] for c in commands if c)
    files = (os.path.normpath(node.path / word) for word in words)
    return {
        os.path.relpath(file, node.path) for file in files if file.startswith(f"{node.path}/") and os.path.isfile(file)
    }


def jail_for(config: Config, node: Node, view: View, marker: str, surveyed: Collection[str]) -> spawn.Jail:
    policy = config.policy(node.name)
    return spawn.Jail(
        view=view,
        session=marker,
        protected=surveyed,
        sandbox=policy.sandbox,
        network=policy.network,
        env={name: os.environ[name] for name in policy.env if name in os.environ},
        read_only=[config.home.root / Path(path).expanduser() for path in policy.read_only],
    )


class Workplace:
    def __init__(self, config: Config, node: Node, session: str, work: Work, *, read_only: bool = False) -> None:
        self.home, self.session, self.work = config.home, session, work
        self.policy = config.policy(node.name)
        self.state = config.home.run / "vendors" / _folder_name(node)
        self.folder = config.home.session(session)
        self.view = View(
            root=node.path,
            memos=self.folder / "memos",
            hidden=hidden_from(config, node),
            frozen=(*obeyed_paths(node.path), *work.frozen, *_programs(config, node)),
            before_write=work.before_write,
            after_write=work.after_write,
            read_only=read_only,
        )
        self._config, self._node = config, node
        self._survey = self.folder / "protected.json"

    @classmethod
    def begin(
        cls, config: Config, node: Node, session: str, own: dict[str, str], *, read_only: bool = False
    ) -> "Workplace":
        mirror = config.home.run / "saved" / _folder_name(node)
        work = Work.begin(node.path, config.home.session(session), mirror, hidden=hidden_from(config, node), own=own)
        return cls(config, node, session, work, read_only=read_only)

    @cached_property
    def jail(self) -> spawn.Jail:
        self.work.before_process()
        before = protected.survey(self.view)
        # Also the sign, after a crash, that a process ran.
        disk.replace(self._survey, json.dumps(sorted(before)).encode())
        return jail_for(self._config, self._node, self.view, self.home.marker(self.session), before)

    def run(
        self,
        argv: Sequence[str],
        deadline: float,
        stop: threading.Event,
        *,
        stdin: bytes = b"",
        on_line: Callable[[bytes], None] | None = None,
        grant: spawn.Grant | None = None,
        until: Callable[[], bool] | None = None,
    ) -> spawn.Result:
        jail = grant.widen(self.jail) if grant else self.jail
        if grant and grant.inboxes:
            jail = replace(jail, stand_ins=self._stand_ins)
        return spawn.run(jail, argv, stdin=stdin, deadline=deadline, stop=stop, on_line=on_line, until=until)

    @cached_property
    def _stand_ins(self) -> dict[Path, Path]:
        """By the by-hand routine a memo goes straight into its recipient's inbox. The mailbox collects those."""
        others = Router(self._config.registry, self._config.routes).reachable(self._node.name)[:_MOST_STAND_INS]
        return {other.path / "memos/incoming": stand_in(self.folder, other.name) for other in others}

    def leave(self) -> tuple[Changes, list[str]]:
        """What the session changed, and the protected files that it made, which are now out of the node."""
        ran = self._survey.exists()
        before = json.loads(self._survey.read_text()) if ran else ()
        planted = protected.move_out(self.view, before, self.folder / "protected") if ran else []
        return self.work.end(only_written=not ran), planted
