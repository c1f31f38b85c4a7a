"""delete_file and move_file, with no stage, on an overlay and on a copy."""

import os
import random
import shutil
from contextlib import nullcontext

import pytest
from workshop import NINE

pytestmark = pytest.mark.slow


@pytest.fixture(params=["aside", "overlay", "copy"])
def work(shop, request):
    """Like `shop.work`, with a stage open all the while as under a vendor's CLI, or with none."""
    shop.policy(overlay=request.param != "copy")

    def work(script):
        def agent(do):
            with nullcontext() if request.param == "aside" else do.session.place.workspace.staged():
                script(do)

        return shop.work(agent)

    return work


def move(do, path, to):
    assert (result := do("move_file", path=path, to=to)).startswith("Moved"), result


def delete(do, path):
    assert (result := do("delete_file", path=path)).startswith("Deleted"), result


def test_a_moved_folder_is_committed_as_a_move_without_the_operators_work(shop, work):
    shop.repo({".gitignore": "old/local.db\n", "old/a": NINE, "old/sub/run": "#!/bin/sh\r\n", "gone/x": "x\n"})
    shop.change("old/a", "line 1", "mine")
    shop.put({"old/draft": "my draft\n", "old/local.db": b"\0rows of data"})
    (shop.node / "old/sub/run").chmod(0o640)
    (shop.node / "old/link").symlink_to("a")
    (shop.node / "old/empty").mkdir(0o700)
    before, status = shop.files(), shop.status()

    def agent(do):
        move(do, "old", "src/new")
        delete(do, "gone")
        assert do("list_files").split() == [".gitignore", "README.md", "memos/", "src/"]
        assert shop.files() == before

    row = work(agent)
    assert row["state"] == "done", row["reason"]
    assert {name.replace("src/new", "old"): each for name, each in shop.files().items() if name != "src"} == {
        name: each for name, each in before.items() if not name.startswith("gone")
    }
    assert shop.committed() == {
        "old/a": "D",
        "old/sub/run": "D",
        "gone/x": "D",
        "src/new/a": "A",
        "src/new/sub/run": "A",
    }
    assert "R100\told/a\tsrc/new/a" in shop.git("show", "-M", "--name-status") and " M src/new/a" in shop.status()
    shop.undo(row)
    assert shop.files() == before and shop.status() == status


@pytest.mark.parametrize("edits_first", [True, False])
def test_the_operators_edit_follows_a_file_that_is_moved_and_edited(shop, work, edits_first):
    shop.repo({"a": NINE})

    def agent(do):
        if edits_first:
            do.edit("a", "line 9", "the agent's")
        move(do, "a", "b")
        shop.change("a", "line 1", "mine")
        move(do, "b", "c/")
        if not edits_first:
            do.edit("c/b", "line 9", "the agent's")

    assert work(agent)["state"] == "done"
    assert shop.head("c/b") == NINE.replace("line 9", "the agent's") and not (shop.node / "a").exists()
    assert shop.text("c/b") == shop.head("c/b").replace("line 1", "mine")


def test_deleting_what_git_cannot_give_back_needs_an_approval(shop, work):
    shop.repo({"d/a": "a\n"})
    shop.put({"d/draft": "my only copy\n"})

    def agent(do):
        delete(do, "d")
        shop.put({"d/later": "saved afterwards\n"})

    row = work(agent)
    assert row["state"] == "held" and "(d/draft)" in row["reason"]
    assert shop.approve(row)["state"] == "done" and os.listdir(shop.node / "d") == ["later"]
    shop.undo(row)
    assert shop.text("d/draft") == "my only copy\n"


def test_what_is_closed_or_protected_is_neither_moved_nor_deleted(shop, work):
    shop.repo({"a": "a\n", "b": "b\n", "docs/CLAUDE.md": "Rules\n", "d/x": "x\n", "CLAUDE.md": "Rules\n"})
    shop.put({"lib/sub/.git/HEAD": "x", "../books/ledger": "theirs\n"})
    shop.mesh.add("inner", "harbor", shop.node / "clients/inner")
    (shop.node / "out").symlink_to("../books")
    shop.run()  # the daemon marks the inner node as its own
    before = shop.files()
    closed = [".", "", "d/..", "..", ".git", ".git/HEAD", "memos", "memos/incoming", "CLAUDE.md", "docs", "lib"]
    closed += ["clients", "clients/inner", "out/ledger", "../books/ledger", "~/x", "nowhere", "a\0", str(shop.node)]
    taken = ["b", "d", "a", ".", ".git/x", "d/.git", "AGENTS.md", "skills/x", "out/x", "clients/inner/x", "b/x", "out"]

    def agent(do):
        for path in closed:
            assert do("delete_file", path=path).startswith("Error"), path
            assert do("move_file", path=path, to="free").startswith("Error"), path
        for to in [*taken, "x" * 300]:
            assert do("move_file", path="a", to=to).startswith("Error"), to
        assert "into itself" in do("move_file", path="d", to="d/e")
        assert "protected" in do("move_file", path="d", to=".claude")
        delete(do, "out")

    shop.approve(work(agent))
    del before["out"]
    assert shop.files() == before and shop.text("../books/ledger") == "theirs\n"


def test_a_memo_can_be_withdrawn_and_a_file_taken_from_memos(shop):
    shop.repo()

    def agent(do):
        do.write("memos/outgoing/x.md", "**To:** books\n")
        do.write("memos/outgoing/y.md", "A draft\n")
        delete(do, "memos/outgoing/x.md")
        move(do, "memos/outgoing/y.md", "drafts/")

    assert shop.work(agent)["state"] == "done"
    assert shop.committed() == {"drafts/y.md": "A"} and len(shop.mesh.rows()) == 1


def test_a_rule_change_may_move_a_skill(shop):
    shop.repo({"skills/old/SKILL.md": "---\nname: old\ndescription: Does it.\n---\n# Do it\n"})

    def agent(do):
        move(do, "skills/old", "skills/new")
        do.edit("skills/new/SKILL.md", "name: old", "name: new")

    row = shop.work(agent, extra="**Type:** rule_change")
    assert row["state"] == "held" and shop.approve(row)["state"] == "done"
    assert os.listdir(shop.node / "skills") == ["new"]


def test_a_move_counts_toward_change_mb(shop, work):
    shop.repo({"big": "x" * 200_000})
    shop.mesh.limits(change_mb=0.1)
    work(lambda do: shop.prompts.append(do("move_file", path="big", to="large")))
    assert "change_mb" in shop.prompts[-1] and (shop.node / "big").exists()


@pytest.mark.parametrize("seed", range(4))
def test_any_series_of_calls_lands_as_it_would_on_a_plain_folder(shop, work, tmp_path, seed):
    shop.repo({name: f"The text of {name}\n" for name in ("t/a/a", "t/a/b/a", "t/a/b/c", "t/b", "t/c/a")})
    plain, dice, before = tmp_path / "plain", random.Random(seed), shop.files()
    shutil.copytree(shop.node / "t", plain / "t")

    def files(root):
        return {str(path.relative_to(root)): path.read_text() for path in (root / "t").rglob("*") if path.is_file()}

    def agent(do):
        for number in range(80):
            path, to = ("/".join(["t", *dice.choices("abc", k=dice.randint(1, 3))]) for _ in range(2))
            source, target = plain / path, plain / to
            is_blocked = any(folder.is_file() for folder in target.parents)
            match dice.choice(["write", "move", "move", "move", "delete"]):
                case "write" if not (is_blocked or target.is_dir()):
                    do.write(to, f"Written as number {number}\n")
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_text(f"Written as number {number}\n")
                case "move" if source.exists() and not (is_blocked or target.exists() or source in target.parents):
                    move(do, path, to)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    source.rename(target)
                case "move":
                    assert do("move_file", path=path, to=to).startswith("Error")
                case "delete" if source.exists():
                    delete(do, path)
                    shutil.rmtree(source) if source.is_dir() else source.unlink()
            assert do("list_files", pattern="t/**").removeprefix("No file matches.").split() == sorted(files(plain))
            if number == 40 and seed % 2:
                assert do.sh("find t -type f | LC_ALL=C sort").split() == sorted(files(plain))

    row = work(agent)
    assert row["state"] == "done", row["reason"]
    assert files(shop.node) == files(plain) and not shop.status()
    shop.undo(row)
    assert shop.files() == before
