"""One repo whose git hangs keeps nothing else waiting, and nothing waits for its own lock."""

import os
import shutil
import subprocess
from contextlib import closing

import pytest
from conftest import memo, until

from mesh_bus.config.home import Home
from mesh_bus.git.forbidden import GitForbidden
from mesh_bus.git.run import git
from mesh_bus.journal.store import Store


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
