"""A long scenario writes the very journal that fixtures/golden.jsonl has. The loop is turned by hand, on a set clock.

When a change of behaviour is meant, `make golden` writes it anew. Read its diff.
"""

import json
import os
import re
import threading
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
from conftest import KEY, Mesh, memo, reviewed_too
from workshop import NINE, Agent

from mesh_bus.adapters import agents
from mesh_bus.adapters.contract import Unavailable, Usage
from mesh_bus.config.agents import Price
from mesh_bus.config.home import Home
from mesh_bus.daemon import git_questions, jobs
from mesh_bus.daemon.loop import SWEEP, Daemon
from mesh_bus.delivery.bus import Bus
from mesh_bus.operations import schedules, triggers
from mesh_bus.operations.undo import undo
from mesh_bus.reports.verify import verify

GOLDEN = Path(__file__).parents[1] / "fixtures/golden.jsonl"
MONDAY = datetime(2020, 1, 6, 8, tzinfo=UTC).timestamp()


class Crash(BaseException):
    """Nothing in the bus catches it, so the journal is left as a killed daemon would leave it."""


class Inline(threading.Thread):
    start = threading.Thread.run


class Scenario:
    def __init__(self, root, patch):
        self.mesh, self.now, self.scripts = Mesh(root), 0.0, []
        self.home = Home(self.mesh.home)
        for name, value in {"HOME": str(root / "HOME"), "OPENAI_API_KEY": KEY, "LOGNAME": "operator"}.items():
            patch.setenv(name, value)
        patch.setattr(agents, "run", reviewed_too(self._agent))
        patch.setattr(jobs, "threading", SimpleNamespace(Thread=Inline, Event=threading.Event))
        patch.setattr(git_questions, "PATIENCE", 60)  # so that a busy machine changes no order
        patch.setattr(Bus.__init__, "__defaults__", (self.clock,))  # for the commands

    def clock(self):
        return MONDAY + self.now

    def start(self):
        self.daemon = Daemon(self.home, once=False, clock=self.clock)
        self.turn()

    def _agent(self, _agent, session, _models):
        agent = Agent(session)
        self.scripts.pop(0)(agent)
        if not session.ended:
            agent("tick_action", number=1)
            agent("finish", notes=f"Done at {self.now:g}.")

    def turn(self, *scripts):
        """Let a minute pass, so that every folder is scanned. Each session that starts takes the next script."""
        self.scripts += scripts
        self.now += SWEEP
        self.daemon.step(self.now)
        while not self.daemon.is_idle:
            self.now += 1
            self.daemon.step(self.now)
        self.now += 1
        self.daemon.step(self.now)  # the files in questions/ follow a moment later
        assert not self.scripts, "a session did not start"

    def drop(self, subject, *scripts, into=None, **heads):
        self.mesh.drop(memo(subject=subject, **heads), f"{subject.replace(' ', '-')}.md", into)
        self.turn(*scripts)

    def id(self, subject):
        return self.mesh.only(subject=subject)["id"]

    def file(self, subject):
        return Path(self.mesh.only(subject=subject)["path"])

    def approve(self, subject, *scripts):
        triggers.approve(self.home, [self.id(subject)])
        self.turn(*scripts)

    def reject(self, subject):
        triggers.reject(self.home, [self.id(subject)], "Not wanted")
        self.turn()

    def edit(self, file, old, new, *scripts):
        assert old in file.read_text()
        self.mesh.write(file, file.read_text().replace(old, new))
        self.turn(*scripts)

    def policy(self, node, **policy):
        self.mesh.config["nodes"].setdefault(node, {}).update(policy)
        self.mesh.save()
        self.turn()


def nothing(agent):
    pass


def set_up(s):
    s.mesh.repo("web", **{"notes.txt": NINE, "STATE.md": "# State\n"})
    s.mesh.config["agents"]["mine"] = {"model": "openai/scripted", "price": {"input": 1, "output": 1}}
    s.mesh.config["nodes"] = {node: {"agent": "mine", "autonomy": "auto"} for node in ("web", "infra")}
    s.mesh.config["types"] = {"backup": {"parameters": {"type": "object", "required": ["keep"]}}}
    s.mesh.limits(memo_bytes=2000)
    s.mesh.rules(
        {"name": "ask-first", "match": {"subject": "Pay*"}, "action": "hold"},
        {"name": "no-spam", "match": {"subject": "Spam*"}, "action": "reject"},
    )
    s.mesh.drop(memo(subject="Old"), "old.md", "web/incoming")
    s.start()
    s.approve("Old", nothing)


def route(s):
    s.drop("Plain", to="books")
    s.drop("Several", nothing, to="books, infra", sender="web", extra="**Cc:** web", into="web/outgoing")
    s.drop("Spam", to="books")
    s.drop("Pay across", to="orchard", sender="web", into="web/outgoing")
    s.approve("Pay across")
    s.drop("Misfiled", to="books", sender="web", into="orchard/incoming")
    s.reject("Misfiled")
    s.drop("Doubtful", to="orchard", sender="the web bot")
    s.reject("Doubtful")
    s.drop("Draft for nobody", to="bokos", extra="**Status:** draft")
    s.edit(s.file("Draft for nobody"), "bokos", "books")
    s.edit(s.file("Draft for nobody"), "**Status:** draft", "")
    s.mesh.drop("---\nto: books\ntype: backup\nsubject: Broken\n---\n", "broken.md")
    s.turn()
    s.reject("Broken")
    s.mesh.drop(b"\0", "binary.md")
    s.turn()
    triggers.reject(s.home, [s.mesh.only(state="held")["id"]])


def work_by_hand(s):
    s.file("Plain").rename(s.file("Plain").with_name("renamed.md"))
    s.turn()
    s.edit(s.file("Plain"), "**To:** books", "**To:** orchard")
    s.file("Plain").unlink()
    s.turn()
    triggers.reopen(s.home, s.id("Plain"))
    s.mesh.folder("orchard/archive").mkdir(exist_ok=True)
    s.file("Plain").rename(s.mesh.folder("orchard/archive") / "renamed.md")
    s.turn()


def ask_and_answer(s):
    def ask(agent):
        agent.session.reserve(100, 100, Price(input=1, output=1))
        agent.session.spend(Usage(150, 0.00015))
        agent.write("draft.txt", "A draft.\n")
        agent("write_question", question="Which colour?")

    s.drop("Paint", ask)
    triggers.answer(s.home, s.id("Paint"), "Teal")
    s.turn(nothing)
    s.policy("infra", autonomy="ask")
    s.drop("Restart", to="infra")
    (question,) = s.mesh.questions()
    s.edit(question, "## Answer\n", "## Answer\nperhaps\n")
    s.edit(question, "perhaps", "yes", nothing)
    s.policy("infra", autonomy="auto")


def make_a_thread(s):
    def ask_infra(agent):
        agent("send_memo", to="infra", subject="Which port", body="Tell me.", actions=["Say which"], wait=True)

    def reply(agent):
        agent("send_memo", to="web", subject="Re: Which port", body="8080.")

    s.drop("Deploy", ask_infra, reply, nothing)


def meet_setbacks(s):
    def be_blocked(agent):
        agent("finish", notes="No access.", blocked=True)

    def tick_nothing(agent):
        while not agent.session.ended:
            agent("finish", notes="Nothing is ticked.")

    def be_down(agent):
        raise Unavailable("The provider is down.", 30)

    s.drop("Hard", be_blocked)
    triggers.reopen(s.home, s.id("Hard"))
    s.turn(tick_nothing)
    s.approve("Hard", be_down)
    s.turn(nothing)
    triggers.pause(s.home, "web")
    s.drop("Later")
    triggers.resume(s.home, None)
    s.turn(nothing)


def land(s):
    def edit_beside_the_operator(agent):
        agent.edit("notes.txt", "line 1\n", "one\n")
        (s.mesh.root / "web/notes.txt").write_text(NINE.replace("line 9", "nine"))

    s.drop("Merge", edit_beside_the_operator)
    undo(s.home, s.id("Merge"))
    s.policy("web", land="ask")
    s.drop("Shown first", lambda agent: agent.write("shown.txt", "Look.\n"))
    s.mesh.git("web", "switch", "-qc", "other")
    s.approve("Shown first")
    s.mesh.git("web", "switch", "-q", "main")
    s.turn()
    s.policy("web", land="auto")
    triggers.correct(s.home, "web", "Prices include tax")
    s.turn(nothing)


def restart(s):
    def crash(agent):
        agent.write("half.txt", "Half.\n")
        raise Crash

    with pytest.raises(Crash):
        s.drop("Cut off", crash)
    s.daemon.pending.watcher.close()
    s.daemon.bus.store.close()
    s.start()
    s.approve("Cut off", nothing)


def change_the_config(s):
    s.mesh.config["schedules"] = [{"name": "weekly", "cron": "0 9 * * 2", "timezone": "UTC", "to": "books"}]
    s.policy("infra", oversees=True)
    for _ in range(2):
        s.now += 7 * 86_400
        s.turn()
    schedules.pause(s.home, "weekly")
    s.drop("Lost", lambda agent: agent("propose_recipient", project="books", why="It is a bill."), to="nobody")
    s.approve("Lost")
    s.mesh.registry[2]["name"] = "ledger"
    s.mesh.add("garden", "orchard")
    s.turn()


def normalised(mesh):
    """The lines, with each value that differs from run to run replaced by a name that says which are the same."""
    lines = [{key: value for key, value in line.items() if key not in ("prev", "hash")} for line in mesh.events()]
    text = "".join(json.dumps(line, sort_keys=True) + "\n" for line in lines).replace(str(mesh.root), "ROOT")
    text = re.sub(r"(?!2020)\d{4}-\d\d-\d\d(?![\d-]*\")", "TODAY", text)
    text = re.sub(r'"(stamp|setup)": "[^"]+"', r'"\1": "..."', text)  # the disk uses an inode's number again
    names = {}
    return re.sub(r"\b[0-9a-f]{12,}\b", lambda found: names.setdefault(found[0], f"#{len(names)}"), text)


def test_the_scenario_writes_the_golden_journal(tmp_path, monkeypatch):
    s = Scenario(tmp_path.resolve(), monkeypatch)
    chapters = set_up, route, work_by_hand, ask_and_answer, make_a_thread, meet_setbacks, land, restart
    for chapter in (*chapters, change_the_config):
        chapter(s)
    assert not s.daemon.close() and not verify(s.home).uncommitted
    if os.environ.get("MESH_BUS_WRITE_GOLDEN"):
        GOLDEN.write_text(normalised(s.mesh))
    assert normalised(s.mesh).splitlines() == GOLDEN.read_text().splitlines()
