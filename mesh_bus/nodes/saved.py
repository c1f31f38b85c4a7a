"""A text file as its editor saved it, so that a change to one part leaves every other byte alone."""

import codecs
from dataclasses import dataclass

from mesh_bus.errors import Refused
from mesh_bus.sandbox.view import View
from mesh_bus.text import decode, exact_encoding

_WIDE = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


@dataclass(frozen=True)
class Saved:
    data: bytes
    text: str
    encoding: str

    def fitted(self, lines: str) -> str:
        """New lines with the file's own line ends."""
        crlf, lf = self.text.count("\r\n"), self.text.count("\n")
        ending = "\r\n" if crlf * 2 > lf else "\r" if not lf and "\r" in self.text else "\n"
        return lines.replace("\r\n", "\n").replace("\n", ending)

    def encode(self, text: str) -> bytes:
        # Markdown shows a character reference as the character, so nothing is lost in a narrow encoding.
        return text.encode(self.encoding, "xmlcharrefreplace")


def as_saved(data: bytes) -> Saved | None:
    """None if the bytes are not plain text."""
    encoding = exact_encoding(data)
    if not encoding:
        return None
    text = data.decode(encoding)
    return None if "\0" in text else Saved(data, text, encoding)


def is_binary(data: bytes) -> bool:
    return data[:2] not in _WIDE and b"\0" in data[:8192]


def as_text(data: bytes) -> str | None:
    """A file as a model is shown it: with LF, and with no BOM. None if it is not text."""
    text = None if is_binary(data) else decode(data)
    return text and text.replace("\r\n", "\n").removeprefix("\ufeff")


def open_saved(view: View, name: str, limit: int) -> Saved:
    """A file at the top of a node, empty if there is none. Raises Refused if it cannot be changed safely."""
    if name not in view.list():
        return Saved(b"", "", "utf-8")
    data = view.read(name, limit + 1, to_edit=True)
    if len(data) > limit or not (saved := as_saved(data)):
        raise Refused(f"{name} is too large or is not plain text. Leave it, and say so in your completion notes.")
    # A write renames a new file into place, which the old one's mode would not stop.
    if not view.status(name).st_mode & 0o222:
        raise Refused(f"{name} is read-only. Leave it, and say so in your completion notes.")
    return saved


def gap(text: str, lines: int) -> str:
    """The line ends to append so that a text ends in `lines` of them. An empty text needs none."""
    tail = text[-8:].lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return "\n" * (lines - len(tail) + len(tail.rstrip("\n"))) if tail else ""
