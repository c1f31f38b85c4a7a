"""The audit's history in the home's git repo. Each commit says how far the journal had come."""

import json
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from mesh_bus import disk
from mesh_bus.audit import journal
from mesh_bus.audit.journal import START, Position
from mesh_bus.audit.store import copies_in, copy_name
from mesh_bus.config.home import Home
from mesh_bus.errors import GitError
from mesh_bus.git.commit import commit_only
from mesh_bus.git.run import git, records

_TRAILER = "Journal-Position"
_ALSO_OURS = ("questions", "DASHBOARD.md")
_TIDY_EVERY = 2000  # journal lines


class Progress(NamedTuple):
    committed: Position = START
    problem: str = ""


def progress(home: Home) -> Progress:
    """How far commits have come, without asking git."""
    try:
        position, problem = json.loads((home.run / "committed.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return Progress()
    return Progress(Position(*position), problem)


def positions(home: Home, *, most: int = -1) -> list[tuple[str, Position]]:
    """Each commit of the bus with the journal's position then, the newest first."""
    if not (home.root / ".git").exists():
        return []
    shape = f"--format=%h %(trailers:key={_TRAILER},valueonly,separator=%x20)"
    # Anybody can write a trailer on the remote, but what sync pulls is never a first parent.
    ours = ("--first-parent", "--extended-regexp", f"--grep=^{_TRAILER}: [0-9]+ ")
    log = git(home.root, "log", "--ignore-missing", f"--max-count={most}", *ours, shape, "HEAD")
    rows = [row for row in map(str.split, log.decode(errors="replace").splitlines()) if len(row) == 5]
    rows = [row for row in rows if (row[1] + row[3] + row[4]).isdecimal()]
    return [(commit, Position(int(seq), digest, int(first), int(at))) for commit, seq, digest, first, at in rows]


def last_position(home: Home) -> Position:
    return next((position for _, position in positions(home, most=1)), START)


def ensure_repo(home: Home) -> None:
    if not (home.root / ".git").exists():
        git(home.root, "init", "--quiet", "--initial-branch=main")
        (home.run / "committed.json").unlink(missing_ok=True)


def commit(home: Home, also: Collection[str] = ()) -> None:
    """Commit the journal, the copies that it names, the questions and `also`. A failure shows in `status`."""
    home.make_run()
    with disk.locked(home.run):
        done = progress(home).committed
        try:
            ensure_repo(home)
            done = progress(home).committed
            if done == START or not journal.holds(home.audit, done):
                done = last_position(home)
            reached = Progress(_commit_after(home, done, also))
        except GitError as error:
            disk.replace(home.run / "committed.json", json.dumps(Progress(done, str(error))).encode())
            raise
        disk.replace(home.run / "committed.json", json.dumps(reached).encode())
    if done.seq // _TIDY_EVERY != reached.committed.seq // _TIDY_EVERY:
        git(home.root, "-c", "gc.auto=1000", "gc", "--auto", "--quiet")  # git detaches it


def _commit_after(home: Home, done: Position, also: Collection[str]) -> Position:
    end, kinds, files = done, Counter[str](), {journal.CURRENT, journal.segment_name(done.segment)}
    for events, end in journal.transactions(home.audit, done):
        files.add(journal.segment_name(end.segment))
        kinds.update(event["event"] for event in events)
        files.update(copy_name(sha) for event in events for sha in copies_in(event))
    also = [*also, *records(git(home.root, "ls-files", "-z", "--others", "--modified", "--", *_ALSO_OURS))]
    also = [path for path in also if "/." not in path]  # an editor's swap file
    summary = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common(4)) or "files"
    message = f"Audit: {summary}\n\n{_TRAILER}: {' '.join(map(str, end))}\n"
    commit_only(home.root, [*(f"audit/{name}" for name in files), *also], message)
    return end
