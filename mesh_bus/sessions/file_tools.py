"""The tools with which a model reads and changes its node. Each returns text for it, or raises Refused."""

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice

from mesh_bus.errors import Refused
from mesh_bus.nodes import contents, passages
from mesh_bus.nodes.gathered import loses_most
from mesh_bus.nodes.saved import as_saved
from mesh_bus.sandbox.view import View
from mesh_bus.secrets import HIDDEN
from mesh_bus.text import decode, exact_encoding, one_line, printable, quote

PAGE = 40_000  # characters in one answer
LARGEST_FILE = 20_000_000  # bytes
MOST_NAMES = 500
MOST_MATCHES = 100
MOST_MATCHES_IN_A_FILE = 20
MOST_SEARCHED = 200_000_000  # characters of all files
VENDORED = frozenset(
    {"node_modules", "vendor", "venv", ".venv", "site-packages", "__pycache__", ".tox", ".next", ".terraform"}
    | {".mypy_cache", ".pytest_cache", ".ruff_cache"}
)
_WIDE = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# What the bus puts in a tool's result in place of text that it leaves out.
_NOTICE = re.compile(
    r"\[Lines \d+ to \d+ of \d+\. To read on|\[Line \d+ is too long to show whole|\[\.\.\. \d+ bytes left out \.\.\.\]"
    rf"|\[Cut here[.:]|{HIDDEN.pattern}"
)


@dataclass
class Pages:
    """What a model has been shown of a file that is longer than one page."""

    sizes: list[int]  # of its lines
    seen: set[int] = field(default_factory=set)

    @property
    def unseen(self) -> int:
        return sum(size for number, size in enumerate(self.sizes) if number not in self.seen)


def read_file(view: View, path: str, offset: int = 1, partly_read: dict[str, Pages] | None = None) -> str:
    """A page of a file, from the line with that number."""
    lines = _lines(_text(path, _whole(view, path)))
    if not lines:
        return f"[{path} is empty.]"
    first = max(offset, 1)
    if first > len(lines):
        raise Refused(f"{one_line(path)} has only {len(lines)} lines. Give a smaller offset.")
    last, size = first, len(lines[first - 1])
    while last < len(lines) and (size := size + len(lines[last])) <= PAGE:
        last += 1
    page = "".join(lines[first - 1 : last])
    if partly_read is not None:
        pages = partly_read.setdefault(view.resolve(path), Pages([]))
        pages.sizes = list(map(len, lines))
        pages.seen.update(range(first - 1, last) if len(page) <= PAGE else ())
    if len(page) > PAGE:
        page = f"{page[:PAGE]}\n[Line {first} is too long to show whole. Use search to see other parts of it.]\n"
    if last < len(lines):
        page += f"[Lines {first} to {last} of {len(lines)}. To read on, call read_file with offset={last + 1}.]"
    return page


def write_file(view: View, path: str, content: str, partly_read: dict[str, Pages] | None = None) -> str:
    """A text file that is there already keeps its line ends and its encoding."""
    old, data = None, _encode(content, "utf-8")
    with suppress(Refused):
        old = as_saved(view.read(path, LARGEST_FILE))
    _require_no_notice(old.text if old else "", content)
    if old and old.text:
        name = view.resolve(path)
        pages = (partly_read or {}).get(name)
        if pages and (unseen := pages.unseen) and PAGE / 4 < len(content) < sum(pages.sizes) - unseen / 2:
            raise Refused(
                f"You have read only part of {one_line(path)}, and this would delete the rest. Use edit_file."
            )
        if loses_most(name, old.text, content):
            raise Refused(
                f"write_file replaces a whole file, so this would delete what {one_line(path)} has gathered. "
                "Use edit_file to add or change a part of it; or `remember`, for MEMORY.md."
            )
        mark = "\ufeff" if old.text.startswith("\ufeff") and not content.startswith("\ufeff") else ""
        with suppress(UnicodeEncodeError):  # a narrow encoding gives way to UTF-8
            data = (mark + (content if "\r" in content else old.fitted(content))).encode(old.encoding)
    written = view.write(path, data)
    if partly_read:
        partly_read.pop(written, None)
    return f"Wrote {len(data)} bytes to {printable(written)}."


def _require_no_notice(old: str, new: str) -> None:
    for notice in _NOTICE.finditer(new):
        if notice[0] not in old:
            raise Refused(
                f'"{notice[0]}" is no part of the file: it stands for text that you were not shown, which this would '
                "delete. Change only the parts that you mean to, with edit_file."
            )


def edit_file(view: View, path: str, old: str, new: str) -> str:
    """Replace the one occurrence of old, and leave every other byte as it was."""
    if not old:
        raise Refused("`old` is empty. Give the exact text to replace, or use write_file for a whole file.")
    data = _whole(view, path)
    encoding = _encoding(path, data)
    text = data.decode(encoding)
    _require_no_notice(text, new)
    old, new = _with_line_endings(text, old, new)
    start = text.find(old)
    if start < 0:
        raise Refused(f"`old` does not occur in {one_line(path)}. Read the file, and copy the text exactly.")
    if text.find(old, start + 1) >= 0:
        raise Refused(f"`old` occurs more than once in {one_line(path)}. Include more of the text around it.")
    edited = text[:start] + new + text[start + len(old) :]
    return f"Edited {printable(view.write(path, _encode(edited, encoding)))}."


def list_files(view: View, path: str = ".") -> str:
    names = view.list(path)
    shown = [printable(name) for name in names[:MOST_NAMES]]
    if len(names) > MOST_NAMES:
        shown.append(f"[{len(names) - MOST_NAMES} more. Use search to find a file by its name.]")
    return "\n".join(shown) or "[The folder is empty.]"


def search(view: View, pattern: str) -> str:
    """Ranked passages of the node's writing, then the file names and lines that hold the very text.

    No regular expressions: one can run for ever.
    """
    words = [word.strip().lower() for word in pattern.split("|") if word.strip()]
    if not 0 < len(words) <= 20:
        raise Refused("Give some text to look for, with | between at most 20 alternatives.")
    paths, archive = list(view.walk(skip=VENDORED)), contents.archived(view)

    def texts(paths: Iterable[str]) -> Iterator[tuple[str, str]]:
        for path, data in chain(contents.read_each(view, paths), contents.read_each(view, archive, archive=True)):
            yield path, _as_text(data) or ""

    best = passages.ranked(_bounded(texts(filter(passages.is_document, paths))), pattern)
    found = list(islice(_matches(texts(paths), words), MOST_MATCHES + 1))
    if len(found) > MOST_MATCHES:
        found[-1] = "[There are more. Search for something more specific.]"
    if best:
        shown = [f"{one_line(each.path)}:{each.line}:\n{quote(printable(each.text))}\n" for each in best]
        if any(each.path.startswith(contents.ARCHIVE) for each in best):
            shown.append("[Archived memos are finished work and ask nothing of you. Only search can read them.]\n")
        found = ["Best passages:", *shown, *(["Exact matches:", *found] if found else [])]
    return "\n".join(found) or "No matches. The pattern is literal text, with | between alternatives; it is no regex."


def _bounded(texts: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    room = MOST_SEARCHED
    for path, text in texts:
        if (room := room - len(text)) < 0:
            return
        yield path, text


def _matches(texts: Iterable[tuple[str, str]], words: list[str]) -> Iterator[str]:
    room = MOST_SEARCHED
    for path, text in texts:
        if room <= 0:
            yield f"[The project is too large to search whole. Stopped before {one_line(path)}.]"
            return
        room -= len(text)
        if any(word in path.lower() for word in words):
            yield one_line(path)
        lines = list(islice(_matching_lines(text, words), MOST_MATCHES_IN_A_FILE + 1))
        yield from (f"{one_line(path)}:{line}" for line in lines[:MOST_MATCHES_IN_A_FILE])
        if len(lines) > MOST_MATCHES_IN_A_FILE:
            yield f"[There are more in {one_line(path)}.]"


def _matching_lines(text: str, words: list[str]) -> Iterator[str]:
    lowered = text.lower()
    if present := [word for word in words if word in lowered]:
        for number, (line, lower) in enumerate(zip(text.split("\n"), lowered.split("\n"), strict=True), 1):
            if places := [lower.find(word) for word in present if word in lower]:
                yield f"{number}: {one_line(line[max(min(places) - 80, 0) :])}"


def _whole(view: View, path: str) -> bytes:
    data = view.read(path, LARGEST_FILE + 1, to_edit=True)
    if len(data) > LARGEST_FILE:
        raise Refused(f"{one_line(path)} is over {LARGEST_FILE} bytes, too large for this tool. Leave it as it is.")
    return data


def _as_text(data: bytes) -> str | None:
    text = decode(data) if data[:2] in _WIDE or b"\0" not in data[:8192] else None
    return text and text.replace("\r\n", "\n").removeprefix("\ufeff")


def _text(path: str, data: bytes) -> str:
    if (text := _as_text(data)) is None:
        raise Refused(f"{one_line(path)} is not a text file, so this tool cannot use it.")
    return text


def _lines(text: str) -> list[str]:
    *whole, rest = text.split("\n")
    return [f"{line}\n" for line in whole] + [rest] * bool(rest)


def _encoding(path: str, data: bytes) -> str:
    _text(path, data)
    if encoding := exact_encoding(data):
        return encoding
    raise Refused(f"An edit could damage the encoding of {one_line(path)}. Leave it, or replace it with write_file.")


def _encode(text: str, encoding: str) -> bytes:
    try:
        return text.encode(encoding)
    except UnicodeEncodeError as error:
        character = ascii(text[error.start])
        raise Refused(f"The file is in {encoding}, which cannot hold {character}. Use another character.") from None


def _with_line_endings(text: str, old: str, new: str) -> tuple[str, str]:
    """The model is shown LF, so its texts are given the line endings of the place where they go."""
    if "\r\n" not in text:
        return old, new
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if old.replace("\n", "\r\n") not in text:
        return old, new
    ending = text.find("\n", text.find(old))
    if "\n" not in old and ending >= 0 and text[ending - 1] != "\r":
        return old, new
    return old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
