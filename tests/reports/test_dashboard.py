"""DASHBOARD.md."""

import re
from datetime import datetime

import pytest
from conftest import event, memo
from markdown_it import MarkdownIt

from mesh_bus.config.home import Home
from mesh_bus.config.load import load
from mesh_bus.delivery.bus import Bus
from mesh_bus.reports.dashboard import MOST_ROWS, Dashboard
from mesh_bus.reports.graph import MOST_NODES


@pytest.fixture
def clock():
    return [datetime(2026, 3, 2, 12).timestamp()]


@pytest.fixture
def board(mesh, clock):
    return lambda: Dashboard(Bus(load(Home(mesh.home)), lambda: clock[0]))


def sections(dashboard):
    dashboard.refresh()
    return dict(part.split("\n", 1) for part in dashboard.file.read_text().split("\n## ")[1:])


def test_what_needs_the_operator_comes_first(mesh, board):
    mesh.registry[0]["dependencies"] = ["infra"]
    mesh.add("shop", "harbor")
    mesh.write(mesh.root / "infra/STATE.md", "Blocked on the key.")
    mesh.write(mesh.root / "books/STATE.md", "Last Updated: 2026-01-01\nFocus: Taxes")
    mesh.drop(memo("orchard", "Across", sender="web"), "a.md")
    mesh.drop(memo("infra", "Within", sender="web"), "b.md")
    mesh.once()
    page, held = sections(board()), mesh.only(subject="Across")["id"]
    assert list(page) == ["Needs you", "Running", "Blocked", "Quiet", "Spend", "Unknown", "Nodes and traffic"]
    assert f"`mesh-bus approve {held}`" in page["Needs you"] and "| infra | 1 |" in page["Needs you"]
    assert "Blocked on the key." in page["Blocked"] and "| web | infra |" in page["Blocked"]
    assert "| books | 2026-01-01 | Taxes |" in page["Quiet"]
    ids = {name: key for key, name in re.findall(r'(n\d+)\["(\w+)"\]', page["Nodes and traffic"])}
    assert f"{ids['web']} -->|1| {ids['infra']}\n  {ids['web']} -.-> {ids['infra']}" in page["Nodes and traffic"]


def test_a_session_shows_while_it_runs_and_its_spend_stays(mesh, board):
    mesh.drop(memo())
    mesh.once()
    dashboard, memo_id = board(), mesh.only(to="web")["id"]
    with dashboard.bus.transaction():
        record = dashboard.bus.store.record
        record(event("session_started", session="s", agent="sonnet", authority="auto", state="running"), memo_id, "web")
        record(event("spent", session="s", usd=1.5, tokens=2000), memo_id, "web")
    page = sections(dashboard)
    assert f"| web | sonnet | {memo_id} | Fix the footer |" in page["Running"]
    assert "$1.50 of $50 in 2026-03" in page["Spend"] and "| web | harbor | 1.50 | 2,000 |" in page["Spend"]


def test_it_is_written_only_when_it_would_change(mesh, board, clock):
    state = mesh.write(mesh.root / "web/STATE.md", "Last Updated: 2026-03-01")
    dashboard = board()
    assert dashboard.refresh()
    clock[0] += 86_400
    assert not dashboard.refresh() and not board().refresh()
    clock[0] += 14 * 86_400
    assert "| web |" in sections(dashboard)["Quiet"]
    mesh.write(state, "Last Updated: 2026-03-16")
    assert "| web |" in sections(dashboard)["Active"]
    dashboard.file.unlink()
    assert dashboard.refresh()


def test_users_text_stays_text(mesh, board):
    words = "a | b <img src=x> ![p](http://x/p) *c* _d_ `e` \\ &amp;"
    mesh.add('x"] --> y["<b>```', 'end"]', mesh.root / "odd")
    mesh.write(mesh.root / "odd/STATE.md", f"Blocked on {words}")
    mesh.drop(memo("nobody", f"Say {words}"))
    mesh.once()
    dashboard = board()
    dashboard.refresh()
    tokens = MarkdownIt("commonmark").enable("table").parse(dashboard.file.read_text())
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} <= {"text", "code_inline"}
    assert sum(child.content.endswith(words) for child in inline) == 2
    (fence,) = (token.content for token in tokens if token.type == "fence")
    assert '["x#34;#93; --#62; y#91;#34;#60;b#62;#96;#96;#96;"]' in fence and '["end#34;#93;"]' in fence


def test_a_large_mesh_gives_a_short_page(mesh, board):
    mesh.write(mesh.home / "registry.yaml", "".join(f"- {{name: p{n}, path: ../p{n}}}\n" for n in range(300)))
    page = sections(board())
    assert f"And {300 - MOST_ROWS} more" in page["Unknown"]
    assert page["Nodes and traffic"].count(":::") == MOST_NODES
