"""Rules of the source's layout that import-linter cannot hold."""

import ast
from collections import Counter
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "mesh_bus"
FILES = sorted(SOURCE.rglob("*.py"))


def gives_an_event_a_state(node):
    if isinstance(node, ast.Attribute):
        return node.attr in ("state", "holds") and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) != "self"
    is_event = isinstance(node, ast.Call) and "events." in ast.unparse(node.func)
    return is_event and any(keyword.arg in ("state", "holds") for keyword in node.keywords)


def test_only_the_transitions_write_a_memos_state():
    texts = {file: file.read_text() for file in FILES if "events" in file.read_text()}
    writers = [file for file, text in texts.items() if any(map(gives_an_event_a_state, ast.walk(ast.parse(text))))]
    assert writers == [SOURCE / "delivery/transitions.py"]


def test_no_package_has_more_than_15_percent_of_the_code():
    lines = Counter()
    for file in FILES:
        lines[file.relative_to(SOURCE).parts[0]] += file.read_text().count("\n")
    assert max(lines.values()) <= 0.15 * lines.total(), lines.most_common(1)
