"""The sweep of test_faults.py, for a memo with attachments."""

import shutil
from contextlib import suppress

import pytest
from attached import FILES, everything, found, put
from conftest import memo
from faults import FAULTS, STRIDE, Persistent, chosen, copy
from test_faults import Story

from mesh_bus.daemon import loop
from mesh_bus.memos import attachments
from mesh_bus.operations import triggers
from mesh_bus.reports.status import status
from mesh_bus.reports.verify import verify

pytestmark = pytest.mark.slow


class WithAttachments(Story):
    def agent(self, session, log):
        session.acting()
        log.write(b".")
        bill = {"to": "books", "subject": "Bill", "body": "Attached.", "attachments": ["memos/incoming/m.files/notes"]}
        calls = [("send_memo", bill), ("tick_action", {"number": 1})]
        for tool, arguments in (*calls, ("finish", {"notes": "Did it."}), ("finish", {"notes": "Checked it."})):
            if not session.ended and session.call(tool, arguments).startswith("Error"):
                session.call(tool, arguments)

    def check(self, *places):
        """The memo and its folder are in just these places, whole, and nothing is left over."""
        mesh = self.mesh
        for pattern in ("m*.md", "m*.files"):
            there = [path for part in ("*", "*/rejected") for path in mesh.root.glob(f"*/memos/{part}/{pattern}")]
            assert sorted(there) == sorted(mesh.folder(place) / pattern.replace("*", "") for place in places)
        assert all(found(mesh.folder(place) / "m.files") == FILES for place in places)
        assert list(mesh.root.glob("*/memos/**/.mesh-bus-*")) == []
        assert verify(self.home).uncommitted == 0 and status(self.home)["problems"] == []
        assert not mesh.events("edited")


class Routing:
    def prepare(self, story):
        put(story.mesh.inbox / "m.files")
        story.mesh.drop(memo(to="web, books", extra="**Cc:** infra"))

    def act(self, story, kind):
        story.serve(kind)

    def check(self, story, approvals):
        story.check("web/incoming", "books/incoming", "infra/archive")
        assert len(story.mesh.rows()) == 3


class Command:
    """One that the operator repeats if it failed."""

    def prepare(self, story):
        self.id = story.mesh.only(to=self.node, subject="Fix the footer")["id"]

    def act(self, story, kind):
        with suppress(OSError):
            self.command(story)
        story.serve(kind)

    def check(self, story, approvals):
        if not story.mesh.events(self.event):
            story.run(lambda: self.act(story, loop.Daemon))
        story.check(*self.places)


class Work(Command):
    node, event, places = "web", "approved", ("web/archive", "books/incoming", "infra/archive")

    def command(self, story):
        triggers.approve(story.home, [self.id])

    def check(self, story, approvals):
        super().check(story, approvals)
        mesh = story.mesh
        assert story.runs.stat().st_size in range(1, 2 + approvals)
        bill = mesh.only(subject="Bill")["path"]
        assert found(mesh.root / f"{bill[:-3]}.files") == {name: FILES[name] for name in FILES if "notes/" in name}
        assert everything(mesh.folder("web/outgoing")) == []
        assert mesh.git("web", "status", "--porcelain") == " M README.md\n"


class Rejection(Command):
    node, event, places = "books", "rejected", ("web/archive", "books/archive/rejected", "infra/archive")

    def command(self, story):
        triggers.reject(story.home, [self.id])


class Reopening(Command):
    node, event, places = "books", "reopened", Work.places

    def command(self, story):
        triggers.reopen(story.home, self.id)


PHASES = {"routing": Routing(), "work": Work(), "rejection": Rejection(), "reopening": Reopening()}


@pytest.fixture(scope="module")
def told(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults").resolve()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attachments, "QUIET", 0)
        story, operations = WithAttachments(folder / "mesh"), {}
        for repo in ("home", "web"):
            shutil.rmtree(story.mesh.root / repo / ".git/hooks", ignore_errors=True)
        for name, phase in PHASES.items():
            copy(story.mesh.root, folder / name)
            copy(folder / name, story.mesh.root)
            phase.prepare(story)
            operations[name] = story.run(lambda phase=phase: phase.act(story, loop.Daemon))
            phase.check(story, 0)
        yield story, operations


@pytest.mark.timeout(0 if STRIDE == 1 else 180)
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", PHASES)
def test_a_failed_operation_never_parts_a_memo_from_its_attachments(told, name, fault):
    (story, operations), phase, failures = told, PHASES[name], []
    for number in (numbers := chosen(operations[name], fault)):
        try:
            copy(story.mesh.root.parent / name, story.mesh.root)
            phase.prepare(story)
            story.run(lambda: phase.act(story, Persistent if fault == "EIO" else loop.Daemon), fault, number)
            phase.check(story, story.recover())
        except Exception as error:
            failures.append(f"{number} {operations[name][number - 1]}: {error!r}")
            print(name, fault, failures[-1][:900], flush=True)
    print(f"{name}, {fault}: {len(numbers)} of {len(operations[name])} operations, {len(failures)} failed")
    assert not failures
