"""Writing a memo in the house format."""

import re
from collections.abc import Sequence
from datetime import date

from mesh_bus.memos.outline import outline
from mesh_bus.text import printable, slug


def compose(
    *,
    sender: str | None,
    to: Sequence[str],
    subject: str,
    body: str = "",
    actions: Sequence[str] = (),
    cc: Sequence[str] = (),
    priority: str | None = None,
) -> bytes:
    """No argument can add or change a header. Checkboxes in the body are actions, as in any memo."""
    subject = _line(subject) or "(no subject)"  # with a Subject and a rule, the headers end before the body
    headers = [
        ("From", _word(sender or "")),
        # A line each, since an address may have a comma in it.
        *(("To", _word(address)) for address in to),
        *(("Cc", _word(address)) for address in cc),
        ("Date", date.today().isoformat()),
        ("Priority", _word(priority or "")),
        ("Subject", subject),
    ]
    parts = [
        f"# Memo: {subject}",
        "\n".join(f"**{key}:** {value}" for key, value in headers if value),
        "---",
    ]
    if body.strip():
        parts += "## Content", _closed(body)
    if boxes := [f"- [ ] {text}".replace("<!--", "<\\!--") for action in actions if (text := _line(action))]:
        parts += "## Action Required", "\n".join(boxes)
    parts += "---", "## Completion Notes\n<!-- Filled in by the receiver before this memo is archived. -->\n"
    return "\n\n".join(parts).encode()


def file_name(subject: str) -> str:
    # 48 characters are at most 192 bytes, which leaves room for a suffix.
    return f"MEMO-{date.today().isoformat()}-{slug(subject) or 'untitled'}.md"


def _line(text: str) -> str:
    return printable(" ".join(text.split()))


def _word(text: str) -> str:
    return re.sub(r"\*{2,}", "", _line(text))  # a bold key in mid-line would be read as another header


def _closed(body: str) -> str:
    """The body, with any fence or comment that it leaves open closed, so that it cannot hide the actions."""
    body = printable(body).strip("\n").rstrip()
    closer = outline(f"## Content\n\n{body}").closer
    return f"{body}\n{closer}" if closer else body
