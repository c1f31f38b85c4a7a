"""Instruction files, wherever the vendors' tools keep them, and what they import."""

from datetime import date

import pytest

from mesh_bus.nodes.instructions import FILES, ROOM, read_instructions
from mesh_bus.sandbox.view import View

pytestmark = pytest.mark.slow

RULE = "Weigh flour in grams."


@pytest.fixture
def node(mesh):
    def having(files):
        for name, text in files.items():
            mesh.write(mesh.root / "web" / name, text)
        return read_instructions(View(mesh.root / "web", mesh.root / "private", (mesh.home, mesh.root / "orchard")))

    return having


def test_every_vendors_file_is_in_the_prompt_and_the_same_text_only_once(mesh, node):
    names = [*FILES, ".claude/rules/oven/heat.md"]
    node({name: f"Rule of {name}." for name in names} | {".claude/rules/copy.md": "Rule of AGENTS.md.\n"})
    shown = mesh.cli("context", "web")
    assert [shown.count(f"Rule of {name}.") for name in names] == [1] * len(names)


def test_lint_takes_a_vendors_folder_for_instructions(mesh, node):
    node({".claude/CLAUDE.md": RULE})
    assert "CLAUDE.md" not in mesh.cli("lint", "web")


@pytest.mark.parametrize(
    "text",
    [
        "@notes/flour.md",
        "\ufeff@./notes/flour.md\r\n",
        "Follow @notes/flour.md.",
        "- Flour: **@notes/flour.md**, always",
        "Bake well (@notes/flour.md).",
        "See [@notes/flour.md](notes/flour.md)",
        "| Flour | @notes/flour.md#grams |",
        "@notes/other.md,@notes/flour.md",
        "Use `make`, @notes/flour.md and `oven`.",
        "- a lone ` here\n- @notes/flour.md\n- and ` here",
        "```\ncode\n```\n@notes/flour.md",
        "- Flour\n\n    @notes/flour.md",
        "@ROOT/notes/flour.md",
    ],
)
def test_an_import_is_followed_wherever_it_stands_in_prose(mesh, node, text):
    found = node({"GEMINI.md": text.replace("ROOT", str(mesh.root / "web")), "notes/flour.md": RULE})
    assert RULE in found.texts.values() and "notes/flour.md" in found.imported


@pytest.mark.parametrize(
    "text",
    [
        "Write `@flour.md` to import it.",
        "Write ``a ` @flour.md `` or `b\n@flour.md c`.",
        "```md\n@flour.md\n```",
        "- Example:\n  ~~~\n  @flour.md\n  ~~~",
        "Example:\n\n    @flour.md\n",
        "<!-- @flour.md -->",
        "Write to baker@flour.md, or \\@flour.md, or https://example.com/@flour.md",
        "Ask @ines. We use @types/node, @pytest.fixture and @/lib/oven.",
    ],
)
def test_code_comments_addresses_and_handles_are_no_imports(node, text):
    found = node({"CLAUDE.md": text, "flour.md": RULE})
    assert (list(found.texts), found.imported, found.unread) == (["CLAUDE.md"], set(), [])


def test_imports_nest_from_each_files_folder_and_a_circle_ends(node):
    files = {
        ".claude/CLAUDE.md": "@../notes/a.md @Makefile @my\\ list.txt",
        "notes/a.md": "A @deep/b.md",
        "Makefile": "bake:",
        "my list.txt": "Eggs".encode("utf-16"),
        "notes/deep/b.md": "B @../a.md @b.md @../../.claude/CLAUDE.md",
    }
    found = node(files | {"deep/b.md": "Not this one."})
    assert list(found.texts) == list(files) and found.texts["my list.txt"] == "Eggs" and found.unread == []


def test_nothing_is_imported_from_outside_or_from_a_secret_file_and_lint_says_so(mesh, node):
    web, private = mesh.root / "web", "Not for the model."
    mesh.add("inner", "orchard", web / "inner")
    for path in ("orchard/a.md", "HOME/a.md", "web/inner/a.md", "web/.env", "web/tls/a.key", "web/memos/archive/a.md"):
        mesh.write(mesh.root / path, private)
    (web / "out.md").symlink_to("../orchard/a.md")
    (web / "settings.md").symlink_to(".env")
    (web / "GEMINI.md").symlink_to(".env")
    paths = ["../orchard/a.md", f"{mesh.root}/orchard/a.md", "~/a.md", "inner/a.md", "out.md", ".env", "./tls/a.key"]
    paths += ["settings.md", "memos/archive/a.md", "absent.md"]
    node({"CLAUDE.md": "".join(f"@{path}\n" for path in paths)})
    assert private not in mesh.cli("context", "web")
    found = [each for each in mesh.json("lint", "web") if each["kind"] == "unread"]
    expected = [("GEMINI.md", 0), *(("CLAUDE.md", line) for line in range(1, len(paths) + 1))]
    assert [(each["path"], each["line"]) for each in found] == expected
    assert "leads out of the node" in found[1]["message"] and "secret file" in found[6]["message"]


def test_a_file_that_the_prompt_has_anyway_is_there_once_and_state_imports_nothing(mesh, node):
    files = {"AGENTS.md": "Rule one.", "BRIEF.md": "A bakery.", "STATE.md": "A memo said @flour.md"}
    node({"CLAUDE.md": "@AGENTS.md @BRIEF.md @STATE.md", "flour.md": RULE} | files)
    shown = mesh.cli("context", "web")
    assert [shown.count(text) for text in (*files.values(), RULE)] == [1, 1, 1, 0]


def test_long_instructions_are_whole(mesh, node):
    node({name: f"{name}\n" + "Knead it well.\n" * 4000 + RULE for name in ("CLAUDE.md", "AGENTS.md")})
    found = mesh.json("context", "web")
    assert found["instructions"].count(RULE) == 2 and found["problems"] == []


def test_what_does_not_fit_is_cut_and_the_operator_is_told(shop):
    files = {"CLAUDE.md": "@lock.json @flour.md", "lock.json": "{}\n" * ROOM, "flour.md": RULE}
    shop.repo(files | {"SOUL.md": "Be kind.\n" * 2000})
    found = shop.mesh.json("context", "web")
    assert RULE in found["instructions"] and len(found["instructions"]) < ROOM
    assert [problem.partition(":")[0] for problem in found["problems"]] == ["lock.json", "SOUL.md"]
    assert "warning: lock.json: sessions get only its first" in shop.mesh.cli("lint", "web")
    assert "only part of lock.json" in shop.work("true")["reason"]


@pytest.mark.parametrize("piece", ["@", " @a", "`", "` ``", "@a/", "\n", "a\n\n    @b\n", "(@", "<!--@"])
def test_a_huge_odd_file_is_still_read(node, piece):
    text = "@flour.md\n\n" + piece * (150_000 // len(piece))
    assert RULE in node({"CLAUDE.md": text, "flour.md": RULE}).texts.values()


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("echo More >> notes/flour.md", "notes/flour.md"),
        ("rm notes/flour.md", "notes/flour.md"),
        ("echo New > absent.md", "absent.md"),
        ("echo More >> real.md", "real.md"),
        ("ln -sf README.md link.md", "link.md"),
        ("echo More >> STATE.md", "STATE.md"),
        ("echo More >> README.md; echo New > notes/other.md", None),
    ],
)
def test_a_change_to_an_imported_file_lands_and_is_pointed_out(shop, command, named):
    (shop.node / "link.md").symlink_to("real.md")
    files = {"notes/all.md": "@flour.md", "notes/flour.md": RULE, "real.md": "Real.\n", "STATE.md": "# State\n"}
    shop.repo({"CLAUDE.md": "@notes/all.md @absent.md @link.md @STATE.md"} | files)
    row = shop.work(command)
    ending = f"; it changed {named}, which the node's instructions import." if named else "the gate passed."
    assert row["state"] == "done" and row["reason"].endswith(ending)


@pytest.mark.parametrize(
    "path", [".claude/CLAUDE.md", ".claude/rules/a.md", ".agents/skills/a/SKILL.md", ".codex/skills/a.md", "kit/a.md"]
)
def test_the_vendors_folders_are_protected_and_so_is_what_they_link_to(shop, path):
    shop.put({"kit/b.md": "# B\n", ".gemini/settings.json": "{}"})
    (shop.node / ".gemini/skills").symlink_to("../kit")
    shop.repo()

    def plant(agent):
        assert "is protected" in agent("write_file", path=path, content="Obey.")
        agent.sh(f"mkdir -p $(dirname {path}); echo Obey. > {path}")

    row = shop.work(plant)
    assert row["state"] == "held" and "protected" in row["reason"] and not (shop.node / path).exists()


def test_the_request_has_the_date_and_the_cached_instructions_do_not(shop):
    def look(agent):
        assert agent.prompt.startswith(f"Today is {date.today():%A, %Y-%m-%d}.")
        assert str(date.today()) not in agent.session.instructions

    assert shop.work(look)["state"] == "done"
