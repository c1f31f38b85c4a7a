"""A Word document as text, with its tracked changes accepted.

The XML is read directly, since python-docx leaves out tracked insertions, content controls, text boxes and footnotes.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from xml.etree.ElementTree import Element, fromstring
from zipfile import ZipFile

from mesh_bus.errors import Unreadable

_PARTS = ("document", "header", "footer", "footnotes", "endnotes", "comments")
_NOT_SHOWN = frozenset({"del", "moveFrom", "Fallback", "pPr"})  # a Fallback repeats a text box
_CHARACTERS = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_NOTES = ("footnote", "endnote", "comment")


def lines(archive: ZipFile) -> Iterator[str]:
    styles, has_text = _styles(archive), False
    for kind in _PARTS:
        for name in sorted(name for name in archive.namelist() if re.fullmatch(rf"word/{kind}\d*\.xml", name)):
            root = fromstring(archive.read(name))
            if found := list(_Part(styles, _links(archive, name)).blocks(root)):
                has_text = True
                if any(root.find(f".//{{*}}{change}") is not None for change in ("ins", "del")):
                    yield "[It has tracked changes, shown here as accepted.]"
                yield from found if kind == "document" else (f"[{kind.capitalize()}]", *found)
    if not has_text:
        raise Unreadable("it has no text")


@dataclass
class _Part:
    styles: dict[str, str]  # names, by id
    links: dict[str, str]  # targets, by id

    def blocks(self, parent: Element) -> Iterator[str]:
        """A line for each paragraph and each row of a table."""
        for element in parent:
            name = _name(element)
            if name == "p":
                if text := self._inline(element).strip():
                    yield self._mark(element) + text
            elif name == "tr":
                yield f"| {' | '.join(self.blocks(element))} |"
            elif name == "tc":
                yield " / ".join(self.blocks(element)).replace("\n", " / ")
            elif name in _NOTES:
                if text := " ".join(self.blocks(element)):
                    author = _attribute(element, "author")
                    yield f"[{name} {_attribute(element, 'id')}] {author and f'{author}: '}{text}"
            elif name not in _NOT_SHOWN:
                yield from self.blocks(element)

    def _inline(self, element: Element) -> str:
        name = _name(element)
        if name in _NOT_SHOWN:
            return ""
        if name == "t":
            return element.text or ""
        if name in _CHARACTERS:
            return _CHARACTERS[name]
        if name.endswith("Reference") and (note := name.removesuffix("Reference")) in _NOTES:
            return f"[{note} {_attribute(element, 'id')}]"
        if name == "txbxContent":
            return "".join(f"\n{line}" for line in self.blocks(element)) + "\n"
        if name == "docPr":
            return f"[{_attribute(element, 'descr') or _attribute(element, 'name') or 'Picture'}]"
        text = "".join(map(self._inline, element))
        target = self.links.get(_attribute(element, "id")) if name == "hyperlink" else None
        return f"[{text}]({target})" if target else text

    def _mark(self, paragraph: Element) -> str:
        """What Markdown puts before a heading or an item."""
        style = paragraph.find("{*}pPr/{*}pStyle")
        name = "" if style is None else self.styles.get(_attribute(style, "val"), "")
        if heading := re.fullmatch(r"heading (\d)|title", name):
            return "#" * int(heading[1] or 1) + " "
        is_item = paragraph.find("{*}pPr/{*}numPr") is not None or name.startswith(("list bullet", "list number"))
        return "- " if is_item else ""


def _styles(archive: ZipFile) -> dict[str, str]:
    """A style's id is in the author's language, and its name is in English."""
    styles = _children(archive, "word/styles.xml")
    return {_attribute(s, "styleId"): _attribute(name, "val").lower() for s in styles for name in s.findall("{*}name")}


def _links(archive: ZipFile, part: str) -> dict[str, str]:
    relations = _children(archive, f"word/_rels/{part.removeprefix('word/')}.rels")
    return {each.get("Id", ""): each.get("Target", "") for each in relations}


def _children(archive: ZipFile, name: str) -> list[Element]:
    return list(fromstring(archive.read(name))) if name in archive.namelist() else []


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _attribute(element: Element, name: str) -> str:
    return next((value for key, value in element.items() if key.rpartition("}")[2] == name), "")
