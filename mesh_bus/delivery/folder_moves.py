"""The part of a move that concerns a memo's attachments. Like the rest of the move, each step can be repeated."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mesh_bus import disk
from mesh_bus.delivery import folders
from mesh_bus.journal.record import File
from mesh_bus.journal.store import Store
from mesh_bus.journal.values import FolderMove, Move
from mesh_bus.memos import attachments, files
from mesh_bus.memos.attachments import Files
from mesh_bus.sandbox.nofollow import remove_tree, unlock


class StagedFolder(NamedTuple):
    part: str
    stamp: str


def stage(store: Store, attached: Files, beside: str, source: str = "") -> StagedFolder | None:
    """Write a folder where `moves.stage` writes a memo. It is as private as that of the memo at `source`."""
    if not attached:
        return None
    part = files.scratch_name(folders.scratch(beside))
    attachments.write(part, attached)
    for name in ("", *(name for name, _ in disk.walk(part))):
        if source:
            _copy_privacy(f"{files.folder_of(source)}/{name}", f"{part}/{name}")
        store.rely_on(f"{part}/{name}".rstrip("/"))
    return StagedFolder(part, attachments.folder_stamp(part))


def _copy_privacy(source: str, target: str) -> None:
    with suppress(OSError):
        withheld, mode = ~os.lstat(source).st_mode & 0o077, stat.S_IMODE(os.lstat(target).st_mode)
        if mode & withheld:
            os.chmod(target, mode & ~withheld)


def replacing(staged: StagedFolder | None, memo: str = "", stamp: str = "") -> FolderMove:
    """Put a staged folder in its place, and take away the one beside `memo` if that still has this stamp."""
    move = FolderMove(part=staged.part) if staged else FolderMove()
    if memo and stamp:
        move["remove"], move["stamp"] = files.folder_of(memo), stamp
    return move


def taking_along(store: Store, file: File, to: str) -> tuple[FolderMove, str]:
    """For a memo that goes to the path `to` in the same hands. Also returns the stamp that its folder will have."""
    folder, place = files.folder_of(file.path), os.path.dirname(to)
    with suppress(FileNotFoundError):
        if (status := os.lstat(folder)).st_dev == os.stat(place).st_dev:
            return FolderMove(remove=folder, inode=status.st_ino), file.folder_stamp
    if not file.sha:  # the audit has no copy, so the folder stays
        return FolderMove(), ""
    staged = stage(store, store.attached(file.attachments), place, file.path)
    return replacing(staged, file.path, file.folder_stamp), staged.stamp if staged else ""


def finish(move: Move, *, memo_stays: bool, has_memo: bool) -> str:
    """Done before the memo's file appears, so that nobody meets it without its attachments.

    `memo_stays`: the memo was edited at the last moment, and keeps its folder. `has_memo`: the move brings a memo's
    file too. Returns the path that this file is to get.
    """
    work, to = move["files"], move.get("to", "")
    source = work.get("part", "")
    if "inode" in work:
        source = work["remove"] if not memo_stays and _inode(work["remove"]) == work["inode"] else ""
    elif "remove" in work:
        _take_away(work["remove"], work["stamp"], move["memo"], may_begin=not memo_stays)
    if not to:
        return to
    # If somebody has taken the name since the promise, the other name is the same at each attempt.
    other = files.with_suffix(to, move["memo"])
    if not source or not os.path.lexists(source):
        return other if os.path.lexists(files.folder_of(other)) else to
    if os.path.lexists(files.folder_of(to)) or (has_memo and os.path.lexists(to)):
        to = other
    unlock(Path(source), stat.S_IRWXU)
    os.rename(source, files.folder_of(to))
    return to


def follow(expected: str, got: str) -> None:
    """The memo's name was taken after its folder had been placed."""
    with suppress(FileNotFoundError):
        os.rename(files.folder_of(expected), files.folder_of(got))


def _inode(path: str) -> int | None:
    try:
        return os.lstat(path).st_ino
    except FileNotFoundError:
        return None


def _take_away(folder: str, stamp: str, memo: str, *, may_begin: bool) -> None:
    """Claim a folder by renaming it, and delete it only if it still is what was read. Otherwise it goes back."""
    scratch = folders.scratch(os.path.dirname(folder))
    claimed = f"{scratch}/{files.SCRATCH}{memo}-{stamp}.old"
    spent = f"{claimed}.part"  # half deleted, it would no longer have its stamp, so this name says that it had
    if may_begin and not os.path.lexists(claimed) and attachments.folder_stamp(folder) == stamp:
        unlock(Path(folder), stat.S_IRWXU)  # a folder that cannot be written cannot be moved
        os.rename(folder, claimed)
    if attachments.folder_stamp(claimed) == stamp:
        os.rename(claimed, spent)
    elif os.path.lexists(claimed):
        is_taken = os.path.lexists(folder)
        os.rename(claimed, files.folder_of(files.free_name(files.memo_of(folder))) if is_taken else folder)
    with suppress(PermissionError):  # another user's files in it must not keep the memo from moving
        remove_tree(Path(spent))
