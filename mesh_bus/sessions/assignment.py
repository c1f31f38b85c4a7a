"""What a session is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mesh_bus.adapters.contract import Unavailable
from mesh_bus.config.load import Config
from mesh_bus.config.registry import Node
from mesh_bus.nodes.work import Changes


@dataclass(frozen=True)
class Earlier:
    """A memo of the same thread that this node sent or received."""

    sender: str
    to: str
    text: str


@dataclass(frozen=True)
class Assignment:
    session: str
    config: Config
    node: Node
    agent: str
    name: str  # the memo's file name
    text: str
    original: str  # the memo before any session wrote to it
    sender: str | None
    thread: Sequence[Earlier]
    handover: Sequence[str]
    unsent: dict[str, bytes]
    work: dict[str, str]
    reachable: Sequence[Node]
    vet: Callable[[str, bytes], str]  # says what will become of a memo that the session writes, or raises Refused

    @property
    def folder(self) -> Path:
        return self.config.home.session(self.session)


@dataclass(frozen=True)
class Ending:
    """How a session ended. Every kind but the first four is also the name of the hold that follows."""

    kind: Literal[
        "passed", "question", "waiting", "deferred", "gate", "blocked", "limit", "interrupted", "failed", "protected"
    ]
    detail: str = ""
    awaited: str = ""  # the file name of the memo that it waits for
    unavailable: Unavailable | None = None
    needs_usd: float | None = None


@dataclass(frozen=True)
class Outcome:
    ending: Ending
    acted: bool = False
    text: str | None = None  # its copy of the memo, if there still is one
    outgoing: dict[str, bytes] | None = field(default=None)
    changes: Changes | None = None
