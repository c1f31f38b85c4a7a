"""A PDF as text, page by page."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress

from pypdf import PageObject, PdfReader

from mesh_bus.errors import Unreadable


def lines(data: bytes) -> Iterator[str]:
    reader = PdfReader(io.BytesIO(data))
    if reader.is_encrypted and not reader.decrypt(""):  # many are locked only against editing
        raise Unreadable("it is encrypted, and needs a password")
    count, held_back, has_text = len(reader.pages), [], False
    for number, page in enumerate(reader.pages, 1):
        text = _text(page)
        held_back.append(f"[Page {number} of {count}]\n{text or '[No text. It is blank, or a scan.]'}")
        if has_text := has_text or bool(text):
            yield from held_back
            held_back.clear()
    fields = {name: field["/V"] for name, field in (reader.get_fields() or {}).items() if field.get("/V")}
    if filled := [f"{name}: {value}" for name, value in fields.items() if isinstance(value, str | list)]:
        yield from ("[Form fields]", *filled)
    elif not has_text:
        raise Unreadable("it has no text, so it is probably a scan, which needs OCR")


def _text(page: PageObject) -> str:
    """By position, which keeps a table's rows together, unless that loses text, as it does what is rotated."""
    text = page.extract_text()
    with suppress(Exception):
        placed = page.extract_text(extraction_mode="layout")
        if len("".join(placed.split())) >= len("".join(text.split())):
            text = placed
    text = "\n".join(re.sub(" {4,}", "   ", line).rstrip() for line in text.splitlines())
    return re.sub("\n{3,}", "\n\n", text).strip("\n")
