"""Moving memos exactly once, across crashes and filesystems.

New bytes are staged under a hidden name beside their place. The journal line that carries the `Move` is the
moment of truth: before it the staged file is litter, and after it the move is repeated until it is complete.
"""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mesh_bus import disk
from mesh_bus.config.load import Config
from mesh_bus.delivery import folders
from mesh_bus.journal import events
from mesh_bus.journal.record import File, Record
from mesh_bus.journal.store import Store
from mesh_bus.journal.values import Move
from mesh_bus.memos import files
from mesh_bus.sandbox import protected


class Staged(NamedTuple):
    part: str
    stamp: str
    to: str
    linked: str = ""  # the sha of its bytes, if it is only a second name for the file that it replaces

    def promise(self, event: events.WithFile, memo: str, replacing: "File | Stamped | None" = None) -> None:
        """Have a journal line make this the file of a memo, in place of the file that it is `replacing`, if any."""
        move = Move(memo=memo, part=self.part, to=self.to)
        if replacing and replacing.path:
            move["remove"], move["stamp"] = replacing.path, replacing.stamp
        if self.linked:
            move["linked"] = self.linked
        event.path, event.stamp, event.move = self.to, self.stamp, move


class Stamped(NamedTuple):
    path: str
    stamp: str


def free_name(store: Store, wanted: str) -> str:
    """A path that neither a file, an open memo nor a promised move has."""
    ledger = store.ledger
    folder, name = os.path.split(wanted)
    if protected.fold(name) in protected.ANYWHERE:  # a person's own CLI would obey a memo called CLAUDE.md
        wanted = f"{folder}/MEMO-{name}"
    # A closed memo is not in `by_path`, so only its promised move says that its name in the archive is taken.
    promised = {move.get("to") for move in ledger.totals.moves} if "/archive" in wanted else set()
    return files.free_name(wanted, lambda path: path in ledger.by_path or path in promised)


def stage(
    store: Store, data: bytes, to: str, beside: str, source: Record | None = None, *, moving: bool = False
) -> Staged:
    """Write the bytes for the path `to`. They wait by the watched folder `beside`, where litter is swept up.

    They get the permissions of the `source` memo. If that is `moving` there unchanged, its file is linked instead,
    which takes half the time.
    """
    for folder in {beside, os.path.dirname(to)}:
        folders.make(folder)
    part = f"{folders.scratch(beside)}/{files.SCRATCH}{os.urandom(6).hex()}.part"
    if source and moving and files.link(source.file.path, source.file.stamp, part):
        staged = Staged(part, source.file.stamp, to, source.file.sha)
    else:
        disk.write(part, data)
        with suppress(OSError):
            if source:
                shutil.copymode(source.file.path, part)
        staged = Staged(part, files.stamp(part) or "", to)
    store.rely_on(part)
    return staged


def stage_in_inbox(store: Store, config: Config, name: str, data: bytes, source: Record | None = None) -> Staged:
    """The same for a new file in the coordinator's inbox."""
    inbox = str(config.inbox)
    folders.make(inbox, config.home.root)
    return stage(store, data, free_name(store, f"{inbox}/{name}"), inbox, source)


def rewrite(store: Store, record: Record, data: bytes, event: "events.Progress | events.ChangeLost") -> None:
    """Have a journal line give a memo's file new bytes."""
    path = record.file.path
    stage(store, data, path, os.path.dirname(path), record).promise(event, record.id, replacing=record.file)
    event.sha = store.keep(data)


def finish(store: Store) -> None:
    """Do the file work that the journal has promised. What cannot be done now stays promised."""
    moves = list(store.ledger.totals.moves)
    stuck: dict[str, str] = {}
    left, changed, spent = [], set(), list[str]()
    for index, move in enumerate(moves):
        try:
            if move["memo"] not in stuck:  # its later moves build on the earlier
                changed |= _finish(store, move, spent)
        except OSError as error:
            stuck[move["memo"]] = str(error)
        if move["memo"] in stuck:
            left.append(index)
    if len(left) < len(moves) or stuck != store.ledger.totals.stuck:
        disk.overlap(_discard, spent)
        disk.sync(filter(os.path.isdir, changed))
        store.record(events.Moved(left=left, stuck=stuck))


def _finish(store: Store, move: Move, spent: list[str]) -> set[str]:
    """Returns the folders that it changed, and adds to `spent` the files that are no longer needed."""
    part = move.get("part")
    if "remove" in move:
        scratch = folders.scratch(os.path.dirname(move["remove"]))
        claimed = f"{scratch}/{files.SCRATCH}{move['memo']}-{move['stamp']}.old"
        if files.claim(move["remove"], move["stamp"], claimed):
            if part or "to" not in move:
                spent.append(claimed)
            else:
                part = claimed
        elif part and "linked" in move and os.path.lexists(part):
            # The source was edited or taken elsewhere meanwhile, and what is delivered must be what was routed.
            disk.replace(Path(part), store.copy(move["linked"]), durable=True)
    if part and (got := files.publish(part, move["to"])) != move["to"]:
        record = store.ledger.get(move["memo"])
        if record.file.path == move["to"]:
            store.record(events.Renamed(path=got), record.id, record.node)
    return {os.path.dirname(path) for path in (move.get("remove"), move.get("to")) if path}


def _discard(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def sweep(store: Store, watched: Iterable[str]) -> None:
    """Delete what was staged for a journal line that a crash prevented."""
    promised = {move.get("part") for move in store.ledger.totals.moves}
    for folder in {folders.scratch(path) for path in watched if os.path.isdir(path)}:
        for name in folders.names_in(folder):
            if name.startswith(files.SCRATCH) and name.endswith(".part") and f"{folder}/{name}" not in promised:
                os.unlink(f"{folder}/{name}")
