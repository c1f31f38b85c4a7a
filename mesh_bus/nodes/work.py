"""Telling a session's work from the operator's, and saving the operator's before a session can touch it."""

import json
import os
import re
import threading
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mesh_bus import disk
from mesh_bus.errors import GitError, MeshError, Refused
from mesh_bus.git.repo import find_repo
from mesh_bus.nodes import diff, tree
from mesh_bus.nodes import mirror as copies
from mesh_bus.nodes.mirror import Seen
from mesh_bus.nodes.survey import Survey, is_committed, survey
from mesh_bus.sandbox.nofollow import open_folder
from mesh_bus.text import decode

IGNORED_FILES = 1000
IGNORED_FILE_BYTES = 1_000_000
_DRAFT = re.compile(r"\.mesh-bus-[0-9a-f]{12}\.tmp")


@dataclass(frozen=True)
class Changes:
    files: dict[str, str]  # the memo's work so far, to be committed: path -> fingerprint, "" if deleted
    mixed: tuple[str, ...]  # changed, but also the operator's, and so left out of the commit
    changed: tuple[str, ...]  # all that this session changed
    kept: Path | None  # a folder with the earlier content of the mixed files


@dataclass(frozen=True)
class _Start:
    """The node as the session found it. Written once, as work.json."""

    root: str
    mirror: str
    top: str | None  # fixed here, so that a repo which the session plants is never asked
    head: str
    time_ns: int
    skipped: list[str]
    frozen: list[str]
    own: dict[str, str]
    saved: dict[str, Seen]
    unsaved: dict[str, str]  # ignored files beyond the limits, with their stamps
    ignored_folders: list[str]
    nested_repos: list[str]


@dataclass(frozen=True)
class _Write:
    """A file just before a file tool wrote it. One line of writes.jsonl."""

    path: str
    fingerprint: str
    operators: bool


class Work:
    """One session's hold on a node's files."""

    def __init__(self, folder: Path, start: _Start, writes: Iterable[_Write] = ()) -> None:
        self.folder = folder
        self.frozen = tuple(start.frozen)
        self._start = start
        self._root = Path(start.root)
        self._mirror = Path(start.mirror)
        self._top = Path(start.top) if start.top else None
        self._log = list(writes)
        self._writes = {write.path: write for write in self._log}
        self._left: dict[str, str] = {}
        self._process_ran = False
        self._lock = threading.Lock()

    @classmethod
    def begin(
        cls, root: Path, folder: Path, mirror: Path, *, hidden: Collection[Path], own: Mapping[str, str]
    ) -> "Work":
        """Note and save what is uncommitted. What is too large to save is in `frozen`, and must not be writable."""
        root, began = root.resolve(), time.time_ns()
        inside = (other for other in map(os.path.realpath, hidden) if other.startswith(f"{root}/"))
        skipped = {"memos", *(os.path.relpath(other, root) for other in inside)}
        top, found = _first_survey(root, hidden, skipped)
        own = {path: known for path, known in own.items() if tree.fingerprint(root, path) == known}
        try:
            saved, frozen = _save(root, mirror, found, own)
            unsaved = {path: tree.stamp(now) for path, now in found.ignored.items() if now and path not in saved}
            start = _Start(
                root=str(root),
                mirror=str(mirror),
                top=str(top) if top else None,
                head=found.head,
                time_ns=began,
                skipped=sorted(skipped),
                frozen=list(frozen),
                own=own,
                saved=saved,
                unsaved=unsaved,
                ignored_folders=sorted(found.ignored_folders),
                nested_repos=sorted(found.nested_repos),
            )
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "writes.jsonl").unlink(missing_ok=True)
            disk.replace(folder / "work.json", json.dumps(vars(start)).encode(), durable=True)
            _set_unended(mirror, _unended(mirror) | {str(folder)})
        except OSError as error:
            raise MeshError(f"The uncommitted work in {root} could not be saved: {error}. Check {mirror}.") from error
        return cls(folder, start)

    @classmethod
    def load(cls, folder: Path) -> "Work | None":
        """The work of a session that was cut off, or None if it never began."""
        try:
            state = json.loads((folder / "work.json").read_bytes())
        except (OSError, ValueError):
            return None
        state["saved"] = {path: Seen(*seen) for path, seen in state["saved"].items()}
        writes = []
        # A torn last line is of a write that never happened.
        with suppress(FileNotFoundError, ValueError):
            for line in (folder / "writes.jsonl").read_bytes().splitlines():
                writes.append(_Write(**json.loads(line)))
        return cls(folder, _Start(**state), writes)

    def before_write(self, path: str | Path) -> None:
        """Record that a file tool is about to write here, and save what is there. Refuses if that can't be done."""
        path = self._relative(path)
        if tree.within(path, self._start.skipped):
            return
        with self._lock:
            if path in self._writes and not self._edited_since_written(path):
                return
            frozen = tree.within(path, self.frozen)
            fingerprint = None if frozen else copies.save(self._root, self._mirror, path, durable=True)
            if fingerprint is None:
                raise Refused(f"{path} could not be backed up, so it is read-only. Leave it, and say so in your notes.")
            write = _Write(path, fingerprint, path in self._writes or self._is_operators(path, fingerprint))
            with (self.folder / "writes.jsonl").open("a") as log:
                log.write(json.dumps(vars(write)) + "\n")
                log.flush()
                os.fsync(log.fileno())
            self._log.append(write)
            self._writes[path] = write

    def after_write(self, path: str | Path) -> None:
        """Note what the tool left, so that an edit on top of it is known to be the operator's."""
        path = self._relative(path)
        self._left[path] = tree.fingerprint(self._root, path)

    def before_process(self) -> None:
        """A process is about to run in the node. From now on, an edit to a clean file counts as the session's."""
        self._process_ran = True

    def saved_text(self, path: str) -> str | None:
        """A file as it was before the session, if it had to be saved because HEAD does not have it so."""
        seen = self._earlier(only_written=False).get(path)
        data = diff.saved_side(self._mirror, seen.fingerprint) if seen else None
        return decode(data) if isinstance(data, bytes) else None

    def changed_so_far(self) -> list[str]:
        """The files that this memo's sessions have changed, less those that git ignores."""
        only_written = not self._process_ran
        now = Survey() if only_written else self._survey()
        changed = {*self._changed(self._earlier(only_written), now), *self._start.own}
        ignored = {*now.ignored, *now.ignored_folders}
        return sorted(path for path in changed if not tree.within(path, ignored))

    def end(self, *, only_written: bool) -> Changes:
        """What the session changed. `only_written` says that no process ran, so the file tools did all of it."""
        start = self._start
        self._drop_drafts()
        now = Survey() if only_written else self._survey()
        earlier = self._earlier(only_written)
        changed = sorted(self._changed(earlier, now))
        theirs = {path for path in changed if self._shared(path, only_written)}
        theirs |= self._unprotected(theirs, changed, earlier)
        ignored = {*now.ignored, *now.ignored_folders, *now.nested_repos, *start.nested_repos}
        ours = {path: tree.fingerprint(self._root, path) for path in changed if path not in theirs}
        files = {
            path: fingerprint
            for path, fingerprint in (start.own | ours).items()
            if path not in theirs and not tree.within(path, ignored)
        }
        kept = self._keep(theirs, earlier)
        self._write_diff(changed, earlier)
        self._release()
        return Changes(files, tuple(sorted(theirs)), tuple(changed), kept)

    def _drop_drafts(self) -> None:
        """Delete what a file tool was in the middle of writing when a crash came."""
        for names in {Path(path).parent.parts for path in self._writes}:
            with suppress(OSError), open_folder(self._root, names) as folder:
                for name in filter(_DRAFT.fullmatch, os.listdir(folder)):
                    os.unlink(name, dir_fd=folder)

    def _relative(self, path: str | Path) -> str:
        relative = os.path.relpath(self._root / path, self._root)
        if relative.split("/")[0] in (".", ".."):
            raise Refused(f"{path} is not a file in this project. Give a path inside it.")
        return relative

    def _edited_since_written(self, path: str) -> bool:
        return not self._process_ran and path in self._left and self._left[path] != tree.fingerprint(self._root, path)

    def _is_operators(self, path: str, fingerprint: str) -> bool:
        """Whether a file that is about to be written for the first time holds something of the operator's."""
        start = self._start
        if path in start.own:
            return not self._process_ran and fingerprint != start.own[path]
        if path in start.saved or path in start.unsaved:
            return True
        if self._process_ran:
            return bool(fingerprint) and tree.within(path, start.ignored_folders)
        try:
            return not is_committed(self._root, self._top, path)
        except GitError:
            return bool(fingerprint)

    def _survey(self) -> Survey:
        return survey(self._root, self._top, {*self._start.skipped, *self.frozen})

    def _earlier(self, only_written: bool) -> dict[str, Seen]:
        """The saved files that the session could have changed, as they were before it did."""
        earlier = {} if only_written else dict(self._start.saved)
        for path, write in self._writes.items():
            # After a process, what a tool found may already be the session's doing.
            if only_written or (path not in earlier and write.operators):
                earlier[path] = Seen(write.fingerprint, "")
        return earlier

    def _changed(self, earlier: Mapping[str, Seen], now: Survey) -> Iterable[str]:
        start = self._start
        statuses = now.dirty | now.ignored
        for path in {*earlier, *statuses, *self._writes}:
            status = statuses.get(path) or tree.look(self._root, path)
            stamp = tree.stamp(status) if status else ""
            if seen := earlier.get(path):
                differs = not (stamp and stamp == seen.stamp) and tree.fingerprint(self._root, path) != seen.fingerprint
            elif path in start.unsaved:
                differs = stamp != start.unsaved[path]
            elif path in self._writes:
                differs = path in statuses or tree.fingerprint(self._root, path) != self._writes[path].fingerprint
            elif tree.within(path, start.ignored_folders):  # brought to light by an edit of .gitignore
                differs = status is not None and status.st_ctime_ns >= start.time_ns
            else:
                differs = not tree.within(path, self.frozen)
            if differs:
                yield path

    def _shared(self, path: str, only_written: bool) -> bool:
        """Whether a changed file holds, or held, something of the operator's."""
        start = self._start
        if write := self._writes.get(path):
            return write.operators or (only_written and self._edited_since_written(path))
        if path in start.own:
            return False
        return path in start.saved or path in start.unsaved or tree.within(path, start.ignored_folders)

    def _unprotected(self, theirs: set[str], changed: list[str], earlier: Mapping[str, Seen]) -> set[str]:
        """The changed files below an uncommitted .gitattributes that named a filter. Git can't say what it covered."""
        folders = set()
        for path in theirs & earlier.keys():
            folder, _, name = path.rpartition("/")
            old = diff.saved_side(self._mirror, earlier[path].fingerprint) if name == ".gitattributes" else None
            if self._top and isinstance(old, bytes) and b"filter=" in old:
                folders.add(folder or ".")
        return {path for path in (*changed, *self._start.own) if folders and tree.within(path, folders)}

    def _keep(self, mixed: set[str], earlier: Mapping[str, Seen]) -> Path | None:
        kept = self.folder / "kept"
        versions = {path: earlier[path].fingerprint for path in mixed & earlier.keys()}
        # The operator and the session may have taken turns at one file.
        for number, write in enumerate(self._log, 1):
            if write.operators and write.fingerprint != versions.get(write.path, write.fingerprint):
                versions[f"{write.path}.~{number}~"] = write.fingerprint
        for name, fingerprint in versions.items():
            if fingerprint and copies.copy_of(self._mirror, fingerprint).exists():
                kept.mkdir(mode=0o700, exist_ok=True)
                copies.hand_out(self._mirror, fingerprint, kept / name)
        return kept if kept.exists() else None

    def _write_diff(self, changed: list[str], earlier: Mapping[str, Seen]) -> None:
        start = self._start
        shown = changed[: diff.FILES]
        old = {path: diff.saved_side(self._mirror, earlier[path].fingerprint) for path in shown if path in earlier}
        old |= {path: "ignored by git, and not saved" for path in shown if path in start.unsaved and path not in old}
        if self._top and start.head:
            old |= diff.committed_sides(self._root, self._top, start.head, [path for path in shown if path not in old])
        disk.replace(self.folder / "changes.diff", diff.diff(self._root, changed, old).encode(errors="replace"))

    def _release(self) -> None:
        """Drop the copies that neither this session needs, nor one that was cut off and has not been ended yet."""
        others = [work for name in _unended(self._mirror) - {str(self.folder)} if (work := Work.load(Path(name)))]
        needed = {seen.fingerprint for work in (self, *others) for seen in work._start.saved.values()}
        needed |= {write.fingerprint for work in (self, *others) for write in work._log}
        with suppress(FileNotFoundError):  # the mirror may have been cleared by hand
            _set_unended(self._mirror, {str(work.folder) for work in others})
            copies.prune(self._mirror, needed)


def _first_survey(root: Path, hidden: Collection[Path], skipped: set[str]) -> tuple[Path | None, Survey]:
    # Where git fails, nothing is known to be committed, so everything is saved.
    with suppress(GitError):
        if repo := find_repo(root, hidden):
            return repo.top, survey(root, repo.top, skipped)
    return None, survey(root, None, skipped)


def _save(root: Path, mirror: Path, found: Survey, own: Collection[str]) -> tuple[dict[str, Seen], tuple[str, ...]]:
    """Save the dirty files and the smallest ignored ones. Returns those, and what must be frozen instead."""
    dirty = found.dirty | {path: tree.look(root, path) for path in own}
    frozen = copies.few(copies.too_much({path: now.st_size for path, now in dirty.items() if now}, found.tracked))
    if frozen:
        dirty = {path: status for path, status in dirty.items() if not tree.within(path, frozen)}
    small = sorted((now.st_size, path) for path, now in found.ignored.items() if now)[:IGNORED_FILES]
    ignored = {path: found.ignored[path] for size, path in small if size <= IGNORED_FILE_BYTES}
    saved = copies.save_all(root, mirror, dirty | ignored)
    return saved, copies.few({*frozen, *(dirty.keys() - saved.keys())})


def _unended(mirror: Path) -> set[str]:
    try:
        return set(json.loads((mirror / "unended.json").read_bytes()))
    except (OSError, ValueError):
        return set()


def _set_unended(mirror: Path, folders: set[str]) -> None:
    disk.replace(mirror / "unended.json", json.dumps(sorted(folders)).encode())
