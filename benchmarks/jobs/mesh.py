"""One job's scratch home and nodes, driven through files and the `mesh-bus` command."""

import json
import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from benchmarks.jobs import folders
from benchmarks.jobs.job import Job
from benchmarks.jobs.outcome import PATH, Outcome

Agent = Mapping[str, object]  # as under `agents:` in mesh.yaml


@dataclass(frozen=True)
class Setup:
    worker: Agent
    reviewer: Agent | None = None  # None: the bus's default, which is the node's own agent
    other: Agent | None = None  # for the job's other nodes. None: the same as the worker
    minutes: float | None = None  # minutes_per_session, the only cap that may be raised


class CommandFailed(Exception):
    """`mesh-bus` refused, so the run says nothing about the agent."""


class Mesh:
    def __init__(self, root: Path, job: Job) -> None:
        self.root, self.job = root, job
        self.home = root / "home"

    def create(self, setup: Setup) -> None:
        projects = [self.job.project, *self.job.others]
        for project in projects:
            folders.create(self.root / project.name, project)
        self.command("init", "--json")
        registry = [
            {"name": each.name, "path": f"../{each.name}", "organization": "client", "description": each.description}
            for each in projects
        ]
        memo = {"request.md": self.job.memo}
        attachments = {f"request.files/{name}": content for name, content in self.job.attachments.items()}
        config = {"registry.yaml": yaml.safe_dump(registry), "mesh.yaml": yaml.safe_dump(self._settings(setup))}
        folders.write(self.home, config)
        folders.write(self.home / "memos/incoming", attachments | memo)

    def _settings(self, setup: Setup) -> dict[str, object]:
        agents = {"worker": dict(setup.worker)}
        shared = {"autonomy": "auto"}
        if setup.reviewer:
            agents["reviewer"] = dict(setup.reviewer)
            shared["review"] = "reviewer"
        nodes = {self.job.project.name: {"agent": "worker", **shared, **self.job.project.settings}}
        for project in self.job.others:
            agents["other"] = dict(setup.other or setup.worker)
            nodes[project.name] = {"agent": "other", **shared, **project.settings}
        limits = {"minutes_per_session": setup.minutes} if setup.minutes else {}
        return {"agents": agents, "nodes": nodes, "limits": limits}

    def command(self, name: str, *arguments: str) -> str:
        done = subprocess.run(
            ["mesh-bus", name, "--home", str(self.home), *arguments],
            env={**os.environ, "PATH": PATH},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise CommandFailed(f"mesh-bus {name}: {(done.stderr or done.stdout).strip()[-500:]}")
        return done.stdout

    def memo(self) -> dict[str, Any]:
        """The row of the job's own memo, which began the thread."""
        for row in json.loads(self.command("list", "--all", "--json")):
            if row["id"] == row["thread"]:
                return row
        raise CommandFailed("mesh-bus did not take the memo in")

    def journal(self) -> list[dict[str, Any]]:
        return json.loads(self.command("log", "--json"))

    def outcome(self, memo: Mapping[str, Any]) -> Outcome:
        text = Path(memo["path"]).read_text(encoding="utf-8")
        notes = re.split(r"^#+ Completion Notes\s*$", text, flags=re.MULTILINE)[1:]
        project = self.job.project
        return Outcome(project.start, folders.read(self.root / project.name), "".join(notes))
