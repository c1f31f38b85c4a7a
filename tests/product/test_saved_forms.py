"""Files as editors and sync tools leave them: the same result as the clean file, or a message with the cause."""

from pathlib import Path

import pytest
from conftest import memo
from faults import in_child, serve

from mesh_bus.config.home import Home
from mesh_bus.config.load import parse_mesh, parse_routes
from mesh_bus.config.registry import parse_registry
from mesh_bus.memos.actions import actions
from mesh_bus.memos.files import is_memo
from mesh_bus.memos.memo import parse
from mesh_bus.nodes.state import read_state
from mesh_bus.operations.question_file import answer_in
from mesh_bus.text import decode

FILE = Path("/mesh/file.yaml")
FORMS = {
    "Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "carriage returns": lambda text: text.replace("\n", "\r").encode(),
    "trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
}
KINDS = {
    "memo": (
        memo(subject="Café menu"),
        lambda data: (parse(data).headers, [action.text for action in actions(parse(data).text)]),
    ),
    "registry": ("- name: web\n  path: /p/café\n  tags: [a, b]\n", lambda data: parse_registry(FILE, data).nodes),
    "rules": (
        "rules:\n  - name: café\n    match: {subject: '*menu*'}\n    action: hold\n",
        lambda data: parse_routes(FILE, data),
    ),
    "mesh": ("# Café\nlimits:\n  usd_per_month: 12.5\n", lambda data: parse_mesh(FILE, data)),
    "state": (
        "**Last Updated:** 2026-11-03\n\n## Blockers\n- The café is shut\n",
        lambda data: read_state(decode(data)),
    ),
    "question": ("# Café?\n\n## Answer\n<!-- Write below. -->\n\nyes\n", lambda data: answer_in(decode(data))),
}
SWAP_FILES = [".m.md.swp", "m.md~", "#m.md#", ".#m.md", "4913", "~$m.md", "m.md___jb_tmp___", "~syncthing~m.md.tmp"]
CONFLICT_COPIES = [
    "m (laptop's conflicted copy 2026-11-03).md",
    "m (conflicted copy 2026-11-03 101500).md",
    "m (Case Conflict).md",
    "m (SFConflict me@example.com 2026-11-03-10-15-00).md",
    "m.sync-conflict-20261103-101500-ABCDEFG.md",
    "m_conflict-20261103-101500.md",
]


def once(mesh):
    in_child(lambda: serve(Home(mesh.home)), mesh.root)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_file_reads_the_same_however_it_was_saved(kind, form):
    text, read = KINDS[kind]
    assert read(FORMS[form](text)) == read(text.encode())


@pytest.mark.parametrize("place", [None, "web/incoming", "infra/outgoing"])
def test_swap_files_and_conflict_copies_are_left_alone(mesh, place):
    once(mesh)
    strays = [mesh.drop(memo(), name, place) for name in SWAP_FILES + CONFLICT_COPIES]
    mesh.drop(memo(), "m.md", place)
    once(mesh)
    assert mesh.only()["path"] == str(mesh.folder("web/incoming") / "m.md")
    assert all(stray.exists() for stray in strays)


@pytest.mark.parametrize(
    "name", ["MEMO-conflicted-copy.md", "sync-conflict.md", "Merge conflict (again).md", "m (2).md"]
)
def test_a_memo_about_a_conflict_is_a_memo(name):
    assert is_memo(name)


def test_a_save_that_renames_the_old_file_away_is_an_edit(mesh):
    mesh.drop(memo())
    once(mesh)
    before = mesh.only()
    file = Path(before["path"])
    file.rename(f"{file}~")
    mesh.write(file, memo(subject="Fix the header"))
    once(mesh)
    assert mesh.only(id=before["id"]) == mesh.only(subject="Fix the header", state="waiting") == mesh.only()
