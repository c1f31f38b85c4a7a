"""A session's private memos/ folder: its copy of the memo, and what it writes to others."""

import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from mesh_bus.errors import Unreadable
from mesh_bus.memos.files import is_memo
from mesh_bus.memos.memo import parse
from mesh_bus.sandbox.view import read_inside, regular_files
from mesh_bus.text import decode, slug


def stand_in(session: Path, node: str) -> Path:
    """Make the folder that a session's agent sees in place of another node's inbox."""
    folder = session / "inboxes" / f"to-{quote(node, safe='')}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _addressed(data: bytes, node: str) -> bytes:
    """In a node's inbox a memo needs no To. On its way there it does."""
    with suppress(Unreadable):
        if not (memo := parse(data)).to:
            front = re.match(r"---\r?\n(?=\w+:)", memo.text)
            head, rest = (f"---\nto: {node}\n", memo.text[front.end() :]) if front else (f"**To:** {node}\n", memo.text)
            return (head + rest).encode()
    return data


class Mailbox:
    def __init__(self, folder: Path, name: str, limit: int) -> None:
        self.folder = folder / "memos"
        self.name = name
        self.limit = limit

    def fill(self, text: str, unsent: dict[str, bytes]) -> None:
        for part in ("incoming", "outgoing"):
            (self.folder / part).mkdir(parents=True)
        (self.folder / "incoming" / self.name).write_bytes(text.encode())
        for name, data in unsent.items():
            (self.folder / "outgoing" / name).write_bytes(data)

    def find(self) -> tuple[str, str] | None:
        """Where the copy is, and its text. An agent used to the by-hand routine moves it to archive/."""
        for part in ("incoming", "archive"):
            data = read_inside(self.folder, f"{part}/{self.name}", self.limit + 1)
            if data is not None and len(data) <= self.limit and (text := decode(data)) is not None:
                return f"memos/{part}/{self.name}", text
        return None

    def text(self) -> str | None:
        found = self.find()
        return found[1] if found else None

    def outgoing(self) -> tuple[dict[str, bytes], list[str]]:
        """The memos that the session wrote, and what else it left where they go, each with why it cannot be sent."""
        memos, skipped = regular_files(self.folder / "outgoing", self.limit)
        beside, _ = regular_files(self.folder / "incoming", self.limit)
        for name, data in beside.items():
            if name != self.name and is_memo(name):
                memos[f"own-{name}" if name in memos else name] = data
        for inbox in sorted(self.folder.parent.glob("inboxes/to-*")):
            node = unquote(inbox.name.removeprefix("to-"))
            dropped, left = regular_files(inbox, self.limit)
            skipped += [f"{why} (it is in the inbox of {node})" for why in left]
            for name, data in dropped.items():
                addressed = _addressed(data, node)
                if addressed != data:  # the routine keeps a copy in outgoing/, which with no To could go nowhere
                    memos = {other: kept for other, kept in memos.items() if kept != data}
                if addressed not in memos.values():  # and it gives each recipient of one memo a copy
                    while name in memos:
                        name = f"{slug(node)}-{name}"
                    memos[name] = addressed
        skipped += [f"{name} is not named like a memo (NAME.md)" for name in memos if not is_memo(name)]
        return {name: data for name, data in sorted(memos.items()) if is_memo(name)}, skipped
