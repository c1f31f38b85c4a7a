"""A STATE.md that a planning tool keeps in a folder of its own."""

from datetime import date

import pytest

PLACE = ".planning/STATE.md"
STATE = "# Bakery\n\nLast Updated: 2026-01-05\nLast Agent: codex\nFocus: Rye bread\n\n## Next\n\n- Order flour\n"


def focus(mesh):
    return next(row["focus"] for row in mesh.json("scan") if row["node"] == "web")


def test_scan_the_prompt_and_lint_find_it_and_one_at_the_top_wins(mesh):
    mesh.write(mesh.root / "web" / PLACE, STATE)
    assert focus(mesh) == "Rye bread" and "STATE.md" not in mesh.cli("lint", "web")
    assert f'<file name="{PLACE}">\n{STATE}</file>' in mesh.cli("context", "web")
    mesh.write(mesh.root / "web/STATE.md", "Focus: Cakes\n")
    assert focus(mesh) == "Cakes" and "Rye bread" not in mesh.cli("context", "web")


@pytest.mark.parametrize("how", ["a nested node", "a link out"])
def test_another_nodes_is_not_taken(mesh, how):
    if how == "a nested node":
        mesh.add("plans", "orchard", mesh.root / "web/.planning")
    else:
        (mesh.root / "web/.planning").symlink_to(mesh.root / "orchard")
    mesh.write(mesh.root / "web" / PLACE, STATE)
    assert focus(mesh) is None and "Rye bread" not in mesh.cli("context", "web")


def test_scaffolding_does_not_hide_it(mesh):
    mesh.write(mesh.root / "bakery" / PLACE, STATE)
    written = mesh.json("add", mesh.root / "bakery", "--scaffold")["written"]
    assert "BRIEF.md" in written and "STATE.md" not in written


def test_it_gets_the_entry_of_a_landing_and_of_an_undo(shop):
    shop.repo({PLACE: STATE})
    row = shop.work("echo 1 > a")
    assert shop.committed() == {"a": "A", PLACE: "M"} and f"Last Updated: {date.today()}" in shop.head(PLACE)
    shop.undo(row)
    assert "- Job 1" in shop.head(PLACE) and "- Undone: Job 1" in shop.head(PLACE)
    assert shop.status() == set() and not (shop.node / "STATE.md").exists()


def test_an_agents_own_entry_is_undone_beneath_a_later_one(shop):
    shop.repo({PLACE: STATE})
    own = shop.work(f"sed -i 's/2026-01-05/2026-02-02/; s/flour/yeast/' {PLACE}")
    assert "Job 1" not in shop.text(PLACE)
    shop.work("echo 1 > a")
    shop.undo(own)
    assert "Order flour" in shop.head(PLACE) and "Job 2" in shop.head(PLACE) and shop.status() == set()


@pytest.mark.parametrize("how", ["ignored", "untracked", "its own repo", "a submodule"])
def test_one_that_the_repo_does_not_track_gets_its_entry_and_stays_out_of_the_commit(shop, how):
    shop.repo({".gitignore": ".planning/\n"} if how == "ignored" else {})
    shop.put({PLACE: STATE})
    if how in ("its own repo", "a submodule"):
        shop.mesh.repo("web/.planning")
    if how == "a submodule":
        shop.git("add", ".planning")
        shop.git("commit", "-qm", "Add the plans")
    row = shop.work("echo 1 > a")
    assert row["reason"].endswith("passed.") and shop.committed() == {"a": "A"} and "Job 1" in shop.text(PLACE)


def test_an_uncommitted_remark_beside_the_last_agent_is_the_operators_work(shop):
    shop.repo({PLACE: STATE})
    shop.change(PLACE, "codex", "codex burnt the second batch")
    row = shop.work(f"sed -i 's/Last Agent.*/Last Agent: me/' {PLACE}")
    assert row["state"] == "held" and "drops your uncommitted work" in row["reason"]
