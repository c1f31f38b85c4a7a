"""`mesh-bus mcp` in a person's own session, through the official SDK's client."""

import json
from contextlib import contextmanager

import pytest
from anyio.from_thread import start_blocking_portal
from attached import FILES, found, put
from conftest import memo
from mcp import Client, StdioServerParameters


@contextmanager
def desk(mesh, node):
    command, *args = mesh.command("mcp")
    server = StdioServerParameters(command=command, args=args, env=mesh.env, cwd=mesh.root / node / "memos")
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:

        def call(name, **arguments):
            result = portal.call(client.call_tool, name, arguments)
            assert result.is_error == result.content[0].text.startswith("Error:")
            return result.content[0].text

        call.tools = [tool.name for tool in portal.call(client.list_tools).tools]
        yield call


def test_a_person_finishes_a_memo_through_the_same_gate(mesh, sandbox):
    mesh.config["agents"]["idle"] = {"command": ["true"]}
    mesh.config["nodes"]["web"] = {"agent": "idle", "checks": [["test", "-e", "footer.txt"]]}
    mesh.save()
    mesh.drop(memo(subject="Année", actions=["One", "Two"]).encode("utf-16"), into="web/incoming")
    with desk(mesh, "web") as call:
        (row,) = json.loads(call("list_inbox"))
        assert row["subject"] == "Année"
        assert "- [ ] Two" in call("read_memo", memo="m.md")
        assert call("tick_action", memo=row["id"], number=1).endswith("open: 1.")
        assert call("tick_action", memo=row["id"], number=9).startswith("Error")
        assert '"Two"' in call("finish", memo=row["id"], notes="Done.")
        call("tick_action", memo=row["id"], number=2)
        assert "no new text" in call("finish", memo=row["id"], notes=" ")
        assert "test -e footer.txt" in call("finish", memo=row["id"], notes="Done.")
        assert mesh.names("web/archive") == []
        (mesh.root / "web/footer.txt").touch()
        assert "archived" in call("finish", memo=row["id"], notes="All done.")
    assert mesh.only()["state"] == "done"
    assert "All done." in (mesh.folder("web/archive") / "m.md").read_text()


def test_a_person_sends_as_their_node_approves_nothing_and_sees_no_other_organization(mesh):
    mesh.rules({"name": "mine", "match": {"subject": "*production*"}, "action": "hold"})
    mesh.drop(memo(to="orchard", subject="Apples"), "apples.md")
    mesh.drop(memo(sender="orchard", subject="Pears"), "pears.md", into="web/incoming")
    mesh.drop(memo(subject="Wipe production"), "wipe.md", into="web/incoming")
    mesh.once()
    with desk(mesh, "web") as call:
        assert set(call.tools) == {"list_inbox", "read_memo", "list_recipients", "send_memo", "tick_action", "finish"}
        assert sorted(node["name"] for node in json.loads(call("list_recipients"))) == ["books", "infra"]
        assert call("list_inbox") == "[]"
        for row in mesh.rows():
            assert "See list_inbox" in call("read_memo", memo=row["id"])
            assert "See list_inbox" in call("finish", memo=row["id"], notes="Done.")
        assert "is delivered" in call("send_memo", to="infra", subject="Renew", body="Please.")
        assert "waits for the operator" in call("send_memo", to="orchard", subject="Hello", body="Hi.")
        assert "orchard" not in call("send_memo", to="orchar", subject="Hello", body="Hi.")
    assert mesh.only(subject="Renew")["from"] == "web"
    assert mesh.only(subject="Hello")["state"] == "held"
    assert mesh.names("orchard/incoming") == ["apples.md"]


def test_outside_any_node_it_says_what_to_do(mesh):
    assert "name the node" in mesh.cli("mcp", code=1, stdin="")


def test_a_persons_finish_lints_what_was_written_since_the_memo_came(mesh):
    mesh.repo("web", **{"old.md": "[gone](nowhere.md)\n"})
    mesh.drop(memo(), into="web/incoming")
    mesh.once()
    key = "AKIA" + "Q7PM2XK4TB6WZ3NR"
    with desk(mesh, "web") as call:
        call("tick_action", memo="m.md", number=1)
        mesh.write(mesh.root / "web/old.md", "[gone](nowhere.md)\nMore.\n")
        mesh.write(mesh.root / "web/deploy.md", f"The key is {key}\n")
        refusal = call("finish", memo="m.md", notes="Done.")
        assert "deploy.md" in refusal and "old.md" not in refusal and key not in refusal
        mesh.write(mesh.root / "web/deploy.md", "The key is in the vault.\n")
        assert "archived" in call("finish", memo="m.md", notes="Done.")


@pytest.mark.slow
def test_a_person_sends_attachments_but_no_secret_and_finishes_a_memo_that_has_some(mesh):
    put(mesh.root / "web", FILES | {".env": b"DB_PASSWORD=plum-Tractor-51\n", "log.txt": b"As plum-Tractor-51\n"})
    letter = {"to": "books", "subject": "Logo", "body": "Here."}
    with desk(mesh, "web") as call:
        for path, cause in ((".env", "file of secrets"), ("log.txt", "own secrets"), ("../books", "outside")):
            assert cause in call("send_memo", **letter, attachments=[path])
        assert "is delivered" in call("send_memo", **letter, attachments=["logo.png", "notes"])
    with desk(mesh, "books") as call:
        (row,) = json.loads(call("list_inbox"))
        assert (mesh.root / "books" / row["attachments"][0]).read_bytes() == FILES["logo.png"]
        assert "archived" in call("finish", memo=row["id"], notes="Seen.")
    assert [found(folder) for folder in mesh.folder("books/archive").glob("*.files")] == [FILES]
