"""Whatever an operator does to memos, in any order, the bus agrees with a model of a few lines."""

import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pytest
from conftest import Mesh, memo, reviewed_too
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from mesh_bus.adapters import agents
from mesh_bus.config.home import Home
from mesh_bus.daemon.chores import Chores
from mesh_bus.daemon.loop import Daemon
from mesh_bus.memos import files
from mesh_bus.operations import triggers
from mesh_bus.reports.verify import verify

pytestmark = pytest.mark.slow

names = st.sampled_from(["a.md", "b.md", "c.md"])
picks = st.integers(0, 9)


@dataclass
class Expected:
    node: str
    subject: str
    state: str = ""  # empty while it is open
    runs: int = 0
    id: str = ""


class Operator(RuleBasedStateMachine):
    """web has an agent, and books has none. The daemon's loop is turned by hand after each thing done."""

    def __init__(self):
        super().__init__()
        self.mesh = Mesh(Path(tempfile.mkdtemp()).resolve(), {"web": "harbor", "books": "harbor"})
        self.home, self.memos, self.runs, self.auto = Home(self.mesh.home), [], [], False
        self.mesh.config["agents"]["mine"] = {"model": "openai/scripted", "price": {"input": 1, "output": 1}}
        self.mesh.config["nodes"]["web"] = {"agent": "mine"}
        self.mesh.save()
        self.agent = patch.object(agents, "run", reviewed_too(self.work))
        self.agent.start()
        self.daemon = Daemon(self.home, once=True)
        self.turn()

    def work(self, agent, session, models):
        self.runs.append(session.assignment.subject)
        session.call("tick_action", {"number": 1})
        session.call("finish", {"notes": "Did it."})

    def turn(self):
        daemon = self.daemon
        daemon._soon(daemon._sweep, 0)
        while True:
            daemon.step(time.monotonic())
            if daemon.is_idle:
                return daemon._tend_questions()
            daemon._wait()

    def open(self):
        return [each for each in self.memos if not each.state]

    def pick(self, number):
        expected = self.open()[number % len(self.open())]
        return expected, Path(self.mesh.only(id=expected.id)["path"])

    def run_if(self, expected, allowed):
        if expected.node == "web" and allowed:
            expected.state, expected.runs = "done", expected.runs + 1

    @rule(node=st.sampled_from(["web", "books"]), name=names, direct=st.booleans())
    def drop(self, node, name, direct):
        expected = Expected(node, f"Memo {len(self.memos)}")
        direct = direct and name not in self.mesh.names(f"{node}/incoming")
        self.mesh.drop(memo(node, expected.subject), name, f"{node}/incoming" if direct else None)
        self.memos.append(expected)
        self.run_if(expected, self.auto)

    @precondition(open)
    @rule(number=picks)
    def edit(self, number):
        _, path = self.pick(number)
        self.mesh.write(path, path.read_text() + "\nOne more thing.\n")

    @precondition(open)
    @rule(number=picks, name=names)
    def rename(self, number, name):
        _, path = self.pick(number)
        path.rename(files.free_name(str(path.with_name(name))))

    @precondition(open)
    @rule(number=picks, restore=st.booleans())
    def delete(self, number, restore):
        expected, path = self.pick(number)
        path.unlink()
        self.turn()
        assert "is missing" in self.mesh.only(id=expected.id)["reason"]
        if restore:
            triggers.reopen(self.home, expected.id)
        else:
            triggers.reject(self.home, [expected.id])
            expected.state = "lost"

    @precondition(open)
    @rule(number=picks)
    def archive_by_hand(self, number):
        expected, path = self.pick(number)
        (archive := path.parent.with_name("archive")).mkdir(exist_ok=True)
        path.rename(files.free_name(str(archive / path.name)))
        expected.state = "done"

    @precondition(open)
    @rule(number=picks, by_file=st.booleans())
    def approve(self, number, by_file):
        expected, _ = self.pick(number)
        if by_file and expected.node == "web":
            (question,) = (each for each in self.mesh.questions() if expected.id in each.name)
            self.mesh.write(question, question.read_text() + "yes\n")
        else:
            triggers.approve(self.home, [expected.id])
        self.run_if(expected, True)

    @rule()
    def reload_with_the_other_autonomy(self):
        self.auto = not self.auto
        self.mesh.config["nodes"]["web"]["autonomy"] = "auto" if self.auto else "ask"
        self.mesh.save()

    @rule(index=st.sampled_from(["saved", "stale", "deleted"]))
    def restart(self, index):
        if index == "saved":
            self.daemon.bus.store.checkpoint()
        self.stop()
        if index == "deleted":
            shutil.rmtree(self.home.run)
        self.daemon = Daemon(self.home, once=True)

    def stop(self):
        self.daemon.pending.watcher.close()
        self.daemon.jobs.close()
        self.daemon.bus.store.close()

    @invariant()
    def the_bus_agrees(self):
        self.turn()
        rows, paths = self.mesh.rows(), set()
        assert sorted(row["subject"] for row in rows) == sorted(each.subject for each in self.memos)
        for expected in self.memos:
            (row,) = (row for row in rows if row["subject"] == expected.subject)
            expected.id = expected.id or row["id"]
            waits = "held" if expected.node == "web" else "waiting"
            state = {"": waits, "lost": "rejected"}.get(expected.state, expected.state)
            assert (row["id"], row["to"], row["state"]) == (expected.id, expected.node, state), row["reason"]
            assert self.runs.count(expected.subject) == expected.runs
            if expected.state != "lost":
                assert f"{expected.subject}\n" in Path(row["path"]).read_text()
                paths.add(Path(row["path"]))
        found = {path for path in self.mesh.root.glob("*/memos/**/*") if path.is_file()}
        assert {path for path in found if path.parent.name != ".mesh-bus"} == paths
        assert len(self.mesh.questions()) == sum(each.node == "web" for each in self.open())

    def teardown(self):
        self.agent.stop()
        self.stop()
        assert not Chores(self.daemon.bus, once=True).close()
        assert verify(self.home).uncommitted == 0
        shutil.rmtree(self.mesh.root)


def test_any_run_of_drops_edits_renames_deletions_approvals_reloads_and_restarts_matches_the_model(monkeypatch):
    monkeypatch.setattr(files, "QUIET", 0.01)
    seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(Operator, settings=settings(seeded, max_examples=12, stateful_step_count=25))
