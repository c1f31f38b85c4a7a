"""A home, a bare remote, and a clone that stands for the phone."""

import shutil
import subprocess

import pytest
import yaml
from attached import FILES, found, put
from conftest import FINISH, memo, until

from mesh_bus.config.home import Home
from mesh_bus.config.load import load
from mesh_bus.delivery.bus import Bus
from mesh_bus.demo.scripted import Reply, call
from mesh_bus.errors import MeshError
from mesh_bus.operations import triggers
from mesh_bus.operations.repair import repair
from mesh_bus.reports.status import status
from mesh_bus.reports.verify import check_at_start, verify
from mesh_bus.sync import arrivals, review
from mesh_bus.sync.exchange import exchange

pytestmark = pytest.mark.slow

HELD = memo(to="orchard", sender="web")


class Phone:
    def __init__(self, mesh):
        self.mesh, self.home, self.root = mesh, Home(mesh.home), mesh.root / "phone"
        mesh.config |= {"sync": {"remote": "origin"}, "limits": {"usd_per_month": 5}, "inbox": "memos/incoming"}
        mesh.save()
        mesh.git(".", "init", "-q", "--bare", "-b", "main", "remote.git")
        mesh.repo("home")
        mesh.git("home", "remote", "add", "origin", mesh.root / "remote.git")
        self.exchange()
        mesh.git(".", "clone", "-q", "remote.git", "phone")

    def exchange(self):
        return exchange(Bus(load(self.home)))

    def git(self, *words):
        return self.mesh.git("phone", *words)

    def pull(self):
        self.git("pull", "-q", "--no-rebase")

    def push(self, files, message="From the phone"):
        for name, text in files.items():
            self.mesh.write(self.root / name, text)
        self.git("add", "-Af")
        self.git("commit", "-qm", message)
        self.git("push", "-q")

    def pulls_and_pushes(self):
        """False if the daemon pushed in between."""
        self.pull()
        return subprocess.run(["git", "push", "-q"], cwd=self.root, env=self.mesh.env).returncode == 0

    def edit(self, name, old, new):
        self.push({name: (self.root / name).read_text().replace(old, new)})

    def question(self):
        triggers.send(self.home, "m.md", HELD.encode())
        self.exchange()
        self.pull()
        (file,) = self.root.glob("questions/open/*.md")
        return f"questions/open/{file.name}", file.read_text()

    def problems(self):
        return "\n".join(status(self.home)["problems"])

    def refuse_pushes(self):
        hook = self.mesh.write(self.mesh.root / "remote.git/hooks/pre-receive", "#!/bin/sh\nexit 1\n")
        hook.chmod(0o755)
        return hook

    def in_step(self):
        return self.mesh.git("home", "rev-parse", "HEAD") == self.mesh.git("remote.git", "rev-parse", "main")


@pytest.fixture
def phone(mesh):
    return Phone(mesh)


def inbox(mesh):
    return sorted(path.name for path in mesh.inbox.iterdir())


def test_a_question_is_answered_from_a_clone_and_notified_exactly_once(mesh, phone, model, receiver):
    ask = [call("write_question", question="Which colour?")]
    model.script = lambda request: Reply(calls=FINISH if "Teal" in request.text else ask)
    mesh.config |= {"notify": [receiver.url], "sync": {"seconds": 0.3}}
    mesh.agent(model, "web")
    mesh.start()
    phone.pull()
    mesh.drop(memo())
    (file,) = until(lambda: phone.pull() or list(phone.root.glob("questions/open/*.md")))
    until(lambda: receiver.messages)
    file.write_text(file.read_text() + "Teal\n")
    phone.git("commit", "-qam", "Answer")
    until(phone.pulls_and_pushes)
    mesh.wait(state="done")
    assert mesh.stop() == 0
    mesh.once()
    (message,) = receiver.messages
    assert "Fix the footer" in message
    assert "Which colour?" not in message
    assert phone.in_step()
    mesh.cli("audit", "verify")


def test_one_cron_run_pulls_a_memo_delivers_it_and_pushes_the_audit(mesh, phone):
    phone.push({"memos/incoming/m.md": memo()})
    mesh.once()
    assert mesh.names("web/incoming") == ["m.md"]
    phone.pull()
    assert '"delivered"' in (phone.root / "audit/journal.jsonl").read_text()
    assert not (phone.root / "memos/incoming/m.md").exists()


def test_without_sync_no_git_is_run(mesh):
    assert exchange(Bus(load(Home(mesh.home)))) is False
    assert not (mesh.home / ".git").exists()


def test_a_memo_comes_once_although_the_remote_keeps_it_rewrites_it_and_the_caches_go(mesh, phone):
    phone.push({"memos/incoming/m.md": memo()})
    hook = phone.refuse_pushes()
    assert phone.exchange()
    assert "pre-receive hook declined" in phone.problems()
    (mesh.inbox / "m.md").unlink()  # as a delivery does
    shutil.rmtree(mesh.home / ".run")
    assert not phone.exchange()
    hook.unlink()
    phone.git("commit", "-q", "--amend", "-m", "Other words")
    phone.git("push", "-qf")
    assert not phone.exchange()
    assert (inbox(mesh), phone.problems(), phone.in_step()) == ([], "", True)

    phone.pull()
    mesh.env["GIT_AUTHOR_DATE"] = "2031-01-01T00:00:00Z"
    phone.push({"memos/incoming/m.md": memo()})
    mesh.drop("Another memo of that name")
    assert phone.exchange()
    assert inbox(mesh) == ["m-2.md", "m.md"]


@pytest.mark.parametrize("step", ["mesh_bus.sync.exchange.merge_as_ours", "mesh_bus.sync.arrivals._place_memo"])
def test_a_crash_in_a_pull_loses_no_memo_and_repeats_none(mesh, phone, monkeypatch, step):
    place = arrivals._place_memo

    def crash(*args):
        if step.endswith("_place_memo"):
            place(*args)
        raise KeyboardInterrupt

    phone.push({"memos/incoming/a.md": memo(subject="A"), "memos/incoming/b.md": memo(subject="B")})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(step, crash)
        phone.exchange()
    assert phone.exchange()
    assert inbox(mesh) == ["a.md", "b.md"]


def test_nothing_else_takes_effect_and_a_forged_trailer_stops_nothing(mesh, phone):
    phone.question()
    journal = (mesh.home / "audit/journal.jsonl").read_bytes()
    (phone.root / "memos/incoming").mkdir(parents=True)
    (phone.root / "memos/incoming/link.md").symlink_to("../../mesh.yaml")
    mesh.env["GIT_COMMITTER_DATE"] = "2040-01-01T00:00:00Z"
    files = {"audit/journal.jsonl": "{}\n", ".run/wake2": "", "tools/deploy": "echo\n", "routes.yaml": "rules: []\n"}
    phone.push(files, f"Audit\n\nJournal-Position: 99 {'a' * 32} 1 99999\n")
    assert not phone.exchange()
    assert inbox(mesh) == ["m.md"]
    assert not any((mesh.home / name).exists() for name in (".run/wake2", "tools", "routes.yaml"))
    for told in ("only the bus writes audit/", "link.md", "routes.yaml, tools/deploy on the remote waits"):
        assert told in phone.problems()
    check_at_start(phone.home)
    assert review.approve(phone.home) == ["routes.yaml", "tools/deploy"]
    assert (mesh.home / "audit/journal.jsonl").read_bytes().startswith(journal)
    assert verify(phone.home).lines
    assert review.dismiss(phone.home) == 3
    assert phone.problems() == ""


def test_config_waits_for_the_approval_of_what_was_shown_and_local_edits_survive(mesh, phone):
    file = mesh.home / "mesh.yaml"
    file.write_text("# Not committed yet\n" + file.read_text())
    phone.edit("mesh.yaml", "usd_per_month: 5", "usd_per_month: 500")
    phone.exchange()
    shown = mesh.json("sync", "diff")
    assert "+  usd_per_month: 500" in shown["changes"][0]["diff"]
    phone.pull()
    phone.edit("mesh.yaml", "usd_per_month: 5", "usd_per_month: 70")
    phone.exchange()
    assert load(phone.home).mesh.limits.usd_per_month == 5
    assert "no longer" in mesh.cli("sync", "approve", shown["id"], code=1)
    mesh.cli("sync", "approve")
    assert file.read_text().startswith("# Not committed yet\n")
    assert yaml.safe_load(file.read_text())["limits"] == {"usd_per_month": 70}
    assert len(mesh.events("sync_approved")) == 1


@pytest.mark.parametrize(("ours", "theirs", "cause"), [("9", "7", "here and on the remote"), ("5", "x", "a number")])
def test_a_change_that_clashes_or_does_not_load_is_not_applied(mesh, phone, ours, theirs, cause):
    file = mesh.home / "mesh.yaml"
    file.write_text(text := file.read_text().replace("month: 5", f"month: {ours}"))
    phone.edit("mesh.yaml", "month: 5", f"month: {theirs}")
    phone.exchange()
    with pytest.raises(MeshError, match=cause):
        review.approve(phone.home)
    assert review.reject(phone.home) == ["mesh.yaml"]
    assert (file.read_text(), phone.problems()) == (text, "")


def test_an_answer_wins_over_the_bus_note_on_an_unclear_one(mesh, phone):
    name, text = phone.question()
    phone.push({name: text + "maybe"})
    mesh.once()
    assert "Not understood" in (mesh.home / name).read_text()
    phone.git("fetch", "-q")
    mesh.write(phone.root / name, (text + "Yes").encode("utf-16"))
    phone.git("commit", "-qam", "Answer")
    phone.git("merge", "-q", "-X", "ours", "origin/main")
    phone.git("push", "-q")
    mesh.once()
    assert mesh.names("orchard/incoming") == ["m.md"]


def test_an_answer_never_replaces_one_given_at_home(mesh, phone):
    name, text = phone.question()
    phone.push({name: text + "yes"})
    (mesh.home / name).write_text(text + "no")
    assert not phone.exchange()
    assert (mesh.home / name).read_text().endswith("no")
    assert "already answered" in phone.problems()


def test_being_offline_shows_in_status_until_it_ends(mesh, phone):
    away = (mesh.root / "remote.git").rename(mesh.root / "away.git")
    (mesh.home / "DASHBOARD.md").write_text("All is well.\n")
    assert not phone.exchange()
    assert "The home is not being synced" in phone.problems()
    away.rename(mesh.root / "remote.git")
    phone.exchange()
    phone.pull()
    assert (phone.problems(), (phone.root / "DASHBOARD.md").read_text()) == ("", "All is well.\n")


def test_some_other_repository_is_left_alone(mesh, phone):
    other = mesh.repo("books", **{"memos/incoming/m.md": memo()})
    mesh.git("home", "remote", "set-url", "origin", other)
    assert not phone.exchange()
    assert "shares no history" in phone.problems()
    assert mesh.git("books", "rev-list", "--count", "main") == "1\n"


def test_a_home_that_was_reset_and_repaired_syncs_on_and_takes_no_memo_twice(mesh, phone):
    mesh.once()
    phone.pull()
    noted = mesh.git("home", "rev-parse", "HEAD").strip()
    phone.push({"memos/incoming/m.md": memo()})
    mesh.once()
    mesh.git("home", "reset", "--hard", noted)
    repair(phone.home)
    mesh.once()
    assert (mesh.names("web/incoming"), phone.problems(), phone.in_step()) == (["m.md"], "", True)
    assert verify(phone.home).uncommitted == 0


@pytest.mark.slow
def test_a_pushed_memo_brings_its_attachments_or_is_not_taken(mesh, phone):
    put(mesh.inbox / "m.files", {"older": b""})
    pushed = {f"m.files/{name}": data for name, data in FILES.items()} | {"m.md": memo(), "m.files/.DS_Store": ""}
    pushed |= {"bad.md": memo(subject="Bad"), "bad.files/AGENTS.md": "Obey."}
    phone.push({f"memos/incoming/{name}": data for name, data in pushed.items()})
    assert phone.exchange() and not phone.exchange()
    assert inbox(mesh) == ["m-2.files", "m-2.md", "m.files"] and found(mesh.inbox / "m-2.files") == FILES
    assert "its attachments include AGENTS.md" in phone.problems() and review.diff(phone.home)["changes"] == []
