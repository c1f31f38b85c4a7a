"""Keeping STATE.md current after a finished session, and moving its old entries to HISTORY.md."""

import re
from contextlib import suppress
from datetime import date

from mesh_bus.errors import MeshError
from mesh_bus.git.repo import is_repo
from mesh_bus.nodes.dates import date_in
from mesh_bus.nodes.lint import committed_text
from mesh_bus.nodes.saved import Saved, gap, open_saved
from mesh_bus.nodes.sections import Field, Layout
from mesh_bus.nodes.state import LARGEST, updated_fields
from mesh_bus.sandbox.view import View
from mesh_bus.text import one_line, printable, quote

KEPT = 10  # entries in Recent Progress
_NOTES = 2000  # characters; the archived memo has them all
_MARKUP = re.compile(r"<(?=[!/?a-zA-Z])|^[ \t>*+\d.)-]{0,40}?(?=#|```|~~~|==|--)", re.M)

Edit = tuple[int, int, str]


def bring_up_to_date(view: View, *, before: bytes | None, subject: str, notes: str, agent: str, today: date) -> None:
    """`before` is STATE.md as the session found it. A file that cannot be changed safely is left as it is."""
    with suppress(MeshError, OSError):
        state = open_saved(view, "STATE.md", LARGEST)
        if not state.data and not (view.root / "STATE.md").exists():
            return
        text = state.text
        if state.data == before:
            layout = Layout(text)
            start, entry = _entry(layout, subject, notes, agent, today)
            text = _edited(text, [*_stamps(layout, agent, today), (start, start, state.fitted(entry))])
        if not _move_old_entries(view, state, text) and text != state.text:
            view.write("STATE.md", state.encode(text))


def _edited(text: str, edits: list[Edit]) -> str:
    parts, position = list[str](), 0
    for start, end, new in sorted(edits):
        parts += text[position:start], new
        position = end
    return "".join(parts) + text[position:]


def _stamps(layout: Layout, agent: str, today: date) -> list[Edit]:
    edits = []
    for field in updated_fields(layout):
        if found := date_in(field.value):
            edits.append((field.start + found[1][0], field.start + found[1][1], today.isoformat()))
        elif field.line and len(field.value) <= 30:  # a placeholder; anything longer is somebody's remark
            edits.append(_replacing(layout, field, today.isoformat()))
    name = re.sub(r"[^\w ./@+-]", "-", one_line(agent, 60))
    named = [field for field in layout.labelled("last agent") if field.line or len(field.value) <= 30]
    return edits + [_replacing(layout, field, name) for field in named[:1]]


def _replacing(layout: Layout, field: Field, value: str) -> Edit:
    """Quotes and emphasis round the old value stay."""
    marks = "*_`\"'"
    start = field.start + len(field.value) - len(field.value.lstrip(marks))
    old = field.value.strip(marks)
    if not old and layout.text[start - 1 : start + 1] == "\r\n":
        start -= 1
    space = " " if not old and layout.text[start - 1] not in f" \t{marks}" else ""
    return start, start + len(old), space + value


def _inert(text: str) -> str:
    """Text that can open no heading, fence, comment or tag."""
    return _MARKUP.sub(lambda match: "&lt;" if match[0] == "<" else f"{match[0]}\\", printable(text))


def _entry(layout: Layout, subject: str, notes: str, agent: str, today: date) -> tuple[int, str]:
    """Where the new entry goes, and its text, in the form and order of those that are there."""
    section, entries = layout.progress, layout.entries
    notes = notes.strip()
    notes = notes if len(notes) <= _NOTES else f"{notes[:_NOTES]}… (the rest is in the archived memo)"
    done, by = _inert(one_line(subject) or "A memo with no subject"), _inert(one_line(agent, 60))
    quoted = "".join(f"  {line}\n" for line in quote(_inert(notes)).splitlines())
    level = entries[0].level if entries else section.level + 1 if section else 3
    if listed := (not level if entries else level > 6):
        entry = f"- {today}: {done}\n{quoted}  - Agent: {by}\n"
    else:
        heading = f"{'#' * level} {today}" if level <= 6 else f"**{today}**"
        entry = f"{heading}\n- {done}\n{quoted}- Agent: {by}\n"
    if not section:
        start, entry = layout.footer, f"## Recent Progress\n\n{entry}"
    elif entries:
        start = entries[-1].end if layout.oldest_first() else entries[0].start
    else:
        start = section.own_end
    above, last = layout.text[:start], start == len(layout.text)
    if last and layout.closer:
        return start, f"{gap(above, 1)}{layout.closer}\n\n{entry}"
    tight = listed and bool(entries)
    below = "" if last or (tight and start == entries[0].start) else "\n"
    return start, gap(above, 1 if tight else 2) + entry + below


def _move_old_entries(view: View, state: Saved, text: str) -> bool:
    """Write both files, if there is anything to move and HISTORY.md can take it."""
    layout = Layout(text)
    # An entry with a fence left open seems to run to the end of the file, over the sections below it.
    old = [entry for entry in layout.newest_entries()[KEPT:] if not (layout.closer and entry.end == len(text))]
    if not old:
        return False
    committed = committed_text(view.root, "STATE.md")
    moving = (text[entry.start : entry.end].replace("\r\n", "\n").strip() for entry in old)
    if is_repo(view.root, view.hidden) and not all(entry in committed for entry in moving):
        return False  # HISTORY.md would take the operator's uncommitted or ignored text into the commit
    try:
        history = open_saved(view, "HISTORY.md", LARGEST)
        if history.data == state.data:  # one is a link to the other
            return False
        moved = [text[entry.start : entry.end] for entry in reversed(old)]
        added = gap(history.text, 2) if history.text else "# History\n\n"
        added += "".join(entry + gap(entry, 1) for entry in moved)
        # HISTORY.md first: a crash in between leaves an entry twice, and never nowhere.
        view.write("HISTORY.md", history.encode(history.text + (history if history.text else state).fitted(added)))
    except (MeshError, OSError):
        return False
    try:
        view.write("STATE.md", state.encode(_edited(text, [(entry.start, entry.end, "") for entry in old])))
    except (MeshError, OSError):
        view.write("HISTORY.md", history.data)  # or every session would add them again
    return True
