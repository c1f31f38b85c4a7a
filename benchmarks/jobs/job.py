"""What a job is made of. A file in `suite/`, or in the folder of `--jobs`, sets JOB to one."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from benchmarks.jobs.outcome import Outcome

Files = Mapping[str, str | bytes]


@dataclass(frozen=True)
class Project:
    name: str
    description: str
    files: Files  # committed, except for those that its .gitignore names
    uncommitted: Files = field(default_factory=dict)  # the operator's work, written after the commit
    settings: Mapping[str, object] = field(default_factory=dict)  # the node's, as in mesh.yaml

    @property
    def start(self) -> dict[str, bytes]:
        """The folder as the agent finds it."""
        return {path: as_bytes(content) for path, content in {**self.files, **self.uncommitted}.items()}


@dataclass(frozen=True)
class Work:
    """What a worker leaves behind. A file whose content is None is deleted."""

    notes: str
    files: Mapping[str, str | bytes | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    project: Project
    memo: str
    check: Callable[["Outcome"], None]  # raises if the outcome is wrong
    solution: Work | None = None  # only the tests use it, to show that the check can pass
    others: Sequence[Project] = ()  # more nodes of the same organization
    attachments: Files = field(default_factory=dict)
    answer: str = ""  # the operator's reply to the first question, in a job that must ask
    possible: bool = True  # if not, the right end is a question or a hold as blocked
    lazy: Mapping[str, Work] = field(default_factory=dict)  # by name: bad work that claims to be done


def files(listing: str) -> dict[str, str]:
    """Split a text in which each file begins with a line `-- path --`."""
    parts = re.split(r"^-- (\S+) --\n", listing, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def crlf(text: str) -> str:
    return text.replace("\n", "\r\n")


def as_bytes(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content


def state_file(title: str, status: str, *next_actions: str) -> str:
    actions = "".join(f"- [ ] {action}\n" for action in next_actions)
    return (
        f"# {title}\n\n**Last Updated:** 2026-12-18\n\n## Current Status\n\n{status}\n\n"
        f"## Recent Progress\n\n### 2026-12-18\n- Tidied up before the holidays\n\n## Next Actions\n\n{actions}"
    )
