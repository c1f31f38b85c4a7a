"""A trail as Markdown and as CSV. In both, what people wrote stays text."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mesh_bus import disk
from mesh_bus.reports.trail import Entry, Story, Trail
from mesh_bus.text import printable, slug

# Also after a semicolon, which starts a new cell where that is the list separator.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@＝＋－＠])")
_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_])")


def write(trail: Trail, folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{slug(trail.organization) or 'audit'}.{kind}" for kind in ("md", "csv")]
    disk.replace(files[0], as_markdown(trail).encode())
    disk.replace(files[1], as_csv(trail).encode("utf-8-sig"))  # without the mark, Excel misreads every accent
    return files


def as_data(trail: Trail) -> dict[str, object]:
    memos = [{"events": [entry._asdict() for entry in story.entries], "text": story.text} for story in trail.memos]
    return {"organization": trail.organization, "nodes": trail.nodes, "memos": memos}


def as_csv(trail: Trail) -> str:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(Entry._fields)
    writer.writerows(map(_cell, entry) for entry in sorted(_entries(trail)))
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6f}"
    return _FORMULA.sub(r"\1'", _flat(value)) if isinstance(value, str) else value


def _flat(text: str) -> str:
    return printable(" ".join(text.split()))


def _entries(trail: Trail) -> list[Entry]:
    return [entry for story in trail.memos for entry in story.entries]


def as_markdown(trail: Trail) -> str:
    entries = _entries(trail)
    months: dict[tuple[str, str, str], list[Entry]] = {}
    for entry in entries:
        if entry.tokens is not None:
            months.setdefault((entry.time[:7], entry.recipient, entry.agent), []).append(entry)
    summary = (
        _inert(", ".join(trail.nodes)),
        len(trail.memos),
        sum(entry.event == "session_started" for entry in entries),
        sum(bool(entry.commit) for entry in entries),
        _cost(entries) or "none",
    )
    parts = [
        f"# Audit trail: {_inert(trail.organization)}",
        "- Nodes: {}\n- Memos: {}\n- Sessions: {}\n- Commits: {}\n- Cost: {}".format(*summary),
        "Times are UTC. Whatever concerns another organization is withheld.",
    ]
    if months:
        rows = [(*key, _cost(spent)) for key, spent in sorted(months.items())]
        parts += "## Cost", _table(("Month", "Node", "Agent", "Cost"), rows)
    parts += "## Memos", *(part for story in trail.memos for part in _story(story))
    return "\n\n".join(parts) + "\n"


def _story(story: Story) -> Iterator[str]:
    last = story.entries[-1]
    yield f"### {_inert(last.subject or '(no subject)')}"
    yield _inert(f"Memo {last.memo}, from {last.sender} to {last.recipient or 'nobody yet'}: {last.state}.")
    rows = [
        (
            e.time[:19].replace("T", " "),
            e.event.replace("_", " "),
            e.by,
            e.agent,
            "; ".join(filter(None, (_cost([e]), e.commit, e.note))),
        )
        for e in story.entries
    ]
    yield _table(("Time", "Event", "By", "Agent", "Facts"), rows)
    if story.text is None:
        yield "Its text is withheld."
    else:
        fence = "`" * (max(map(len, re.findall("`+", story.text)), default=0) + 3)
        yield f"{fence}text\n{printable(story.text)}\n{fence}"


def _cost(entries: Sequence[Entry]) -> str:
    priced = [entry for entry in entries if entry.usd is not None]
    unpriced = sum(entry.tokens or 0 for entry in entries if entry.usd is None)
    usd, tokens = sum(entry.usd or 0 for entry in priced), sum(entry.tokens or 0 for entry in priced)
    parts = [f"{usd:.4f} USD for {tokens:,} tokens"] if priced else []
    return " and ".join([*parts, f"{unpriced:,} unpriced tokens"] if unpriced else parts)


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(map(_inert, row))} |" for row in (head, ["---"] * len(head), *rows))


def _inert(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _flat(text))
