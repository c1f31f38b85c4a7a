"""Errors that reach a person or a model as a plain message, never as a traceback."""

from pathlib import Path

from mesh_bus.text import sentence


class MeshError(Exception):
    """Something the reader can mend. The message names the cause and the remedy."""


class ConfigError(MeshError):
    """A config file cannot be used."""

    def __init__(self, file: Path, line: int | None, problem: str) -> None:
        super().__init__(f"{file}:{line}: {problem}" if line else f"{file}: {problem}")
        self.file = file
        self.line = line


class Unreadable(MeshError):
    """A file cannot be taken as a memo. The message is the one-sentence reason for its hold."""


class Unroutable(Unreadable):
    """A memo cannot be routed as it is written. `clause` says why, and can share a sentence with other causes."""

    def __init__(self, clause: str) -> None:
        super().__init__(sentence(clause))
        self.clause = clause


class Refused(MeshError):
    """A session asked for something that it may not have. The message tells the model what to do instead."""


class GitError(MeshError):
    """Git could not do it now. Nothing was lost, and the same call may work later."""


class Damaged(MeshError):
    """The audit is not what the bus wrote, or not all of it."""
