"""Fail each operation of a landing and of an undo. After a restart the node has all of it or none of it.

MESH_BUS_EVERY_FAULT=1 takes every operation. Otherwise a stride does.
"""

import os
import shutil
from contextlib import suppress

import pytest
from faults import FAULTS, STRIDE, Persistent, chosen, copy, in_child, serve
from workshop import NINE, Workshop

from mesh_bus.daemon import loop
from mesh_bus.errors import MeshError
from mesh_bus.operations import triggers
from mesh_bus.reports.verify import verify

pytestmark = pytest.mark.slow

CHANGE = (
    "sed -i 's/line 1/agent/' a z; mv src lib; rm app.db; rm f; mkdir f; echo 1 > f/g; ln -s a link; chmod +x z;"
    "mkdir node_modules; echo 1 > node_modules/x"
)
LATER = {"a": "line 9", "z": "line 9", "STATE.md": "Mine"}  # the first and the last to land, edited before the restart


class Story:
    def __init__(self, root, patch):
        root.mkdir()
        self.shop = shop = Workshop(root, patch, land="ask")
        state = "# State\n\nMine\n\n## Recent Progress\n\n- 2026-01-01: Began\n"
        shop.repo(
            {"a": NINE, "z": NINE, "f": "f\n", "src/b": NINE, "STATE.md": state, ".gitignore": "*.db\nnode_modules\n"}
        )
        shop.put({"a": NINE + "staged\n", "src/draft": "an idea\n", "app.db": b"\0rows"})
        shop.git("add", "a")
        self.row = shop.work(lambda do: (do.sh(CHANGE), do("send_memo", to="books", subject="Bill it", body="")))
        for repo in ("home", "web"):
            shutil.rmtree(root / repo / ".git/hooks", ignore_errors=True)
        self.states = [self.state()]

    def state(self):
        shop = self.shop
        return (
            shop.files(),
            shop.log(),
            shop.status(),
            shop.git("ls-files", "-s"),
            len(shop.mesh.names("books/incoming")),
        )

    def serve(self, kind=loop.Daemon):
        serve(self.shop.home, kind)

    def act(self, phase, kind=loop.Daemon):
        with suppress(OSError, MeshError):
            triggers.approve(self.shop.home, [self.row["id"]]) if phase == "land" else self.shop.undo(self.row)
        self.serve(kind)

    def run(self, work, *fault):
        return in_child(work, self.shop.mesh.root, *fault)

    def fail_at(self, phase, fault, number, edits):
        shop, (none, everything) = self.shop, self.states[phase == "undo" :][:2]
        copy(shop.mesh.root.parent / phase, shop.mesh.root)
        self.run(lambda: self.act(phase, Persistent if fault == "EIO" else loop.Daemon), fault, number)
        for name, line in LATER.items() if edits else ():
            shop.change(name, line, f"{line}, later")
        self.run(self.serve)

        def is_at(wanted):
            files = shop.files()
            for name, line in LATER.items() if edits else ():
                mode, data = files[name]
                assert f"{line}, later".encode() in data, "the operator's edit is lost"
                files[name] = mode, data.replace(b", later", b"")
            now = (files, *self.state()[1:])
            return now == wanted if not edits else (now[:2], now[3:]) == (wanted[:2], wanted[3:])

        if not is_at(everything):
            assert is_at(none), f"part of it is there: {shop.now(self.row)['reason']}"
            self.run(lambda: self.act(phase))
            assert is_at(everything), shop.now(self.row)["reason"]
        assert shop.now(self.row)["state"] == "done" and len(shop.mesh.events("session_started")) == 1
        assert not shop.problems() and verify(shop.home).uncommitted == 0
        assert sorted(os.listdir(shop.node / "memos")) == ["archive", "incoming", "outgoing"]
        if phase == "land":  # all that undo needs has been kept
            self.run(lambda: shop.undo(self.row))
            assert is_at(self.states[2]), "it cannot be undone"


@pytest.fixture(scope="module")
def told(tmp_path_factory):
    folder = tmp_path_factory.mktemp("landing").resolve()
    with pytest.MonkeyPatch.context() as patch:
        story, operations = Story(folder / "mesh", patch), {}
        for phase in ("land", "undo"):
            copy(story.shop.mesh.root, folder / phase)
            copy(folder / phase, story.shop.mesh.root)
            operations[phase] = story.run(lambda phase=phase: story.act(phase))
            story.states.append(story.state())
        assert story.states[0][0] != story.states[1][0] and len(story.states[2][1]) == 3
        yield story, operations


@pytest.mark.timeout(0 if STRIDE == 1 else 180)
@pytest.mark.parametrize(("fault", "edits"), [*((fault, False) for fault in FAULTS), ("crash", True)])
@pytest.mark.parametrize("phase", ["land", "undo"])
def test_the_node_has_all_of_it_or_none_and_the_operators_work_is_as_it_was(sandbox, told, phase, fault, edits):
    story, operations = told
    failures, numbers = [], chosen(operations[phase], fault)
    for number in numbers:
        try:
            story.fail_at(phase, fault, number, edits)
        except Exception as error:
            failures.append(f"{number} {operations[phase][number - 1]}: {error!r}")
            print(phase, fault, edits, failures[-1][:600], flush=True)
    print(f"{phase}, {fault}, {edits}: {len(numbers)} of {len(operations[phase])} operations, {len(failures)} failed")
    assert not failures
