"""Adding to a config file that a person wrote, keeping its comments, order and layout."""

import fcntl
import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from mesh_bus import disk
from mesh_bus.config.document import read_document
from mesh_bus.config.load import parse_mesh
from mesh_bus.config.registry import parse_registry
from mesh_bus.errors import ConfigError, MeshError
from mesh_bus.text import decode


def add_node(
    registry_file: Path,
    name: str,
    path: Path | str,
    organization: str | None,
    description: str = "",
    tags: Sequence[str] = (),
    host: str | None = None,
) -> Callable[[], None]:
    """The path is written as given: `~` stays, and a relative one is relative to the registry. Returns its undo."""
    given = {
        "path": str(path),
        "organization": organization,
        "description": description,
        "tags": list(tags),
        "host": host,
    }
    entry = {key: value for key, value in given.items() if value}
    with _editing(registry_file) as old:
        before = parse_registry(registry_file, old, host)
        if taken := before.whole.named(name):
            raise MeshError(f"{registry_file} already has a node called {taken.name}. Choose another name.")
        new = _rewritten(registry_file, old, lambda root: _with_node(root, name, entry))
        after = parse_registry(registry_file, new, host)
        if after.nodes.keys() != {*before.nodes, name}:
            cause = after.problems[-1].partition("entry skipped: ")[2] if after.problems else "it would not read back"
            raise MeshError(f"Cannot add {name!r} to {registry_file}: {cause}.")
        disk.replace(registry_file.resolve(), new, durable=True)
    return partial(_undo, registry_file, old, new)


def set_policy(mesh_file: Path, node: str, **keys: object) -> Callable[[], None]:
    """Set these keys under `nodes:` for one node, and leave its others. Returns its undo."""
    with _editing(mesh_file) as old:
        names = [name.casefold() for name in parse_mesh(mesh_file, old).nodes]
        index = names.index(node.casefold()) if node.casefold() in names else None
        new = _rewritten(mesh_file, old, lambda root: _with_policy(root, node, index, keys))
        parse_mesh(mesh_file, new)
        disk.replace(mesh_file.resolve(), new, durable=True)
    return partial(_undo, mesh_file, old, new)


def add_agent(mesh_file: Path, name: str, **keys: object) -> None:
    """Declare an agent, unless there is one of that name."""

    def with_agent(root: Any) -> Any:
        root = _opened({} if root is None else root)
        root["agents"] = _opened(root.get("agents") or {})
        root["agents"].setdefault(name, _styled(keys))
        return root

    with _editing(mesh_file) as old:
        new = _rewritten(mesh_file, old, with_agent)
        parse_mesh(mesh_file, new)
        disk.replace(mesh_file.resolve(), new, durable=True)


def _undo(file: Path, old: bytes, new: bytes) -> None:
    with _editing(file) as now:
        if now == new:  # else somebody has changed it since, and their change must not be lost
            # The daemon may have seen the new bytes, and would take an empty file for one that is being saved.
            disk.replace(file.resolve(), old if old.strip() else b"# Nothing yet.\n", durable=True)


def _with_node(root: Any, name: str, entry: dict[str, Any]) -> Any:
    root = [] if root is None or root == {} else root
    if isinstance(root, dict) and root["projects"] is None:
        root["projects"] = []
    listing = _opened(root["projects"] if isinstance(root, dict) else root)
    if isinstance(listing, dict):
        listing[_styled(name)] = _styled(entry)
    else:
        listing.append(_styled({"name": name, **entry}))
    return root


def _with_policy(root: Any, node: str, index: int | None, keys: dict[str, object]) -> Any:
    root = _opened({} if root is None else root)
    if not isinstance(root.get("nodes"), dict):
        root["nodes"] = {}
    nodes = _opened(root["nodes"])
    # By position, since ruamel reads a name such as 034 as a number.
    key = _styled(node) if index is None else list(nodes)[index]
    policy = nodes.get(key) or {}
    if getattr(getattr(policy, "anchor", None), "value", None):
        # Changing it in place would switch things on for every node that shares it.
        raise MeshError(f"The policy of {node} is shared through a YAML anchor. Edit mesh.yaml by hand.")
    policy.update(_styled(keys))
    nodes[key] = policy
    return root


def _opened(collection: Any) -> Any:
    """An empty `[]` or `{}` is a placeholder, not a wish to have everything on one line."""
    if not collection and hasattr(collection, "fa"):
        collection.fa.set_block_style()
    return collection


def _styled(value: Any) -> Any:
    from ruamel.yaml.comments import CommentedSeq
    from ruamel.yaml.scalarstring import DoubleQuotedScalarString

    if isinstance(value, dict):
        return {key: _styled(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        words = CommentedSeq(_styled(inner) for inner in value)
        words.fa.set_flow_style()
        return words
    # ruamel writes YAML 1.2, but other tools that read these files take such words for booleans.
    return DoubleQuotedScalarString(value) if str(value).lower() in ("yes", "no", "on", "off") else value


@contextmanager
def _editing(file: Path) -> Iterator[bytes]:
    """The file's bytes, under a lock so that two commands do not lose each other's change."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        while True:  # not on its folder: the home's lock is the daemon's
            with open(file, "rb", opener=lambda path, flags: os.open(path, flags | os.O_CREAT, 0o666)) as locked:
                fcntl.flock(locked, fcntl.LOCK_EX)
                if os.path.samestat(os.fstat(locked.fileno()), file.stat()):  # else it was replaced while we waited
                    yield locked.read()
                    return
    except OSError as error:
        raise ConfigError(file, None, f"cannot be changed: {error.strerror}") from None


def _rewritten(file: Path, data: bytes, change: Callable[[Any], Any]) -> bytes:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    original = decode(data) or ""
    text = original.replace("\r\n", "\n")
    yaml, out = YAML(), io.StringIO()
    yaml.preserve_quotes = True
    yaml.width = 1_000_000
    step, dash = _indents(text)
    yaml.indent(mapping=step, sequence=dash + 2, offset=dash)
    # ruamel drops the comments of a file that has no data, and those above a `---`.
    opening = re.match(r"(?:[ \t]*(?:#.*)?\n)*---[ \t]*(?:#.*)?\n", text)
    kept = text if read_document(file, data).data is None else opening[0] if opening else ""
    out.write(kept if not kept or kept.endswith("\n") else kept + "\n")
    try:
        yaml.dump(change(yaml.load(text[len(kept) :])), out)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = mark and mark.line + 1 + kept.count("\n")
        raise ConfigError(file, line, "cannot be rewritten safely because of this line; edit it by hand") from None
    return out.getvalue().replace("\n", "\r\n" if "\r\n" in original else "\n").encode()


def _indents(text: str) -> tuple[int, int]:
    """How far this file indents a nested key, and a list's dash."""
    bare = re.sub(r"(?m)^ *(?:#.*)?\n| #.*", "", text)
    key = re.search(r"(?m)^( *)\w.*: *\n\1( +)[^-\s]", bare)
    dash = re.search(r"(?m)^( *)\w.*: *\n\1( *)- ", bare)
    top_is_list = bare.removeprefix("---\n").startswith("-")
    return len(key[2]) if key else 2, 0 if top_is_list else len(dash[2]) if dash else 2 if bare else 0
