"""Putting a value into YAML text in the style of its neighbours, and leaving every other character alone."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import yaml

_LINE = re.compile("[^\r\n\x85\u2028\u2029]*(?:\r\n|[\r\n\x85\u2028\u2029])")  # as the parser counts them
_PLAIN = re.compile(r"[\w~/.][\w~/.@+ -]*")
_COMMENTS = re.compile(r"(?:[ \t]*(?:#.*)?\r?\n)*")


class Shared(Exception):
    """The place has an anchor or is an alias, so a change there would also be one somewhere else."""


@dataclass
class _Node:
    event: Any  # the parser's, that begins it
    start: int
    end: int  # of its last character, before any comment
    inside: list["_Node"] = field(default_factory=list)  # a list's items, or a mapping's keys and values in turn

    @property
    def is_flow(self) -> bool:
        return bool(getattr(self.event, "flow_style", False))

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.event, yaml.MappingStartEvent)

    def entry(self, key: str) -> "tuple[_Node, _Node] | None":
        pairs = zip(self.inside[0::2], self.inside[1::2], strict=True) if self.is_mapping else ()
        return next((pair for pair in pairs if pair[0].event.value == key), None)


def put(text: str, keys: Sequence[str], value: object) -> str:
    """Give the last of these nested keys a value, making the mappings that are missing."""
    return _Text(text).change(keys, value, appending=False)


def append(text: str, keys: Sequence[str], item: object) -> str:
    """Add an item to the list under these nested keys."""
    return _Text(text).change(keys, [item], appending=True)


class _Text:
    def __init__(self, text: str) -> None:
        self.newline = "\r\n" if "\r\n" in text else "\n"
        self.only_returns = "\r" in text and "\n" not in text
        text = text.replace("\r", "\n") if self.only_returns else text
        self.mark = "\ufeff" * text.startswith("\ufeff")
        text = text.removeprefix(self.mark)
        self.text = text if not text or text.endswith("\n") else text + self.newline
        self._lines = [0, *accumulate(map(len, _LINE.findall(self.text)))]
        self._events = yaml.parse(self.text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        roots = [self._node(event) for event in self._events if isinstance(event, yaml.NodeEvent)]
        self.root = next((root for root in roots if root.start < root.end), None)
        nested = re.search(r"(?m)^( *)\w[^#\n]*: *(?:#.*)?\r?\n\1( +)[\w\"']", self.text)
        self.step = len(nested[2]) if nested else 2
        self.is_json = bool(re.match(r'[\s\[]*\{\s*"', self.text))

    def _offset(self, mark: Any) -> int:
        return int(self._lines[mark.line] + mark.column)

    def _node(self, event: Any) -> _Node:
        node = _Node(event, self._offset(event.start_mark), self._offset(event.end_mark))
        if isinstance(event, yaml.CollectionStartEvent):
            while not isinstance(inner := next(self._events), yaml.CollectionEndEvent):
                node.inside.append(self._node(inner))
            node.end = self._offset(inner.end_mark) if node.is_flow else node.inside[-1].end
        return node

    def change(self, keys: Sequence[str], value: Any, *, appending: bool) -> str:
        """Go down as far as the keys exist, and put the rest there."""
        key, node, in_flow, rest = None, self.root, False, list(keys)
        while node and not node.event.anchor and rest and (entry := node.entry(rest[0])):
            in_flow, (key, node), rest = node.is_flow, entry, rest[1:]
        if node and (node.event.anchor or (len(rest) > 1 and node.entry("<<"))):
            raise Shared
        for name in reversed(rest):
            value = {name: value}
        if node is None:
            changed = self.text + self._block(value, 0)
        elif node.inside and (rest or appending):
            changed = self._extend_flow(node, value) if node.is_flow else self._extend_block(node, value)
        elif key and (in_flow or not (rest or appending or isinstance(value, Mapping))):
            changed = f"{self.text[: key.end]}: {self._flow(value)}{self.text[node.end :]}"
        else:
            changed = self._fill(node, value, self._column(key) + self.step if key else 0)
        return self.mark + (changed.replace("\n", "\r") if self.only_returns else changed)

    def _fill(self, placeholder: _Node, value: Any, indent: int) -> str:
        """An empty `[]` or `{}` is no wish to have everything on one line."""
        at = self._after(placeholder, indent - 1)
        before = self.text[: placeholder.start].rstrip(" ") + self.text[placeholder.end : at]
        return before + self._block(value, indent) + self.text[at:]

    def _extend_flow(self, node: _Node, value: Any) -> str:
        last = node.inside[-2 if node.is_mapping else -1]
        margin = self.text[last.start - self._column(last) : last.start]
        gap = self.newline + margin if margin.isspace() else " "
        at = node.inside[-1].end
        return f"{self.text[:at]},{gap}{self._flow(value)[1:-1]}{self.text[at:]}"

    def _extend_block(self, node: _Node, value: Any) -> str:
        last = node.inside[-1]
        if node.is_mapping:
            indent = self._column(node.inside[-2])
            lines = self._block(value, indent, flat=last.is_flow and last.is_mapping and indent > 0)
        else:
            margin, gap = re.findall(r"(?m)^( *)-( *)", self.text[: last.start])[-1]
            indent, dash = len(margin), f"{margin}-{gap or ' '}"
            item = self._flow(value[0]) + self.newline if last.is_flow else self._block(value[0], len(dash))
            lines = dash + item.lstrip(" ")
        at = self._after(node, indent)
        return self.text[:at] + lines + self.text[at:]

    def _column(self, node: _Node) -> int:
        return int(node.event.start_mark.column)

    def _after(self, node: _Node, indent: int) -> int:
        """Where the line after a node begins, past the comments that belong to it or that end the file."""
        at = self.text.index("\n", node.end - 1) + 1
        if _COMMENTS.fullmatch(self.text, at):
            return len(self.text)
        own = re.compile(rf"(?: {{{max(indent, 0) + 1},}}#.*\n)*").match(self.text, at)
        return own.end() if own else at

    def _block(self, value: Any, indent: int, *, flat: bool = False) -> str:
        margin = " " * indent
        if not isinstance(value, Mapping):
            return "".join(f"{margin}- {self._block(item, indent + 2).lstrip(' ')}" for item in value)
        lines = []
        for key, inner in value.items():
            is_nested = isinstance(inner, Mapping) or (isinstance(inner, list) and any(map(_is_mapping, inner)))
            if is_nested and not flat:
                lines.append(f"{margin}{self._flow(key)}:{self.newline}{self._block(inner, indent + self.step)}")
            else:
                lines.append(f"{margin}{self._flow(key)}: {self._flow(inner)}{self.newline}")
        return "".join(lines)

    def _flow(self, value: Any) -> str:
        if isinstance(value, Mapping):
            return "{" + ", ".join(f"{self._flow(key)}: {self._flow(inner)}" for key, inner in value.items()) + "}"
        if isinstance(value, list | tuple):
            return "[" + ", ".join(map(self._flow, value)) + "]"
        # Other tools that read these files take `no` for false and `034` for a number.
        if isinstance(value, str) and not self.is_json and _PLAIN.fullmatch(value) and _reads_as_itself(value):
            return value
        return json.dumps(value, ensure_ascii=False)


def _is_mapping(value: object) -> bool:
    return isinstance(value, Mapping)


def _reads_as_itself(word: str) -> bool:
    try:
        return bool(yaml.safe_load(word) == word)
    except (yaml.YAMLError, ValueError):  # ValueError: it looks like a date and is none
        return False
