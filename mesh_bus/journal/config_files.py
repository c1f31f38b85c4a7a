"""Which of the operator's edits of the config files go into the audit's commit."""

from collections.abc import Iterator
from typing import NamedTuple

from mesh_bus.config.load import Config
from mesh_bus.config.settings import doubt, known_secrets
from mesh_bus.git.blobs import checked_out
from mesh_bus.git.commit import tip, tree_entries
from mesh_bus.git.run import git, records, terminated


class Edited(NamedTuple):
    path: str  # in the home
    data: bytes
    doubt: str  # the part that may be a secret, for which the file is left to the operator


def edited(config: Config) -> Iterator[Edited]:
    """The files in force that differ from git's. Not one that is ignored, is a link or lies outside the home."""
    root = config.home.root
    inside = {
        str(file.relative_to(root)): (file, data)
        for file, data in zip(config.files, config.sources, strict=True)
        if file.is_relative_to(root) and file.resolve() == file and file.is_file() and file.read_bytes() == data
    }
    if not inside or not (root / ".git").exists():
        return
    committed = tree_entries(root, head, inside) if (head := tip(root)) else {}
    ignored = records(git(root, "check-ignore", "--no-index", "-z", "--stdin", stdin=terminated(inside), ok=(0, 1)))
    for path, (file, data) in inside.items():
        before = checked_out(root, path, committed[path].blob) if path in committed else b""
        if data != before and path not in ignored:
            yield Edited(path, data, doubt(file, data, before, known_secrets(config)))
