"""A memo's attachments on disk: which files count, which names they may have, and reading them only when complete."""

import hashlib
import os
import re
import stat
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from mesh_bus import disk
from mesh_bus.errors import Unreadable
from mesh_bus.memos import files
from mesh_bus.memos.files import Incomplete
from mesh_bus.sandbox import protected
from mesh_bus.sandbox.nofollow import open_folder
from mesh_bus.text import one_line, printable

if TYPE_CHECKING:
    from mesh_bus.config.mesh import Limits

Files = Mapping[str, bytes]  # by their paths below the memo's folder
NO_FILES: Files = MappingProxyType({})

QUIET = 1.0  # seconds that a folder must have been left alone, since a copy pauses between two files
_MOST_ENTRIES = 10_000  # that are looked at in one folder, subfolders and litter included
_LONGEST_PATH = 500  # bytes
_OBEYED = protected.ANYWHERE | {".gitattributes", ".gitignore", ".gitmodules", "git~1"}
# What file managers and editors leave behind.
_LITTER = re.compile(
    r"\.ds_store|thumbs\.db|desktop\.ini|\._.*|\..*\.sw[a-p]|.*~|~\$.*|\.~lock\..*#|\.#.*|#.*#|.*___jb_(tmp|old)___"
    r"|\.mesh-bus-.*",
    re.IGNORECASE,
)


class Attached(NamedTuple):
    """What lies beside a memo."""

    files: Files = NO_FILES
    stamp: str = ""  # of the folder; empty if there is none
    fault: str = ""  # why the folder cannot be taken, as the reason for a hold


NOTHING = Attached()


def is_litter(path: str) -> bool:
    return bool(_LITTER.fullmatch(path.rpartition("/")[2]))


def stamp(memo: str) -> str:
    """Changes when an attachment is edited, added or removed, and not when the folder moves. Empty: no folder."""
    return folder_stamp(files.folder_of(memo)) if memo else ""


def folder_stamp(folder: str) -> str:
    if not os.path.lexists(folder):
        return ""
    try:
        return _digest(list(islice(_entries(folder), _MOST_ENTRIES)))
    except OSError:
        return "unreadable"


def _entries(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """The folder itself, with an empty name, and then all that it holds. No link is followed."""
    yield "", (status := os.lstat(folder))
    if stat.S_ISDIR(status.st_mode):
        for name, entry in disk.walk(folder, passed_over=()):
            if entry.is_dir(follow_symlinks=False) or not is_litter(name):
                yield name, entry.stat(follow_symlinks=False)


def _digest(entries: Sequence[tuple[str, os.stat_result]]) -> str:
    stamps = sorted((name, files.stamp_of(status)) for name, status in entries if not stat.S_ISDIR(status.st_mode))
    return hashlib.sha256(ascii(stamps).encode()).hexdigest()[:16]


def beside(memo: str, limits: "Limits", *, quiet: float = 0) -> Attached:
    """A memo's attachments. Raises Incomplete while any is being written, or was in the last `quiet` seconds."""
    folder = files.folder_of(memo)
    if not memo or not os.path.lexists(folder):
        return NOTHING
    try:
        return read(folder, limits, quiet=quiet)
    except Unreadable as error:
        # The cause serves as the stamp, so that the hold is worded anew only when the cause changes.
        return Attached(stamp=hashlib.sha256(str(error).encode()).hexdigest()[:16], fault=str(error))


def read(folder: str, limits: "Limits", *, quiet: float = 0) -> Attached:
    """The same for any folder. Raises Unreadable, with no file read, for one that cannot be taken."""
    try:
        entries = _listed(folder, limits)
        age = abs(time.time() - max(status.st_ctime for _, status in entries))  # `cp -p` keeps old mtimes
        if age < quiet:
            raise Incomplete(quiet - age)
        regular = sorted((name, status.st_size) for name, status in entries if stat.S_ISREG(status.st_mode))
        is_recent = bool(quiet) and age < files.QUIET_BLIND
        found = {name: _read_file(folder, name, size, is_recent=is_recent) for name, size in regular}
    except FileNotFoundError:
        raise Incomplete(QUIET) from None
    except OSError as error:
        raise _refusal(folder, f"cannot be read ({error.strerror}): mend that") from None
    if folder_stamp(folder) != _digest(entries):
        raise Incomplete(QUIET)
    return Attached(found, _digest(entries))


def _refusal(folder: str, why: str) -> Unreadable:
    return Unreadable(f"The attachments in {one_line(os.path.basename(folder))} {why}.")


def _listed(folder: str, limits: "Limits") -> list[tuple[str, os.stat_result]]:
    """Stops at the first fault, so that a huge folder costs no more than a full one."""
    entries, names, size = [], [], 0
    for name, status in _entries(folder):
        entries.append((name, status))
        if not name and not stat.S_ISDIR(status.st_mode):
            raise _refusal(folder, "are not in a real folder, and no link is followed: put the folder itself there")
        if stat.S_ISREG(status.st_mode):
            names.append(name)
            size += status.st_size
        elif not stat.S_ISDIR(status.st_mode):
            raise _refusal(folder, f"include {one_line(name)}, {files.kind_of(status.st_mode)}: put a file there")
        if len(entries) >= _MOST_ENTRIES:
            raise _refusal(folder, "have too many subfolders: pack them in a zip file")
        if why := excess(len(names), size, limits) or (name and _bad_name(name)):
            raise _refusal(folder, why)
    if why := bad_names(names):
        raise _refusal(folder, why)
    return entries


def _read_file(folder: str, name: str, size: int, *, is_recent: bool) -> bytes:
    *parents, last = name.split("/")
    with open_folder(Path(folder), parents) as parent:
        fd = os.open(last, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    with open(fd, "rb") as file:
        writers = disk.has_writers(fd)
        if writers or (writers is None and is_recent):
            raise Incomplete(1.0, is_open=bool(writers))
        return file.read(size) or b""


# Each of these completes a sentence that begins with "The attachments".


def excess(count: int, size: int, limits: "Limits") -> str:
    """Which limit so many files, of so many bytes in all, are over. Or nothing."""
    if count > limits.attachments_per_memo:
        return f"are more than attachments_per_memo ({limits.attachments_per_memo}): send fewer or raise that"
    if size > limits.attachments_mb * 1e6:
        return f"are larger than attachments_mb ({limits.attachments_mb:g}): send less or raise that"
    return ""


def bad_names(names: Collection[str]) -> str:
    """Why these files cannot be put in somebody's project, or nothing."""
    folded = {protected.fold(name) for name in names}
    parents = {str(parent) for name in folded for parent in Path(name).parents}
    if len(folded) < len(names) or not folded.isdisjoint(parents):
        return "include two with the same name, or with names that differ only in letter case: rename one"
    for folder in (name.removesuffix("head") for name in folded if name.rpartition("/")[2] == "head"):
        if {f"{folder}objects", f"{folder}refs"} <= parents:
            return "include a git repo, whose settings git would obey: pack it in a zip file"
    return next(filter(None, map(_bad_name, names)), "")


def _bad_name(name: str) -> str:
    parts = name.split("/")
    if printable(name) != name or "\n" in name or not {"", ".", ".."}.isdisjoint(parts):
        return f"include {one_line(name)}, whose name is not plain text: rename it"
    if len(name.encode()) > _LONGEST_PATH or any(len(part.encode()) > 255 for part in parts):
        return f"include {one_line(name, 60)}, whose name is too long: rename it"
    if any(map(is_obeyed, parts)):
        return f"include {one_line(name)}, which git or a person's own CLI would obey: rename it or take it out"
    return ""


def is_obeyed(name: str) -> bool:
    return protected.fold(name) in _OBEYED


def write(folder: str | Path, attached: Files) -> None:
    """Make a folder that nobody reads yet."""
    os.mkdir(folder)
    for name, data in attached.items():
        os.makedirs(os.path.dirname(path := f"{folder}/{name}"), exist_ok=True)
        disk.write(path, data)
