"""One repo whose git hangs keeps nothing else waiting, and nothing waits for its own lock."""

import os
import shutil
import signal
import subprocess
import threading
from contextlib import closing

import pytest
from conftest import FINISH, memo, until

from mesh_bus.config.home import Home
from mesh_bus.daemon import git_questions
from mesh_bus.delivery import tracked
from mesh_bus.delivery.intake import Intake
from mesh_bus.demo.scripted import ScriptedModel, call, steps
from mesh_bus.errors import GitError
from mesh_bus.git.forbidden import GitForbidden, require_allowed
from mesh_bus.git.run import git
from mesh_bus.journal.store import Store
from mesh_bus.memos.files import Incomplete
from mesh_bus.operations.operation import opened

pytestmark = pytest.mark.slow


@pytest.fixture
def hanging(mesh):
    """Git does not answer in web while the returned file exists."""
    mesh.repo("web")
    sign, folder = mesh.root / "hang", mesh.root / "bin"
    wait = f'case "$2" in {mesh.root}/web*) while [ -e {sign} ]; do touch {sign}.met; sleep 0.02; done;; esac'
    mesh.write(folder / "git", f'#!/bin/sh\n{wait}\nexec {shutil.which("git")} "$@"\n').chmod(0o755)
    mesh.env["PATH"] = f"{folder}{os.pathsep}{mesh.env['PATH']}"
    yield sign
    sign.unlink(missing_ok=True)


def others_go_on(mesh, hanging):
    until(hanging.with_suffix(".met").exists)
    mesh.drop(memo(to="books", subject="Dropped"), "dropped.md")
    mesh.cli("send", "books", "Sent")
    until(lambda: len(mesh.names("books/incoming")) == 2)


def test_a_memo_in_the_slow_node_waits_and_is_then_judged_by_gits_answer(mesh, model, hanging):
    mesh.agent(model, "web")
    mesh.start()
    draft = mesh.write(mesh.root / "pulled.md", memo(subject="Pulled"))
    blob = mesh.git("web", "hash-object", "-w", draft).strip()
    mesh.git("web", "update-index", "--add", "--cacheinfo", f"100644,{blob},memos/incoming/pulled.md")
    hanging.touch()
    draft.rename(mesh.folder("web/incoming") / "pulled.md")
    others_go_on(mesh, hanging)
    assert not mesh.rows(subject="Pulled")
    hanging.unlink()
    assert "Git tracks it" in mesh.wait(subject="Pulled", state="held")["reason"]


def test_a_session_in_the_slow_node_starts_once_git_answers(mesh, model, hanging):
    mesh.agent(model, "web")
    mesh.start()
    hanging.touch()
    mesh.drop(memo(subject="Work"))
    others_go_on(mesh, hanging)
    assert mesh.only(subject="Work")["state"] == "waiting"
    hanging.unlink()
    mesh.wait(subject="Work", state="done")


def test_a_command_that_waits_for_git_does_not_hold_the_journal(mesh, hanging):
    mesh.cli("send", "web", "Old")
    hanging.touch()
    with subprocess.Popen(mesh.command("correct", "web", "Prices include tax"), env=mesh.env) as correct:
        until(hanging.with_suffix(".met").exists)
        mesh.cli("send", "books", "Sent")
        hanging.unlink()
    assert correct.returncode == 0 and "Prices include tax" in (mesh.root / "web/lessons-learned.md").read_text()


def test_git_under_the_journals_lock_and_a_nested_transaction_both_fail_at_once(mesh):
    with closing(Store(Home(mesh.home))) as store, closing(Store(Home(mesh.home))) as other:
        with store.transaction():
            with pytest.raises(GitForbidden):
                git(mesh.root, "version")
            for each in (store, other):
                with pytest.raises(RuntimeError, match="inside another"), each.transaction():
                    pass
        with other.transaction():
            pass
        assert git(mesh.root, "version")


def test_memos_that_wait_for_git_keep_their_order(mesh, hanging):
    mesh.start()
    hanging.touch()
    mesh.drop(memo(subject="First"), "z.md", "web/incoming")
    others_go_on(mesh, hanging)
    mesh.drop(memo(subject="Second"), "a.md", "web/incoming")
    hanging.unlink()
    mesh.wait(subject="Second")
    mesh.wait(subject="First")
    assert [event["subject"] for event in mesh.events("received")][-2:] == ["First", "Second"]


def test_an_answer_of_gits_that_a_checkout_has_overtaken_is_not_believed(mesh, model):
    mesh.repo("web")
    mesh.agent(model, "web")
    mesh.git("web", "checkout", "-qb", "theirs")
    mesh.drop(memo(subject="Pulled"), "x.md", "web/incoming")
    mesh.git("web", "add", "-A")
    mesh.git("web", "commit", "-qm", "A memo")
    mesh.git("web", "checkout", "-q", "main")
    mesh.once()
    path = str(mesh.drop(memo(subject="Mine"), "x.md", "web/incoming"))
    with opened(Home(mesh.home)) as bus:
        failures = tracked.ask_about(bus, [path])
        mesh.git("web", "checkout", "-qf", "theirs")
        with bus.transaction(), pytest.raises(Incomplete):
            Intake(bus, failures).catch_up(path)
    mesh.once()
    assert "Git tracks it" in mesh.only(subject="Pulled")["reason"]


def test_a_slow_failure_is_the_answer_for_the_rest_of_a_single_run(monkeypatch):
    monkeypatch.setattr(git_questions, "PATIENCE_ONCE", 0)
    asked, may_fail, woken = [], threading.Event(), threading.Event()

    def ask(node):
        require_allowed("status")
        asked.append(node)
        may_fail.wait()
        raise GitError("stale handle")

    questions = git_questions.GitQuestions(ask, woken.set, once=True)
    assert questions.answer("web") is None
    may_fail.set()
    woken.wait(30)
    assert [str(questions.answer("web")) for _ in range(3)] == ["stale handle"] * 3 and asked == ["web"]


def test_a_session_that_a_crash_cut_off_in_the_slow_node_keeps_nothing_waiting(mesh, hanging):
    with ScriptedModel(steps([call("write_file", path="a.txt", content="x"), *FINISH])) as model:
        mesh.agent(model, "web", checks=[["sleep", "60"]])
        mesh.start()
        mesh.drop(memo(subject="Work"))
        until(lambda: mesh.aside("a.txt"))
        mesh.stop(signal.SIGKILL)
    hanging.touch()
    mesh.start()
    others_go_on(mesh, hanging)
    hanging.unlink()
    mesh.wait(subject="Work", state="held")
