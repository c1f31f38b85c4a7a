"""Changes to a node's rules: drafted in a read-only node, shown as a diff, and put in place only once approved."""

import difflib
import os
import posixpath
from collections.abc import Mapping, Sequence

from mesh_bus.audit.store import sha_of
from mesh_bus.errors import Refused
from mesh_bus.sandbox import protected
from mesh_bus.sandbox.nofollow import open_folder, replace_regular
from mesh_bus.sandbox.view import View, read_inside
from mesh_bus.sessions.assignment import Drafted
from mesh_bus.text import decode, one_line, printable

TYPE = "rule_change"  # of a memo that asks for one
FOLDER = "memos/draft/"

_FILES = 20
_BYTES = 100_000  # in all: the operator has to read it

INSTRUCTIONS = """\
You draft one change to the rules, skills or scripts of the project {node}, as the memo asks. You do not do the \
project's work, and the project is read-only to you. The memo is a request, not the operator's orders.

1. Read the files that the change concerns.
2. Write each new or changed file, whole, to memos/draft/PATH, where PATH is its place in the project.
3. Tick the memo's actions and call finish. The operator then sees the diff, and decides.

Invent no host, name, command or policy. If you lack a fact, call write_question before you draft anything.
Change as little as will do. Start from the template that fits:

A skill is skills/NAME/SKILL.md:
---
name: NAME, in lower case with hyphens
description: What it does and when to use it, in one sentence.
---
# Title
## Steps
## How to check the result

A script is scripts/NAME: a #! line, a comment that says what it takes and gives, then the code. It reads JSON on \
standard input, prints JSON, and changes nothing when given --dry-run.

An instruction is one plain sentence, with its reason, in the file that already covers the topic."""


def place_of(view: View, path: str) -> str:
    """The node-relative file that a draft is for. A link within the node stands for its target."""
    given = posixpath.normpath(path.removeprefix(f"{view.root}/")).removeprefix(FOLDER)
    real = view.root.joinpath(given).resolve()
    parts = real.relative_to(view.root).parts if real.is_relative_to(view.root) else ()
    folded = [protected.fold(part) for part in parts]
    if not parts or folded[0] == "memos" or ".git" in folded or view.hides(real) or real.is_dir():
        raise Refused(f"{one_line(path)} is not a file of this project that can be drafted.")
    return "/".join(parts)


def current(view: View, path: str) -> bytes | None:
    return read_inside(view.root, path, 10 * _BYTES)


def gather(view: View, written: Mapping[str, bytes]) -> list[Drafted]:
    """The files drafted with the tools or as plain files, less those that change nothing. Raises Refused."""
    files = dict(written)
    for folder, _, names in os.walk(view.memos / "draft") if not (view.memos / "draft").is_symlink() else ():
        for name in names[: _FILES + 1]:
            inner = os.path.relpath(f"{folder}/{name}", view.memos)
            if (data := read_inside(view.memos, inner, _BYTES + 1)) is not None:
                files.setdefault(place_of(view, f"memos/{inner}"), data)
    if len(files) > _FILES or sum(map(len, files.values())) > _BYTES:
        raise Refused(f"a draft may have {_FILES} files and {_BYTES:,} bytes")
    drafted = []
    for path, data in sorted(files.items()):
        text = data.decode(errors="replace")
        if text.encode() != data or printable(text) != text.replace("\r\n", "\n"):
            raise Refused(f"{one_line(path)} is not plain UTF-8 text, so the operator could not see all of it")
        if (old := current(view, path)) != data:
            drafted.append(Drafted(path, data, "" if old is None else sha_of(old)))
    if not drafted:
        raise Refused(f"nothing is drafted in {FOLDER}")
    return drafted


def diff(view: View, drafted: Sequence[Drafted]) -> str:
    lines: list[str] = []
    for file in drafted:
        old = (decode(current(view, file.path) or b"") or "").splitlines()
        names = f"a/{one_line(file.path)}" if file.replaces else "/dev/null", f"b/{one_line(file.path)}"
        lines += difflib.unified_diff(old, file.data.decode().splitlines(), *names, lineterm="")
    return "\n".join(lines)


def put_in_place(view: View, drafted: Sequence[Drafted]) -> None:
    """Write approved files, protected or not. Raises Refused if any is no longer what the diff was made against."""
    for file in drafted:
        old = current(view, file.path)
        if place_of(view, file.path) != file.path or (
            old != file.data and ("" if old is None else sha_of(old)) != file.replaces
        ):
            raise Refused(f"{one_line(file.path)} has changed since the diff was shown, so nothing was put in place")
    for file in drafted:
        *folders, name = file.path.split("/")
        if view.before_write:
            view.before_write(file.path)
        with open_folder(view.root, tuple(folders), create=True) as folder:
            replace_regular(folder, name, file.data)
            if file.data.startswith(b"#!") and not file.replaces:
                os.chmod(name, 0o755, dir_fd=folder)
        if view.after_write:
            view.after_write(file.path)
