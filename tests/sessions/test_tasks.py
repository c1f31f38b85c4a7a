"""Typed tasks, priorities, the overseer and memory, through the daemon."""

import signal
from pathlib import Path

import pytest
from conftest import FINISH, memo, until

from mesh_bus.demo.scripted import Reply, call, steps

pytestmark = pytest.mark.slow

SCHEMA = {"type": "object", "required": ["slug"], "properties": {"slug": {"type": "string"}, "n": {"type": "integer"}}}


def typed(parameters, kind="sync_page", subject="Sync"):
    return f"---\nto: web\nsubject: {subject}\ntype: {kind}\nparameters: {parameters}\n---\n- [ ] Sync it\n"


def declare(mesh, script, **task):
    mesh.config["types"] = {"sync_page": {"parameters": SCHEMA, "run": ["sh", "-c", script], **task}}
    mesh.config["nodes"]["web"] = {"autonomy": "auto"}
    mesh.save()


def test_a_task_with_run_needs_no_model_and_its_output_becomes_the_notes(mesh, sandbox):
    mesh.repo("web")
    declare(mesh, "tee given.json; ! grep -q broken given.json || { seq 100000; exit 4; }")
    mesh.drop(typed("{slug: broken}", subject="Fails"), "1.md")
    mesh.drop(typed("{n: 3}", subject="Lacks"), "2.md")
    mesh.drop(typed("{slug: a}", "sync_pages", subject="Unknown"), "3.md")
    mesh.drop(memo(subject="Ordinary"), "4.md")
    mesh.once()
    assert "slug" in mesh.only(subject="Lacks", state="held")["reason"]
    assert "sync_pages" in mesh.only(subject="Unknown", state="held")["reason"]
    assert mesh.json("explain", mesh.inbox / "2.md")["decision"] == "hold"
    assert mesh.only(subject="Ordinary")["state"] == "waiting"
    output = Path(mesh.only(subject="Fails", state="held")["reason"].partition(" is in ")[2].partition(";")[0])
    assert "\n50000\n" in output.read_text()

    assert not (mesh.root / "web/given.json").exists()
    assert "slug" in mesh.cli("send", "web", "Bad", "--type", "sync_page", code=1)
    mesh.cli("send", "web", "Good", "-a", "Sync", "--type", "sync_page", "--param", "slug=034", "--param", "n=7")
    mesh.once()
    archived = Path(mesh.only(state="done")["path"]).read_text()
    assert '{"slug": "034", "n": 7}' in archived.partition("Completion Notes")[2]
    assert "given.json" in mesh.git("web", "show", "--name-only")


@pytest.mark.parametrize("idempotent", [True, False])
def test_only_an_idempotent_task_runs_again_after_a_crash(mesh, sandbox, idempotent):
    declare(mesh, "test -e begun || { touch begun; sleep 100; }", idempotent=idempotent)
    mesh.start()
    mesh.drop(typed("{slug: a}"))
    until(lambda: mesh.aside("begun"))
    mesh.stop(signal.SIGKILL)
    mesh.once()
    assert mesh.only()["state"] == ("done" if idempotent else "held")


def test_urgent_memos_that_keep_coming_do_not_starve_an_ordinary_one(mesh, sandbox):
    urgent = typed("{slug: a}").replace("to: web", "to: web\npriority: high")
    declare(mesh, f"cat > memos/outgoing/next.md <<'END'\n{urgent}END")
    mesh.limits(sessions_per_thread=14)
    mesh.drop(urgent, "1.md")
    mesh.drop(typed("{slug: a}", subject="Patient"), "2.md")
    mesh.once()
    started = [event["memo"] for event in mesh.events("session_started")]
    assert 0 < started.index(mesh.only(subject="Patient")["id"]) <= 10


def test_a_session_remembers_and_is_told_at_once_of_a_broken_contract(mesh, model):
    state = "## Quick Reference\n\n| Last Updated | 2020-01-01 |\n| Last Agent | me |\n\n## Recent Progress\n\n"
    web = mesh.repo("web", **{"STATE.md": state + "- Old news\n" * 70_000, "SOUL.md": "Be careful."})
    send = call("send_memo", to="infra", subject="Sync", body="", type="sync_page", parameters={"n": 1})
    model.script = steps([call("remember", text="The logo is teal."), send], FINISH)
    mesh.config["types"] = {"sync_page": {"parameters": SCHEMA}}
    mesh.agent(model, "web")
    for number in range(2):
        mesh.drop(memo(subject=f"Number {number}"), f"{number}.md")
    mesh.once()
    first, second, later, _ = model.requests
    assert first.system == second.system
    assert "Be careful." in first.system
    assert len(first.system) < 20_000
    assert ("teal" in first.system, "teal" in later.system) == (False, True)
    assert "slug" in second.results[1]
    now = (web / "STATE.md").read_text()
    assert "Did it." in now
    assert "2020-01-01 |" not in now
    assert mesh.git("web", "status", "--porcelain") == ""


def test_the_overseer_sees_the_scan_and_only_the_headers_and_the_operator_decides(mesh, model):
    def script(request):
        propose = [call("scan"), call("propose_recipient", project="books", why="It keeps the accounts.")]
        return Reply(calls=FINISH if request.turn else propose)

    model.script = script
    mesh.write(mesh.root / "books/STATE.md", "**Current focus:** Tax return\n")
    mesh.agent(model, "orchard", oversees=True)
    mesh.drop(memo(to="accountant", subject="An invoice") + "TOPSECRET")
    mesh.once()
    assert "An invoice" in model.requests[0].prompt
    assert "TOPSECRET" not in model.requests[-1].text
    assert "Tax return" in model.requests[-1].results[0]
    held = mesh.only(state="held")
    assert "proposes books" in held["reason"]
    assert mesh.names("books/incoming") == []
    mesh.cli("approve", held["id"])
    assert mesh.names("books/incoming") == ["m.md"]


def test_a_task_keeps_all_that_it_prints_can_run_again_and_leaves_a_blocker_standing(mesh, sandbox):
    entries = "".join(f"### 2020-01-{day:02}\n- Day {day}\n\n" for day in range(10, 0, -1))
    state = f"## Blockers\n\n### No API key (since 2020-01-01)\nAsked twice.\n\n## Recent Progress\n\n{entries}"
    web = mesh.repo("web", **{"STATE.md": state})
    (web / "STATE.md").write_text(state.replace("Day 1\n", "Day 1, private\n"))
    declare(mesh, "echo one; echo two >/dev/stderr; echo three")
    mesh.drop(typed("{slug: a}"))
    mesh.once()
    mesh.cli("reopen", mesh.only()["id"])
    mesh.once()
    assert Path(mesh.only(state="done")["path"]).read_text().count("one\ntwo\nthree") == 2
    assert next(row["status"] for row in mesh.json("scan") if row["node"] == "web") == "blocked"
    assert "private" not in mesh.git("web", "log", "-p")
