"""Skills, documents, and what they cost at the start of a session."""

import pytest

from mesh_bus.errors import Refused
from mesh_bus.nodes.library import SKILL_FOLDERS, index, open_skill
from mesh_bus.nodes.lint import lint
from mesh_bus.sandbox.view import View

STEP = "Check the result against the last release before going on, and write down anything that differs.\n"


def skill(name, description="Use when releasing.", body="Tag it.\n"):
    return f"---\nname: {name}\ndescription: {description}\n---\n# {name}\n{body}"


@pytest.fixture
def view(mesh):
    return View(mesh.root / "web", mesh.root / "private", (mesh.home, mesh.root / "orchard"))


def test_the_index_has_descriptions_only_and_the_nodes_skill_wins(mesh, view):
    assert index(view, mesh.home) == ""
    mesh.write(view.root / "skills/release/SKILL.md", skill("release", "Ours."))
    mesh.write(mesh.home / "skills/release/SKILL.md", skill("release", "Shared.", "The shared way."))
    mesh.write(mesh.home / "skills/audit/SKILL.md", skill("audit", ">\n  Use when\n  auditing.", "Count it."))
    assert index(view, mesh.home).splitlines()[1:] == ["- release: Ours.", "- audit: Use when auditing."]
    assert "Tag it." in open_skill(view, mesh.home, "Release")
    assert "Count it." in open_skill(view, mesh.home, "audit")


@pytest.mark.parametrize("top", SKILL_FOLDERS)
@pytest.mark.parametrize(
    "file", ["bake/SKILL.md", "bake/skill.md", "bake.md", "bake.skill.md", "SKILL.md", "a/bake/SKILL.md", "a/bake.md"]
)
def test_a_skill_is_found_in_any_vendors_folder_and_any_layout(mesh, view, top, file):
    mesh.write(view.root / top / file, text := skill("bake", "Use for bread."))
    mesh.write(view.root / top / "README.md", "# Our skills\n")
    assert index(view, mesh.home).splitlines()[1:] == ["- bake: Use for bread."]
    assert open_skill(view, mesh.home, "bake") == text
    assert [each for each in lint(view) if each.path.startswith(top) and each.is_warning] == []
    with pytest.raises(Refused):
        open_skill(view, mesh.home, "bake", "README.md")


def test_a_skill_that_two_vendors_share_is_listed_once_and_a_folder_with_none_is_named(mesh, view):
    mesh.write(view.root / ".agents/skills/bake/SKILL.md", skill("bake", "Use for bread."))
    mesh.write(view.root / ".claude/skills/draft/notes.md", "# Notes\n")
    mesh.write(view.root / ".claude/skills/plain.md", "# Icing a cake\nSlowly.\n")
    mesh.write(view.root / ".claude/skills/ship/SKILL.md", skill("ship", "Ships.\ndisable-model-invocation: true"))
    (view.root / ".claude/skills/bake").symlink_to("../../.agents/skills/bake")
    shown = mesh.cli("context", "web")
    assert shown.count("Use for bread.") == 1 and "- plain: Icing a cake" in shown and "Slowly" not in shown
    assert "- ship: (Only if the memo asks for it by name.) Ships." in shown
    assert "warning: .claude/skills/draft/SKILL.md" in mesh.cli("lint", "web")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_skill_saved_on_windows_reads_the_same(mesh, view, encoding):
    text = skill("menu", "Use when: the café changes its menu")
    mesh.write(view.root / "skills/menu/SKILL.md", text.replace("\n", "\r\n").encode(encoding))
    assert index(view, mesh.home).endswith("- menu: Use when: the café changes its menu")
    assert open_skill(view, mesh.home, "menu") == text


def test_documents_are_listed_by_kind_as_they_are_on_disk_now(mesh, view):
    mesh.write(view.root / "docs/practices/review.md", "# How we review\n" + STEP)
    mesh.write(view.root / "docs/vat.md", "---\nkind: expertise\ndescription: VAT rules\n---\n")
    gone = mesh.write(view.root / "docs/notes.txt", "loose")
    assert index(view, mesh.home).splitlines() == [
        "Documents (practice), to read when needed:",
        "- docs/practices/review.md: How we review",
        "Documents (expertise), to read when needed:",
        "- docs/vat.md: VAT rules",
        "Documents (other), to read when needed:",
        "- docs/notes.txt",
    ]
    gone.unlink()
    (view.root / "docs/vat.md").write_text("---\nkind: expertise\ndescription: Tax rules\n---\n")
    assert index(view, mesh.home).endswith("- docs/vat.md: Tax rules")


def test_a_skill_opens_its_own_files_and_nothing_else(mesh, view):
    theirs = mesh.write(mesh.root / "orchard/skills/prices/SKILL.md", skill("prices", "Confidential."))
    for root, name in ((view.root, "ours"), (mesh.home, "shared")):
        mesh.write(root / f"skills/{name}/SKILL.md", skill(name))
        mesh.write(root / f"skills/{name}/references/list.md", "The list.")
        (root / f"skills/{name}/link.md").symlink_to(theirs)
        (root / "skills/prices").symlink_to(theirs.parent)
        assert "references/list.md" in open_skill(view, mesh.home, name)
        assert open_skill(view, mesh.home, name, "references/list.md") == "The list."
        for file in ("../../mesh.yaml", str(theirs), "link.md", "references", "absent"):
            with pytest.raises(Refused):
                open_skill(view, mesh.home, name, file)
    (view.root / "docs").symlink_to(theirs.parent)
    assert "Confidential" not in index(view, mesh.home)
    with pytest.raises(Refused, match="The skills: ours, shared"):
        open_skill(view, mesh.home, "prices")


def test_the_index_of_a_huge_library_is_bounded_and_says_so(mesh, view):
    for n in range(200):
        mesh.write(view.root / f"skills/s{n}/SKILL.md", skill(f"s{n}", STEP.strip() * 9))
        mesh.write(view.root / f"docs/d{n}.md", f"# {STEP}")
    text = index(view, mesh.home)
    assert len(text) < 15_000 and text.count(" more: ") == 2
    assert "Tag it." in open_skill(view, mesh.home, "s99")


def test_a_session_starts_with_at_most_a_twentieth_of_a_large_nodes_text(mesh, view):
    about = "Prepares and checks one kind of release. Use when a memo asks to ship, roll back or verify a build of it."
    for n in range(30):
        mesh.write(view.root / f"skills/release-kind-{n}/SKILL.md", skill(f"release-kind-{n}", about, STEP * 50))
    for n in range(50):
        kind = ("practice", "expertise", "template")[n % 3]
        mesh.write(view.root / f"docs/{kind}/release-topic-{n}.md", f"# What we know about topic {n}\n{STEP * 60}")
    for name in ("AGENTS.md", "BRIEF.md", "STATE.md"):
        mesh.write(view.root / name, f"# {name}\n{STEP * 15}")
    before = {path: path.stat().st_mtime_ns for path in mesh.root.rglob("*")}
    found = mesh.json("context", "web")
    assert all(name in found["instructions"] for name in (*found["skills"], *found["documents"]))
    assert (len(found["skills"]), len(found["documents"])) == (30, 50) and found["share"] <= 0.05
    assert f"{found['share']:.1%}" in mesh.cli("context", "WEB")
    assert {path: path.stat().st_mtime_ns for path in mesh.root.rglob("*")} == before
    assert "did you mean `web`" in mesh.cli("context", "webb", code=1)
