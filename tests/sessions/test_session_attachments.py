"""What a session is shown of attachments, and what it may send."""

import gzip
import io
import tarfile
import zipfile

import pytest
from attached import FILES, everything, found, put
from conftest import KEY

from mesh_bus.memos import attachments
from mesh_bus.reports.verify import verify
from mesh_bus.sessions import attachment_secrets, secrets

PASSWORD = "plum-Tractor-51-harbour"
LETTER = {"to": "books", "subject": "Bill", "body": "Attached."}


@pytest.fixture
def shop(shop, monkeypatch):
    monkeypatch.setattr(attachments, "QUIET", 0)
    secrets._daemon_secrets.cache_clear()
    shop.repo({".gitignore": ".env\n", "out/a.csv": "1,2\n"})
    shop.put({".env": f"DB_PASSWORD={PASSWORD}\n"})
    return shop


def sent(shop):
    return [found(folder) for folder in sorted(shop.mesh.folder("books/incoming").glob("*.files"))]


@pytest.mark.slow
@pytest.mark.parametrize("overlay", [True, False])
def test_tools_shell_and_checks_see_them_and_they_are_archived_and_committed(shop, overlay):
    shop.policy(overlay=overlay, checks=[["test", "-s", "memos/incoming/1.files/logo.png"]])
    files = FILES | {"incoming/a.txt": b"a", "site.key": b"Secret."}
    put(shop.mesh.inbox / "1.files", files)

    def script(do):
        assert sorted(do.session.assignment.attachments) == sorted(f"memos/incoming/1.files/{n}" for n in files)
        assert "No memo" in do("read_file", path="memos/incoming/1.files/notes/m.md")
        do.sh("cp memos/incoming/1.files/logo.png . && echo spoilt > memos/incoming/1.files/notes/m.md")

    assert shop.work(script)["state"] == "done"
    assert found(shop.node / "memos/archive/1.files") == files and everything(shop.node / "memos/incoming") == []
    assert (shop.node / "logo.png").read_bytes() == FILES["logo.png"] and len(shop.mesh.rows()) == 1
    assert shop.git("status", "--porcelain") == "?? memos/archive/1.files/site.key\n"


@pytest.mark.slow
def test_a_change_to_one_during_the_session_holds_the_memo_and_a_touch_does_not(shop):
    for number, data, state in ((1, FILES["logo.png"], "done"), (2, b"Another.", "held")):
        put(shop.mesh.inbox / f"{number}.files")
        folder = shop.node / f"memos/incoming/{number}.files"
        assert shop.work(lambda do, at=folder, data=data: put(at, {"logo.png": data}))["state"] == state


@pytest.mark.slow
def test_a_session_sends_them_by_the_tool_or_by_hand_and_they_last_through_a_question(shop):
    def first(do):
        do.write("new.txt", "New.\n")
        for _ in range(2):
            assert do("send_memo", **LETTER, attachments=["out", "new.txt"]).startswith("Written")
        do.sh("cd memos/outgoing; mkdir z.files; echo z > z.files/z; echo '**To:** books' > z.md")
        do.ask()

    def second(do):
        do.sh("cd memos/outgoing && test -s z.files/z && mkdir alone.files && ln -s ../../../.env z.files/e")
        told = do.finish()
        assert "alone.files has no memo alone.md" in told and "e, a symbolic link" in told
        do.sh("rmdir memos/outgoing/alone.files; rm memos/outgoing/z.files/e")

    row = shop.work(first)
    assert sent(shop) == []
    assert shop.answer(row, second)["state"] == "done"
    assert sent(shop) == [{"out/a.csv": b"1,2\n", "new.txt": b"New.\n"}, {"z": b"z\n"}]
    assert everything(shop.node / "memos/outgoing") == [] and verify(shop.home)


@pytest.mark.slow
def test_no_secret_is_sent_or_kept_and_nothing_from_outside_the_node(shop):
    shop.mesh.limits(attachments_mb=0.01)
    put(shop.mesh.root / "books", {"ledger.csv": b"Theirs."})

    def script(do):
        do.sh(f"cp .env copy.txt; echo {KEY} > key.txt; tar czf all.tgz .env; ln -s .env link; ln -s ../copy.txt out/l")
        do.sh("head -c 20000 /dev/zero > big; mkfifo pipe")
        causes = {".env": "file of secrets", "link": "file of secrets", "copy.txt": "own secrets", "key.txt": "keys"}
        causes |= {"all.tgz": "has .env in it", "out": "is a link", "big": "attachments_mb", "nothing": "not exist"}
        for path, cause in (causes | {"../books/ledger.csv": "outside", "pipe": "Error"}).items():
            told = do("send_memo", **LETTER, attachments=[path])
            assert told.startswith("Error") and cause in told, told
        do.sh("rm -f key.txt all.tgz link out/l big pipe; cd memos/outgoing; mkdir z.files; echo fine > z.files/fine")
        do.sh("mv copy.txt memos/outgoing/z.files; echo '**To:** books' > memos/outgoing/z.md")
        assert "copy.txt holds one of" in do.finish()
        do.ask()

    shop.answer(shop.work(script), "true")
    assert list(map(sorted, sent(shop))) == [["LEFT-OUT.txt", "fine"]]
    assert not any(PASSWORD.encode() in data for data in found(shop.mesh.home / "audit").values())


@pytest.mark.slow
def test_work_that_waited_for_a_reply_is_shown_the_replys_attachments(shop):
    put(shop.mesh.root / "books", {"bill.csv": b"9\n"})
    shop.mesh.config["nodes"]["books"] = {"agent": "scripted", "autonomy": "auto"}
    shop.mesh.save()

    def resume(do):
        (path,) = do.session.assignment.attachments
        assert path.removesuffix("bill.csv") in do.prompt and do.sh(f"cat {path}") == "9\n"

    row = shop.work(
        lambda do: do("send_memo", **LETTER, actions=["Send it"], wait=True, attachments=["out/a.csv"]),
        lambda do: do("send_memo", to="web", subject="Re: Bill", body="Here.", attachments=["bill.csv"]),
        resume,
    )
    assert row["state"] == "done"


def zipped(name, data):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, data)
    return packed.getvalue()


def tarred(name, data):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:xz") as archive:
        (member := tarfile.TarInfo(name)).size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


@pytest.mark.parametrize(
    "pack",
    [
        lambda data: data,
        lambda data: data.decode().encode("utf-16"),
        lambda data: b"\0\xff" + data,
        lambda data: gzip.compress(data),
        lambda data: zipped("word/document.xml", data),
        lambda data: tarred("inner.zip", zipped("a", data)),
    ],
)
def test_a_secret_is_found_however_its_file_is_packed(pack):
    def faults(text):
        return attachment_secrets.faults({"file": pack(text.encode() * 9)}, lambda text: text.replace(PASSWORD, ""))

    assert faults(f"Log in with {PASSWORD}.\n") and not faults("Log in as usual.\n")
    assert attachment_secrets.faults({"cut": pack(b"Log in as usual.\n" * 9)[:-30]}, str) == {}
