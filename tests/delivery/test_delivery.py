"""From a dropped file to its recipient's inbox."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from conftest import memo, until

from mesh_bus.config.home import Home
from mesh_bus.config.load import load
from mesh_bus.delivery.bus import Bus
from mesh_bus.delivery.intake import Intake
from mesh_bus.delivery.learn import learn_nodes

pytestmark = pytest.mark.slow


def test_a_memo_is_delivered_unchanged_and_committed(mesh):
    data = memo(sender="infra").replace("\n", "\r\n").encode("utf-16")
    mesh.drop(data)
    mesh.once()
    assert (mesh.folder("web/incoming") / "m.md").read_bytes() == data
    assert not list(mesh.inbox.iterdir())
    (row,) = mesh.json("list")
    assert (row["state"], row["from"], row["to"], row["subject"]) == ("waiting", "infra", "web", "Fix the footer")
    assert mesh.git("home", "status", "--porcelain", "audit") == ""
    assert [copy.read_bytes() for copy in mesh.home.glob("audit/memos/*/*.md")] == [data]


def test_a_run_with_nothing_to_do_adds_nothing(mesh):
    mesh.drop(memo())
    mesh.drop(memo(to="nobody"), "lost.md")
    os.mkfifo(mesh.inbox / "pipe.md")
    mesh.once()
    before = mesh.events(), mesh.git("home", "rev-parse", "HEAD")
    mesh.once()
    assert (mesh.events(), mesh.git("home", "rev-parse", "HEAD")) == before


def test_a_taken_name_gets_a_suffix(mesh):
    for number in range(3):
        mesh.drop(memo(subject=f"Number {number}"))
        mesh.once()
    assert mesh.names("web/incoming") == ["m-2.md", "m-3.md", "m.md"]
    assert "Number 0" in (mesh.folder("web/incoming") / "m.md").read_text()


def test_each_recipient_gets_a_copy_an_id_and_a_thread_and_cc_goes_to_the_archive(mesh):
    mesh.drop(memo(to="web, infra", extra="**Cc:** books"))
    mesh.once()
    rows = mesh.rows()
    assert {(r["to"], r["state"]) for r in rows} == {("web", "waiting"), ("infra", "waiting"), ("books", "done")}
    assert len({r["id"] for r in rows}) == len({r["thread"] for r in rows}) == 3
    assert mesh.names("books/archive") == mesh.names("web/incoming") == mesh.names("infra/incoming") == ["m.md"]
    assert mesh.names("books/incoming") == []


def test_the_boundary_holds_one_recipient_until_approved_and_nobody_gets_it_twice(mesh):
    path = mesh.drop(memo(to="infra, orchard", sender="web"))
    mesh.once()
    held = mesh.only(state="held")
    assert held["to"] == "orchard"
    assert f"mesh-bus approve {held['id']}" in held["reason"]
    assert path.exists()
    assert mesh.names("orchard/incoming") == []
    mesh.cli("approve", held["id"][:6])
    mesh.once()
    assert mesh.names("orchard/incoming") == mesh.names("infra/incoming") == ["m.md"]
    assert not path.exists()


def test_a_memo_in_a_nodes_folder_is_sent_by_that_node_whatever_it_says(mesh):
    mesh.once()
    mesh.drop(memo(to="orchard"), into="web/outgoing")
    mesh.drop(memo(to="orchard", sender="orchard"), into="infra/incoming")
    mesh.drop(memo(to="books"), into="infra/outgoing")
    mesh.once()
    assert len(mesh.rows(state="held")) == 2
    assert mesh.names("orchard/incoming") == []
    assert mesh.only(to="books")["from"] == "infra"


def test_saving_a_fix_routes_a_memo_again_under_its_id(mesh):
    mesh.start()
    path = mesh.drop(memo(to="infro"))
    held = mesh.wait(state="held")
    assert "infra" in held["reason"]
    assert "cannot mend" in mesh.cli("approve", held["id"], code=1)
    path.write_text(memo(to="infra"))
    assert mesh.wait(to="infra", state="waiting")["id"] == held["id"]


def test_rules_redirect_hold_and_reject_and_explain_names_them(mesh):
    mesh.rules(
        {"name": "to-books", "match": {"subject": "*invoice*"}, "to": "books"},
        {"name": "careful", "match": {"subject": "*production*"}, "action": "hold"},
        {"name": "no-spam", "match": {"subject": "*lottery*"}, "action": "reject"},
    )
    for subject in ("Invoice", "Production", "Lottery"):
        mesh.drop(memo(subject=subject), f"{subject}.md")
    mesh.drop(memo(to=None, subject="Lottery again"), "again.md")
    dry = mesh.json("explain", mesh.inbox / "Invoice.md")
    assert (dry["decision"], dry["to"], dry["open_actions"]) == ("deliver", ["books"], 1)
    assert "to-books" in dry["reason"]
    mesh.once()
    assert mesh.json("explain", mesh.only(to="books")["id"])["rule"] == "to-books"
    assert "careful" in mesh.only(state="held")["reason"]
    assert sorted(os.listdir(mesh.home / "memos/archive/rejected")) == ["Lottery.md", "again.md"]
    mesh.rules()
    mesh.once()
    assert mesh.names("web/incoming") == ["Production.md"]


def test_a_file_is_not_read_while_its_writer_has_it_open(mesh):
    mesh.start()
    with (mesh.inbox / "slow.md").open("w") as file:
        file.write(memo())
        file.flush()
        os.utime(file.name, (0, 0))
        mesh.settle()
        mesh.drop(memo(to="infra"))
        mesh.wait(to="infra")
        assert not mesh.rows(to="web")
        file.write("The end.\n")
    until(lambda: mesh.names("web/incoming"))
    assert (mesh.folder("web/incoming") / "slow.md").read_text().endswith("The end.\n")


def test_bad_files_are_held_with_their_reason_and_stop_nothing(mesh):
    mesh.limits(memo_bytes=5000)
    secret = mesh.write(mesh.root / "secret.md", memo(subject="Secret"))
    (mesh.inbox / "link.md").symlink_to(secret)
    os.mkfifo(mesh.inbox / "pipe.md")
    mesh.drop(bytes(range(256)) * 4, "binary.md")
    mesh.drop(memo(subject="Huge") + "x" * 6000, "huge.md")
    bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
    bomb += "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))
    mesh.drop(f"---\nto: web\n{bomb}---\n", "bomb.md")
    mesh.drop("not a memo", "notes.txt")
    mesh.drop(memo(), os.fsdecode(b"caf\xe9.md"))
    mesh.once()
    reasons = {Path(row["path"]).stem: row["reason"] for row in mesh.rows(state="held")}
    causes = {"link": "link", "pipe": "pipe", "binary": "text", "huge": "memo_bytes", "bomb": "alias"}
    assert reasons.keys() == causes.keys()
    assert all(cause in reasons[name] for name, cause in causes.items()), reasons
    assert len(mesh.names("web/incoming")) == 1
    assert mesh.json("status")["other_files"] == 1
    assert "Secret" not in mesh.cli("log", "--json")

    mesh.cli("reject", mesh.only(path=str(mesh.inbox / "link.md"))["id"])
    assert (mesh.home / "memos/archive/rejected/link.md").is_symlink()
    mesh.limits(memo_bytes=50000)
    mesh.once()
    assert "huge.md" in mesh.names("web/incoming")


@pytest.mark.parametrize("mount_point_stays", [False, True])
def test_memos_wait_for_a_missing_node_which_is_never_created(mesh, mount_point_stays):
    mesh.drop(memo(subject="Before"), "before.md")
    mesh.start()
    mesh.wait(to="web")
    web = mesh.root / "web"
    web.rename(mesh.root / "unmounted")
    if mount_point_stays:
        web.mkdir()
    mesh.drop(memo(subject="After"))
    assert "missing" in mesh.wait(subject="After")["reason"]
    mesh.settle()
    assert list(web.glob("*")) == []
    assert web.exists() == mount_point_stays
    assert any("web" in problem for problem in mesh.json("status")["problems"])
    (mesh.root / "unmounted").rename(web)
    until(lambda: mesh.names("web/incoming") == ["before.md", "m.md"])
    assert {row["state"] for row in mesh.rows()} == {"waiting"}


def test_delivery_crosses_filesystems(mesh):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == mesh.root.stat().st_dev:
        pytest.skip("no second filesystem")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as far:
        mesh.add("far", "harbor", Path(far))
        mesh.drop(memo(to="far"))
        mesh.once()
        assert os.listdir(f"{far}/memos/incoming") == ["m.md"]
        assert os.listdir(mesh.inbox) == []


def test_a_linked_inbox_is_not_written_through(mesh):
    mesh.once()
    mesh.folder("web/incoming").rmdir()
    mesh.folder("web/incoming").symlink_to(mesh.folder("orchard/incoming"))
    mesh.drop(memo())
    mesh.once()
    assert mesh.names("orchard/incoming") == []
    assert "link" in mesh.only()["reason"]


def test_a_memo_is_never_delivered_under_the_name_of_an_instruction_file(mesh):
    mesh.drop(memo(), "CLAUDE.md")
    mesh.once()
    assert mesh.names("web/incoming") == ["MEMO-CLAUDE.md"]


def test_copies_carried_by_hand_are_not_doubled(mesh):
    mesh.write(mesh.folder("web/outgoing/old.md"), memo(to="infra", subject="Old"))
    mesh.write(mesh.folder("infra/archive/old.md"), memo(to="infra", subject="Old") + "Done long ago.")
    mesh.once()
    assert "already" in mesh.only(state="held")["reason"]
    for node in ("web", "infra"):
        mesh.drop(memo(to="web, infra", sender="books"), into=f"{node}/incoming")
    mesh.once()
    assert mesh.names("web/incoming") == mesh.names("infra/incoming") == ["m.md"]


def test_archiving_by_hand_is_done_and_listed_if_early(mesh):
    for name in ("early", "whole"):
        mesh.drop(memo(subject=name), f"{name}.md")
    mesh.once()
    archive = mesh.folder("web/archive")
    archive.mkdir()
    (mesh.folder("web/incoming") / "early.md").rename(archive / "early.md")
    (archive / "2027-whole.md").write_text(memo(subject="whole").replace("[ ]", "[x]"))
    (mesh.folder("web/incoming") / "whole.md").unlink()
    mesh.once()
    assert len(mesh.rows(state="done")) == 2
    assert [row["subject"] for row in mesh.json("status")["archived_early"]] == ["early"]


def test_a_vanished_memo_is_held_until_it_is_back_or_reopened(mesh):
    mesh.drop(memo())
    mesh.start()
    row = mesh.wait(to="web")
    path = Path(row["path"])
    until(path.exists)
    path.rename(mesh.root / "aside.md")
    assert "missing" in mesh.wait(state="held")["reason"]
    shutil.copy(mesh.root / "aside.md", path)
    assert mesh.wait(state="waiting")["id"] == row["id"]
    path.unlink()
    mesh.wait(state="held")
    mesh.cli("reopen", row["id"])
    assert path.read_text() == memo()
    assert mesh.only()["state"] == "waiting"


def test_a_renamed_memo_keeps_its_id(mesh):
    mesh.drop(memo())
    mesh.once()
    row = mesh.only()
    renamed = Path(row["path"]).rename(mesh.folder("web/incoming/better.md"))
    mesh.once()
    assert mesh.only() == row | {"path": str(renamed)}


def test_a_rejected_memo_can_be_reopened(mesh):
    (sent,) = mesh.json("send", "--to", "web", "--subject", "Hello", "--action", "Wave")
    mesh.cli("reject", sent["id"])
    assert (len(mesh.names("web/archive/rejected")), mesh.names("web/incoming")) == (1, [])
    mesh.cli("reopen", sent["id"])
    assert (mesh.names("web/archive/rejected"), len(mesh.names("web/incoming"))) == ([], 1)
    assert mesh.json("status")["counts"] | {"waiting": 0} == dict.fromkeys(mesh.json("status")["counts"], 0)


def test_a_reply_by_hand_joins_its_thread_and_may_cross_back(mesh):
    mesh.once()
    mesh.drop(memo(to="orchard", subject="Shared host"), into="web/outgoing")
    mesh.once()
    first = mesh.only(state="held")
    mesh.cli("approve", first["id"])
    mesh.drop(memo(to="web", subject="Re: Shared host"), into="orchard/outgoing")
    mesh.drop(memo(to="web", subject="Something else"), "other.md", into="orchard/outgoing")
    mesh.once()
    assert mesh.only(to="web", state="waiting")["thread"] == first["thread"]
    assert mesh.only(state="held")["subject"] == "Something else"


def test_an_edit_in_the_instant_of_delivery_is_a_new_memo_and_does_not_reach_the_recipient(mesh):
    path = mesh.drop(memo())
    bus = Bus(load(Home(mesh.home)))
    with bus.transaction():
        learn_nodes(bus)
        Intake(bus, {}).catch_up(str(path))
        path.write_text(memo(to="orchard", subject="Private"))
    assert (mesh.folder("web/incoming") / "m.md").read_text() == memo()
    mesh.once()
    assert {(row["to"], row["subject"]) for row in mesh.rows()} == {("web", "Fix the footer"), ("orchard", "Private")}


def test_what_was_deleted_or_edited_while_the_bus_was_down_is_not_delivered_as_it_was(mesh):
    mesh.rules({"name": "careful", "match": {"subject": "*"}, "action": "hold"})
    deleted, edited = mesh.drop(memo(), "deleted.md"), mesh.drop(memo(subject="Old"), "edited.md")
    mesh.once()
    deleted.unlink()
    mesh.write(edited, memo(subject="New"))
    mesh.rules()
    mesh.once()
    assert mesh.names("web/incoming") == ["edited.md"]
    assert mesh.only(state="waiting")["subject"] == "New"


def test_an_empty_file_that_comes_and_goes_stops_nothing(mesh):
    for present in (True, False, True):
        mesh.drop("") if present else (mesh.inbox / "m.md").unlink()
        mesh.once()
    assert "empty" in mesh.only(state="held")["reason"]


def test_a_new_from_under_an_old_name_meets_the_boundary(mesh):
    mesh.drop(memo(sender="infra"))
    mesh.once()
    mesh.drop(memo(sender="orchard"), into="web/incoming")
    mesh.once()
    assert "boundary" in mesh.only(state="held")["reason"]


def test_a_memo_that_cannot_be_filed_stops_no_other_and_filing_keeps_permissions(mesh):
    mesh.rules({"name": "no", "match": {"subject": "Spam"}, "action": "reject"})
    obstacle = mesh.write(mesh.home / "memos/archive", "a file")
    mesh.drop(memo(subject="Spam"), "a.md").chmod(0o600)
    mesh.drop(memo())
    mesh.once()
    assert "cannot be filed" in mesh.only(subject="Spam")["reason"]
    assert mesh.names("web/incoming") == ["m.md"]
    obstacle.unlink()
    mesh.once()
    assert (obstacle / "rejected/a.md").stat().st_mode & 0o777 == 0o600
