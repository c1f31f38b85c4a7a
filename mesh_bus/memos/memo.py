"""A memo's headers, from its bytes. This is on the delivery path, so it does not parse the Markdown."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from mesh_bus.errors import Unreadable
from mesh_bus.memos import front
from mesh_bus.memos.headers import read_head
from mesh_bus.text import decode

HELD_STATUSES = frozenset({"draft", "done", "cancelled", "canceled"})

_RANKS = {
    **dict.fromkeys(("urgent", "critical", "highest", "p0"), 0),
    **dict.fromkeys(("high", "p1"), 1),
    **dict.fromkeys(("low", "lowest", "p3", "p4"), 3),
}
_NORMAL = 2
_WORD = re.compile(r"[^\W_]+")
_MEMO_LABEL = re.compile(r"^memo(?:randum)?(?: ?:| [-–—] |$) ?", re.IGNORECASE)


@dataclass(frozen=True)
class Memo:
    text: str
    headers: Mapping[str, str]
    sender: str
    to: tuple[str, ...]  # as written: only the registry can tell whether a comma is part of a name
    cc: tuple[str, ...]
    subject: str
    priority: str
    type: str
    status: str
    # What the memo also says, where it says it twice. Two spellings may be one node, so routing judges.
    other_senders: tuple[str, ...] = ()
    other_to: tuple[str, ...] = ()


def parse(data: bytes) -> Memo:
    text = decode(data)
    if text is None:
        raise Unreadable("It is not a text file; save it as UTF-8 text, or move it out of this folder.")
    if not text or text.isspace():
        raise Unreadable("It is empty; write the memo and save it again, or delete the file.")
    block, body = front.split(text)
    above = _grouped(front.fields(block)) if block else {}
    head = read_head(body, addressed="to" in above or "from" in above, titled=bool(_subject(above)))
    below = _grouped(head.fields)
    values = below | above
    senders = tuple(dict.fromkeys((*above.get("from", ()), *below.get("from", ()))))
    to, other_to = tuple(values.get("to", ())), tuple(below.get("to", ()))
    statuses = [_plain(status) for status in (*above.get("status", ()), *below.get("status", ()))]
    return Memo(
        text=text,
        headers={key: ", ".join(each) for key, each in values.items()},
        sender=senders[0] if senders else "",
        to=to,
        cc=tuple(dict.fromkeys((*above.get("cc", ()), *below.get("cc", ())))),
        subject=_subject(values) or _title(head.heading),
        priority=_plain(values.get("priority", [""])[0]),
        type=values.get("type", [""])[0].strip("`*"),
        status=next(filter(held_status, statuses), statuses[0] if statuses else ""),
        other_senders=senders[1:],
        other_to=other_to if other_to != to else (),
    )


def rank(priority: str) -> int:
    """0 is the most urgent. A priority that is missing or unknown is normal."""
    return _RANKS.get(first_word(priority), _NORMAL)


def held_status(status: str) -> bool:
    """Whether the status says that the memo is not to be worked on, as "Draft (v2)" does."""
    return first_word(status) in HELD_STATUSES


def first_word(value: str) -> str:
    word = _WORD.search(value)
    return word[0].lower() if word else ""


def _grouped(fields: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for key, value in fields:
        if value := _tidy(value):
            values.setdefault(key, []).append(value)
    return values


def _tidy(value: str) -> str:
    value = " ".join(value.split())
    # Normalizing is quadratic in a run of combining marks, and no real header is this long.
    return value if value.isascii() or len(value) > 2000 else unicodedata.normalize("NFC", value)


def _subject(values: Mapping[str, list[str]]) -> str:
    return next((values[key][0] for key in front.SUBJECT_KEYS if key in values), "")


def _title(heading: str) -> str:
    title = _tidy(heading)
    if title.rstrip("#").endswith(" "):
        title = title.rstrip("#")
    return _MEMO_LABEL.sub("", title.strip("* "))


def _plain(value: str) -> str:
    return value.strip("`*_\"' ").lower()
