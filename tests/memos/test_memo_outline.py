import subprocess
import sys

import pytest

from mesh_bus.memos.compose import compose
from mesh_bus.memos.outline import visible_lines


@pytest.mark.parametrize(
    ("text", "visible"),
    [
        ("a|```py|b|```|c", "a|```py|c"),
        ("      ~~~|b|```|~~~~|c", "      ~~~|c"),
        ("````|```|b", "````"),
        ("```a`|b", "```a`|b"),
        ("<!--|```|b -->|c|<!-- d --> e", "|c|e"),
        ("```|<!--|```|b|-->", "```|b|-->"),
    ],
)
def test_fences_and_comments_hide_their_lines(text, visible):
    assert list(visible_lines(iter(text.split("|")))) == visible.split("|")


@pytest.mark.parametrize(
    "memo",
    [
        compose(sender="a", to=["b"], subject="s", body="```\ncode\n```"),
        b"<!-- a template -->\nTo: b\nSubject: s\n```\ncode\n```\n",
    ],
)
def test_headers_above_the_first_fence_are_read_without_the_parser(memo):
    code = (
        f"import sys; from mesh_bus.memos.memo import parse; print(*parse({memo!r}).to, 'markdown_it' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "b False\n"
